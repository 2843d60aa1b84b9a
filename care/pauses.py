"""Rows that have left the batch to wait for a tool, and when they come back.

Rounding depends on which rows share a batch. So on a CPU, where a resumed run repeats bit for bit, a row comes back
after a set number of decoding steps, and the batch waits there if its tool is slower. A GPU promises no such thing,
and a row comes back once its result is there.
"""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, Protocol

from .rollout import Prompt

WAVE = 16  # decoding steps. Results are prefilled this often, since they are cheaper several at a time
_POLL_SECONDS = 0.05


class Partner(Protocol):
    """The other side of one rollout's dialogue."""

    @property
    def room(self) -> int:
        """How many tokens the coming turn may have."""

    def ends_turn(self, ids: list[int]) -> bool:
        """Whether the turn's last id completes a call."""

    def hear(self, ids: list[int], logprobs: list[float]) -> Future[Prompt] | None:
        """Take a finished turn. If another is to follow: all that comes before that one, from the prompt on."""


class Pause(NamedTuple):
    """Rollouts that have said the same so far. Each has a call of its own."""

    hold: int  # in the cache
    length: int  # the tokens that it holds
    contexts: dict[int, Future[Prompt]]  # by seat
    step: int


class Pauses:
    def __init__(self, by_step: bool, poll: Callable[[], None]) -> None:
        self.by_step, self.poll = by_step, poll
        self.waiting: list[Pause] = []

    def due(self, step: int, is_idle: bool) -> list[Pause]:
        """Those that now come back, with their results. If no row decodes, some do."""
        if not self.waiting or (step % WAVE and not is_idle):
            return []
        if self.by_step:
            due = [pause for pause in self.waiting if is_idle or step - pause.step >= WAVE]
            wait_for(_futures(due), self.poll)
        else:
            while not (due := [pause for pause in self.waiting if _is_done(pause)]) and is_idle:
                _wait_a_little(_futures(self.waiting), self.poll)
        holds = {pause.hold for pause in due}
        self.waiting = [pause for pause in self.waiting if pause.hold not in holds]
        return due

    def cancel(self) -> None:
        """Calls that have begun are left to themselves."""
        for future in _futures(self.waiting):
            future.cancel()


def wait_for(futures: Collection[Future[Any]], poll: Callable[[], None]) -> None:
    """It gives up as soon as one of them, or `poll`, raises."""
    while not all(future.done() for future in futures):
        _wait_a_little(futures, poll)
    for future in futures:
        future.result()


def _futures(pauses: Sequence[Pause]) -> list[Future[Prompt]]:
    return [future for pause in pauses for future in pause.contexts.values()]


def _is_done(pause: Pause) -> bool:
    return all(future.done() for future in pause.contexts.values())


def _wait_a_little(futures: Collection[Future[Any]], poll: Callable[[], None]) -> None:
    poll()
    pending = []
    for future in futures:
        if future.done():
            future.result()  # raises what the call raised
        else:
            pending.append(future)
    wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
