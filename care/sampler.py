"""KV-cached sampling: ids in; ids, log-probs and pooled last-layer states out.

A request's pictures and prompt run once for all its rollouts. They then share one row of the batch for as long as they
say the same, and the row forks where they differ. Finished rows leave and waiting requests enter. If the cache fills,
the newest rows wait, and are later prefilled with what they had said. Every rollout draws from a seed of its own, so
what it says depends on none of this, beyond rounding.

In an episode, a row leaves the batch at the end of a turn while the cache holds its past, and comes back with its
tool's result, which is all that is prefilled.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .cache import Cache, DenseCache
from .cuda.startup import caches
from .draw import choose
from .errors import InputError
from .model.attention import Attention, TreeAttention
from .model.device import to_device
from .model.vlm import Model
from .packing import Packed, Tokens, end_to_end, pack, split
from .pauses import OnwardAttention, Partner, Pause, Pauses, Return, in_parts, returns
from .rollout import Prompt

_HEADROOM = 256  # tokens for each rollout under way, or a quarter of the cap, that must be free before another enters


@dataclass(frozen=True)
class Decoding:
    max_tokens: int
    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0


@dataclass(frozen=True)
class Request:
    start: Tokens
    seeds: Sequence[int]  # one for each rollout
    pool: Callable[[list[int]], np.ndarray] | None = None  # a finished rollout's ids -> whose states to average
    partners: Sequence[Partner] = ()  # in episodes, one for each rollout


class Turns(NamedTuple):
    """For episodes. A completion is then a rollout's last turn, and its partner has heard them all."""

    marks: np.ndarray  # the ids after which a partner is asked whether the turn has ended
    headroom: int  # tokens to keep free for each episode's results


@dataclass
class Completion:
    request: int
    index: int  # among its request's rollouts
    ids: list[int]
    logprobs: list[float]  # at the temperature (1 if greedy), before the top-p cut
    pooled: np.ndarray | None


class Sampler:
    def __init__(self, model: Model, stop_ids: frozenset[int], max_rows: int, prefill_tokens: int) -> None:
        """At most `max_rows` rollouts are under way at once, since each may come to need a row."""
        self.model, self.stop_ids = model, stop_ids
        self.max_rows, self.prefill_tokens = max_rows, prefill_tokens
        self.poll: Callable[[], None] = lambda: None  # called at every token and prefill part; raise in it to give up
        self.returns_by_step = model.device.type == "cpu"  # see pauses.py
        self.new_cache: Callable[[], Cache] = lambda: DenseCache(model.decoder, model.shape)
        if model.device.type == "cuda":
            self.new_cache = caches(model.decoder, model.shape, max_rows, prefill_tokens)

    @torch.no_grad()
    def generate(
        self, requests: Iterable[Request], decoding: Decoding, turns: Turns | None = None
    ) -> Iterator[Completion]:
        """Completions, in the order in which they finish. A request is taken only when its turn is near."""
        waiting = (
            _Group(number, request, range(len(request.seeds))[first : first + self.max_rows], None)
            for number, request in enumerate(requests)
            for first in range(0, len(request.seeds), self.max_rows)
        )
        if first := next(waiting, None):
            cache = self.new_cache()
            try:
                setting = self, cache, decoding, first, waiting
                yield from (_Episodes(turns, *setting) if turns else _Generation(*setting)).run()
            finally:
                cache.release()


class _Group(NamedTuple):
    """Rollouts of one request that have said the same so far, and wait for a row."""

    number: int
    request: Request
    indices: Sequence[int]
    seats: np.ndarray | None  # None until they have begun


