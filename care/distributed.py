"""The ranks of a `torchrun` job. One process needs no process group."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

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

    def hand_over(self, value: T | None, giver: int, taker: int) -> T | None:
        """The giver's value on the taker, and None elsewhere. All ranks must make such calls in the same order."""
        box: list[Any] = [None]
        if self.rank == giver:
            dist.send_object_list([value], taker)
        elif self.rank == taker:
            dist.recv_object_list(box, giver)
        return box[0]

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
        # Python values go by gloo, and so stay off the device.
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
    yield World(rank, size, device)
    if dist.is_initialized():
        dist.destroy_process_group()
