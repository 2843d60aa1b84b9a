"""FSDP2: fp32 master weights, sharded within a node and replicated across nodes, gathered in the compute precision.

Frozen weights are left alone. They stay whole, and are the sampler's own.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .distributed import World
from .errors import InputError
from .model.vlm import Model

Read = Callable[[str, torch.Size], Tensor]  # a weight, by its name and shape


def shard(model: Model, read: Read, world: World, shard_ranks: int | None = None) -> None:
    """Give a twin its master weights. Each unit is sharded as soon as it is read, so only one is ever whole in fp32."""
    is_plain = world.size == 1 and model.dtype == torch.float32
    mesh = None if is_plain else _mesh(world, shard_ranks)
    frozen = {weight for weight in model.parameters() if not weight.requires_grad}
    layers = [f"decoder.layers.{index}" for index in range(len(model.decoder.layers))]
    for prefix in [*layers, *(["tower"] if model.tower.trains else []), ""]:
        unit = model.get_submodule(prefix)
        for name, weight in list(unit.named_parameters(prefix)):
            if weight.is_meta:
                model.assign(name, read(name, weight.shape).detach().to(world.device, torch.float32, copy=True))
        if mesh:
            from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard  # takes a second

            precision = MixedPrecisionPolicy(model.dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
            sharded: Any = fully_shard(unit, mesh=mesh, mp_policy=precision, ignored_params=frozen)
            # Losses are already divided by denominators summed over all ranks, so gradients are added, not averaged.
            if world.size > 1:  # alone, FSDP would divide by 1 into yet another fp32 copy of the unit's gradient
                sharded.set_gradient_divide_factor(1.0)
                sharded.set_force_sum_reduction_for_comms(True)


def reduce_across_nodes(model: Any, now: bool) -> None:
    """Only an update's last micro-batch needs the slow links."""
    if hasattr(model, "set_requires_all_reduce"):
        model.set_requires_all_reduce(now)


def whole(tensor: Tensor) -> Tensor:
    """A sharded tensor, gathered. All ranks must call it."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def local(tensor: Tensor) -> Tensor:
    """This rank's part, as a plain tensor on the same storage."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def shard_size(node_sizes: Sequence[int], chosen: int | None) -> int:
    """Over how many ranks a weight is split, given each rank's node size: a node's, or all if the nodes differ."""
    ranks = len(node_sizes)
    if chosen and ranks % chosen:
        raise InputError(f"memory.shard_ranks is {chosen}, which does not divide the {ranks} ranks")
    return chosen or (node_sizes[0] if len(set(node_sizes)) == 1 and ranks % node_sizes[0] == 0 else ranks)


def node_sizes(world: World) -> list[int]:
    return world.gather(int(os.environ.get("LOCAL_WORLD_SIZE", world.size)))


def _mesh(world: World, shard_ranks: int | None) -> Any:
    from torch.distributed.device_mesh import init_device_mesh

    if not dist.is_initialized():  # one process, which needs FSDP for its mixed precision alone
        backend = "cpu:gloo,cuda:nccl" if world.device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    size = shard_size(node_sizes(world), shard_ranks)
    if size == world.size:
        return init_device_mesh(world.device.type, (size,))
    return init_device_mesh(world.device.type, (world.size // size, size), mesh_dim_names=("replicate", "shard"))
