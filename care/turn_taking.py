"""Sampling for episodes. A completion is then a rollout's last turn, and its partner has heard them all.

At the end of a turn a row leaves the batch while the cache holds its past. It comes back with its tool's result, which
is all that is prefilled.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .packing import Tokens, end_to_end
from .pauses import Partner, Pause, Pauses
from .returns import OnwardAttention, Return, in_parts, returns
from .rollout import Prompt
from .sampler import Completion, Generation, Group, Sampler


class TurnTaking(Generation):
    """Each turn is a rollout of its own in the same seat, whose request starts with all that went before."""

    def __init__(self, marks: np.ndarray, headroom: int, sampler: Sampler, *rest: Any) -> None:
        """After an id of `marks` a partner is asked if the turn has ended. `headroom` is for each one's results."""
        super().__init__(sampler, *rest)
        self.marks, self.growth = np.isin(np.arange(len(self.stops)), marks), self.growth + headroom
        self.pauses, self.steps = Pauses(sampler.returns_by_step, sampler.poll), 0

    def run(self) -> Iterator[Completion]:
        try:
            yield from super().run()
        finally:
            self.pauses.cancel()

    def _ends(self, live: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        self.steps += 1
        ends = super()._ends(live, tokens)
        for place in np.flatnonzero(self.marks[tokens] & ~ends):
            ends[place] = self._partner(live[place]).ends_turn(self._said(live[place]))
        return ends

    def _finished(self, ended: list[int]) -> list[int]:
        """Those whose partner has an answer coming are paused instead."""
        finished, paused = [], dict[int, Pause]()
        for seat in ended:
            said, row = self._said(seat), int(self.rows[seat])
            if not (context := self._partner(seat).hear(said, self.logprobs[seat, : len(said)].tolist())):
                finished.append(seat)
                continue
            if row not in paused:
                length = len(self.sitters[seat][1].start.prompt.ids) + len(said) - 1  # the last was never fed back
                paused[row] = Pause(self.cache.hold(row), length, {}, self.steps)
                self.pauses.waiting.append(paused[row])
            paused[row].contexts[seat] = context
        return finished

    def _in_cache(self) -> int:
        return super()._in_cache() + sum(len(pause.contexts) for pause in self.pauses.waiting)

    def _admit(self) -> None:
        """New groups first, which can decode while tools work. It returns only when some row can."""
        while True:
            super()._admit()
            if due := self.pauses.due(self.steps, is_idle=not len(self.states)):
                self._wake(due)
            if len(self.states):
                return

    def _wake(self, due: list[Pause]) -> None:
        """One whose result does not fit loses its past, and waits to be prefilled whole."""
        entering: list[Return] = []
        tokens = 0
        for each in returns(due):
            for seat in each.seats.tolist():
                self._begin_turn(seat, each.context)
            # A result may begin and end inside a block, and so counts as two rollouts.
            if self.cache.fits(tokens + len(each.news.ids), len(self.states) + 2 * (len(entering) + 1), 0):
                entering.append(each)
                tokens += len(each.news.ids)
            else:
                self._put_off(each.seats)
        for part in in_parts(entering, self.sampler.prefill_tokens):
            self.sampler.poll()
            holds, news = [each.pause.hold for each in part], [each.news for each in part]
            attention = OnwardAttention(self.cache.recall(holds), part, self.model.device)
            kv, _ = self._enter(end_to_end(news), attention, [each.seats for each in part])
            self.cache.resume(holds, [len(piece.ids) for piece in news], kv)
        for pause in due:
            self.cache.forget(pause.hold)

    def _seat(self, group: Group) -> np.ndarray:
        seats = super()._seat(group)
        self.caps[seats] = [self._partner(seat).room for seat in seats.tolist()]
        return seats

    def _begin_turn(self, seat: int, context: Prompt) -> None:
        number, request, index = self.sitters[seat]
        self.sitters[seat] = number, replace(request, start=Tokens(context, [])), index
        self.uniforms[seat] = np.roll(self.uniforms[seat], -self.said[seat])  # the cap is on all its turns together
        self.said[seat], self.first_positions[seat] = 0, context.next_position
        self.caps[seat] = self._partner(seat).room

    def _partner(self, seat: int) -> Partner:
        _, request, index = self.sitters[seat]
        return request.partners[index]
