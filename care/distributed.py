"""The ranks of a `torchrun` job, and FSDP2 over them. One process needs no process group and no sharding."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 - a device is immutable

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's small value, on every rank. All must call it."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def concat(self, values: list[T]) -> list[T]:
        return [value for part in self.gather(values) for value in part]

    @contextmanager
    def failing_together(self, *kinds: type[Exception]) -> Iterator[None]:
        """For work with no collective in it: one rank's error is raised on all, which would otherwise find it gone."""
        errors = []
        try:
            yield
        except kinds as error:
            errors.append(error)
        if errors := self.concat(errors):
            raise errors[0]

    def barrier(self) -> None:
        self.gather(None)


@contextmanager
def joined() -> Iterator[World]:
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if size > 1:
        # Ranks wait for the one that generates longest. If one dies, torchrun ends the rest without this clock.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
    yield World(rank, size, device)
    if size > 1:
        dist.destroy_process_group()


def shard(root: nn.Module, units: list[nn.Module], world: World) -> None:
    """Shard the weights that train; each unit, and then the rest of the root, is gathered as one."""
    if world.size == 1:
        return
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh(world.device.type, (world.size,))
    frozen = {weight for weight in root.parameters() if not weight.requires_grad}
    precision = MixedPrecisionPolicy(cast_forward_inputs=False)
    for module in [*units, root]:
        sharded: Any = fully_shard(module, mesh=mesh, mp_policy=precision, ignored_params=frozen)
        # Losses are already divided by denominators summed over all ranks, so gradients add up and are not averaged.
        sharded.set_gradient_divide_factor(1.0)
        sharded.set_force_sum_reduction_for_comms(True)


def whole(tensor: Tensor) -> Tensor:
    """A sharded tensor, gathered. All ranks must call it."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def shard_like(tensor: Tensor, like: Any) -> Tensor:
    """This rank's part of a whole tensor that every rank holds."""
    if not hasattr(like, "device_mesh"):
        return tensor.to(like.device)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)
