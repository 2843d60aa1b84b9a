"""The ranks of a `torchrun` job, and how they fail together. One process needs no process group.

Every gather has a slot for an error. A rank that has failed joins the next gather with it, and all raise it there.
Warnings travel the same way, for rank 0 to show.
"""

import atexit
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .console import recent_warnings, relay_warnings
from .data import DataError
from .errors import InputError, RankLost, Stopped, is_shared, shared
from .pulse import Pulse


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 - a device is immutable
    pulse: Pulse | None = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every rank's small value, on every rank. All must call it."""
        return self._exchange(value, None)

    def concat[T](self, values: list[T]) -> list[T]:
        return [value for part in self.gather(values) for value in part]

    def hand_over[T](self, value: T | None, giver: int, taker: int) -> T | None:
        """The giver's value on the taker, and None elsewhere. All ranks must make such calls in the same order."""
        box: list[Any] = [None]
        if self.rank == giver:
            dist.send_object_list([value], taker)
        elif self.rank == taker:
            dist.recv_object_list(box, giver)
        return box[0]

    def barrier(self) -> None:
        self.gather(None)

    @contextmanager
    def failing_together(self, *kinds: type[BaseException]) -> Iterator[None]:
        """One rank's error is raised on all. The block may gather; any other collective goes in `on_the_device`."""
        try:
            yield
        except kinds as error:
            if is_shared(error) or isinstance(error, RankLost):
                raise
            self._exchange(None, error)
        self.barrier()

    @contextmanager
    def on_the_device(self) -> Iterator[None]:
        """For collectives on tensors. A rank that fails amid them cannot tell the others, so it leaves."""
        self.barrier()  # one that has failed already says so here
        try:
            with _reporting_lost_ranks():
                yield
        except Exception as error:
            if self.size == 1 or isinstance(error, RankLost):
                raise
            raise RankLost(self._failure(error)) from None

    def poll(self) -> None:
        """For long work inside `failing_together`: raises what another rank has failed with. It is no collective."""
        if self.pulse and self.pulse.is_awaited:
            self.barrier()

    def _failure(self, error: BaseException) -> str:
        return f"rank {self.rank} failed:\n{''.join(traceback.format_exception(error)).strip()}"

    def _exchange[T](self, value: T, error: BaseException | None) -> list[T]:
        slots: list[Any] = [(value, error, [])] * self.size
        if self.size > 1:
            if error and not isinstance(error, InputError | DataError | Stopped):  # a bug; it may not even pickle
                error = InputError(self._failure(error))
            if self.pulse:
                self.pulse.enter_gather(has_failed=bool(error))
            with _reporting_lost_ranks():
                dist.all_gather_object(slots, (value, error, recent_warnings()))
            relay_warnings([warnings for _, _, warnings in slots])
        if errors := [error for _, error, _ in slots if error]:
            raise shared(min(errors, key=lambda error: isinstance(error, Stopped)))
        return [value for value, _, _ in slots]


@contextmanager
def joined() -> Iterator[World]:
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device, pulse = torch.device("cpu"), None
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if device.index >= (count := torch.cuda.device_count()):
            raise InputError(f"this node has {count} GPUs, and more ranks than that; lower --nproc-per-node")
        torch.cuda.set_device(device)
    if size > 1:
        # Ranks wait for the one that generates longest; the pulse finds one that has died.
        # Python values go by gloo, and so stay off the device.
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
        assert dist.group.WORLD
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives a restart
        pulse = Pulse(dist.PrefixStore(f"attempt-{attempt}", dist.group.WORLD.get_group_store()), rank, size)
        # A mesh keeps gloo's threads alive, and nothing joins them. One that lets go of the last collective's tensors
        # once Python has begun to shut down aborts the process, so that a finished run is reported as failed.
        atexit.register(time.sleep, 0.5)
    try:
        with _reporting_lost_ranks():
            yield World(rank, size, device, pulse)
    finally:
        if pulse:
            pulse.end()
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def _reporting_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # gloo's errors have no class of their own.
        if not any(sign in str(error) for sign in ("gloo/transport", "ncclRemoteError")):
            raise
        raise RankLost(
            f"rank {dist.get_rank()} has lost another rank, which died or cannot be reached. "
            "The same command goes on from what was last saved"
        ) from None