class _Generation:
    """Each rollout under way has a seat in a few arrays, so that a token costs no Python for each row."""

    def __init__(self, sampler: Sampler, cache: Cache, decoding: Decoding, first: _Group, rest: Iterator[_Group]):
        self.sampler, self.model, self.cache, self.decoding = sampler, sampler.model, cache, decoding
        self.queue, self.waiting = deque([first]), rest  # any that were put off, and then the next new group
        self.states = self.model.decoder.embed_tokens.weight[:0]  # [rows, width] each row's newest
        self.stops = np.isin(np.arange(self.model.shape.vocab), list(sampler.stop_ids))
        self.growth = min(decoding.max_tokens // 4, _HEADROOM)

        seats = sampler.max_rows
        self.sitters: dict[int, tuple[int, Request, int]] = {}  # the request's number, itself, the rollout's index
        self.rows = np.full(seats, -1)  # in the cache; -1 for a seat that is empty, paused or put off
        self.said, self.first_positions = np.zeros((2, seats), dtype=np.int64)
        self.caps = np.full(seats, decoding.max_tokens)
        self.ids = np.empty((seats, decoding.max_tokens), dtype=np.int64)
        self.logprobs, self.uniforms = np.empty((2, seats, decoding.max_tokens), dtype=np.float32)

    def run(self) -> Iterator[Completion]:
        while self.queue or self.sitters:
            self.sampler.poll()
            self._admit()
            live = np.flatnonzero(self.rows >= 0)
            tokens = self._draw(live)
            ends = self._ends(live, tokens)
            finished = [(seat, self._states_to_pool(seat)) for seat in self._finished(live[ends].tolist())]
            self.rows[live[ends]] = -1
            self._advance(live[~ends], tokens[~ends])
            yield from self._retire(finished)  # last, so that a GPU has the next step to work on meanwhile

    def _ends(self, live: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return self.stops[tokens] | (self.said[live] >= self.caps[live])

    def _finished(self, ended: list[int]) -> list[int]:
        return ended

    def _in_cache(self) -> int:
        """How many rollouts are."""
        return int(np.count_nonzero(self.rows >= 0))

    def _admit(self) -> None:
        """Prefill the groups at the head of the queue, while they have seats and the cache has room."""
        seats = self.sampler.max_rows
        entering: list[tuple[Tokens, np.ndarray]] = []
        tokens, rollouts = 0, self._in_cache()
        if seats - rollouts < seats // 4:  # prompts are cheaper several at a time
            return
        while self.queue:
            group = self.queue[0]
            if group.seats is None and len(self.sitters) + len(group.indices) > seats:
                break
            prompt, given = group.request.start
            said = [] if group.seats is None else self._said(group.seats[0])
            tokens += len(prompt.ids) + len(given) + len(said)
            if not rollouts and not self.cache.fits(tokens, 1, 0):
                raise InputError(
                    f"the GPU has no room to sample one sequence of {tokens} tokens; "
                    "lower sampling.max_tokens or prompt.max_pixels, or free some of its memory"
                )
            if rollouts and not self.cache.fits(tokens, rollouts + len(group.indices), self.growth):
                break
            rollouts += len(group.indices)
            entering.append(
                (Tokens(prompt, [*given, *said]), self._seat(group) if group.seats is None else group.seats)
            )
            self.queue.popleft()
            if group.seats is None and (following := next(self.waiting, None)):
                self.queue.append(following)
        if entering:
            for part in split([start for start, _ in entering], self.sampler.prefill_tokens):
                self.sampler.poll()
                self._prefill([entering[index] for index in part])

    def _seat(self, group: _Group) -> np.ndarray:
        empty = (seat for seat in range(len(self.rows)) if seat not in self.sitters)
        taken = dict(zip(empty, group.indices, strict=False))
        for seat, index in taken.items():
            self.sitters[seat] = group.number, group.request, index
            self.uniforms[seat] = 1 - np.random.default_rng(group.request.seeds[index]).random(self.decoding.max_tokens)
        seats, (prompt, given) = np.array(list(taken)), group.request.start
        self.said[seats], self.first_positions[seats] = 0, prompt.next_position + len(given)
        return seats

    def _prefill(self, entering: list[tuple[Tokens, np.ndarray]]) -> None:
        packed = pack([start for start, _ in entering])
        kv, states = self._enter(packed, TreeAttention(packed, self.model.device), [seats for _, seats in entering])
        self.cache.add(packed.paths, kv, states)

    def _enter(self, packed: Packed, attention: Attention, seats: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Run the tokens, and give each path's seats a new last row. Returns kv and states, for the cache."""
        shape = self.model.shape
        kv = self.states.new_empty(shape.layers, 2, len(packed.ids), shape.kv_heads, shape.head_dim)

        def recording(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            kv[layer, 0], kv[layer, 1] = k, v
            return attention(layer, q, k, v)

        states = self.model.states(packed, recording)
        for row, own in enumerate(seats, len(self.states)):
            self.rows[own] = row
        last = to_device(np.array([path[-1] for path in packed.paths]), states.device)
        self.states = torch.cat([self.states, states[last]])
        return kv, states

    def _draw(self, live: np.ndarray) -> np.ndarray:
        """One more token for each of these seats. Reading them is where the host waits for a GPU."""
        temperature, device, said = self.decoding.temperature, self.states.device, self.said[live]
        logprobs = self.model.head.distribution(self.states, temperature or 1.0)
        rows = to_device(self.rows[live], device)
        if temperature:
            tokens = choose(logprobs.exp(), rows, to_device(self.uniforms[live, said], device), self.decoding.top_p)
        else:
            tokens = logprobs.argmax(-1)[rows]
        drawn = torch.stack([tokens.double(), logprobs[rows, tokens].double()]).cpu().numpy()
        if not np.isfinite(drawn).all():
            raise FloatingPointError("the model's probabilities are not finite, so its weights are damaged")
        self.ids[live, said], self.logprobs[live, said] = drawn
        self.said[live] += 1
        return self.ids[live, said]

    def _advance(self, live: np.ndarray, tokens: np.ndarray) -> None:
        """A row for each distinct token drawn in each row, and the decoder's step on those that the cache can hold."""
        vocab = self.model.shape.vocab
        branches, branch_of = np.unique(self.rows[live] * vocab + tokens, return_inverse=True)
        origins = self.cache.branch(np.bincount(branches // vocab, minlength=len(self.states)))
        self.rows[live] = np.argsort(origins, kind="stable")[branch_of]
        kept = self.cache.make_room()
        for row in reversed(range(kept, len(origins))):
            self._put_off(np.flatnonzero(self.rows == row))

        live = live[self.rows[live] >= 0]
        speakers = np.empty(kept, dtype=np.int64)  # one seat of each row
        speakers[self.rows[live]] = live
        last = self.said[speakers] - 1
        ids, positions = self.ids[speakers, last], self.first_positions[speakers] + last
        self.states = self.cache.step(ids, positions) if kept else self.states[:0]

    def _put_off(self, seats: np.ndarray) -> None:
        numbers, requests, indices = zip(*(self.sitters[seat] for seat in seats.tolist()), strict=True)
        self.queue.appendleft(_Group(numbers[0], requests[0], indices, seats))
        self.rows[seats] = -1

    def _said(self, seat: int) -> list[int]:
        return self.ids[seat, : self.said[seat]].tolist()

    def _states_to_pool(self, seat: int) -> Tensor | None:
        """The last token is never fed back, so it has no state."""
        wanted = self.sitters[seat][1].pool
        return self.cache.newest_states(int(self.rows[seat]), int(self.said[seat]) - 1) if wanted else None

    def _retire(self, finished: list[tuple[int, Tensor | None]]) -> Iterator[Completion]:
        means = {}
        for seat, states in finished:
            if states is not None and (pool := self.sitters[seat][1].pool):
                wanted = np.flatnonzero(pool(self._said(seat))[:-1])  # with none at all, the mean is taken as zero
                means[seat] = states[to_device(wanted, states.device)].float().sum(0) / max(len(wanted), 1)
        pooled = dict(zip(means, torch.stack([*means.values()]).cpu().numpy(), strict=True)) if means else {}
        for seat, _ in finished:
            number, _, index = self.sitters.pop(seat)
            logprobs = self.logprobs[seat, : self.said[seat]].tolist()
            yield Completion(number, index, self._said(seat), logprobs, pooled.get(seat))


class _Episodes(_Generation):
    """Each turn is a rollout of its own in the same seat, whose request starts with all that went before."""

    def __init__(self, turns: Turns, sampler: Sampler, *rest: Any) -> None:
        super().__init__(sampler, *rest)
        self.marks, self.growth = np.isin(np.arange(len(self.stops)), turns.marks), self.growth + turns.headroom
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

    def _seat(self, group: _Group) -> np.ndarray:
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
