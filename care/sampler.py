"""KV-cached sampling: ids in; ids, log-probs and pooled last-layer states out.

A request's pictures and prompt run once for all its rollouts. They then share one row of the batch for as long as they
say the same, and the row forks where they differ. Finished rows leave and waiting requests enter. Every rollout draws
from a seed of its own, so what it says does not depend on its neighbours, beyond rounding.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from .cache import Cache
from .model.attention import TreeAttention
from .model.vlm import Model
from .packing import Packed, Tokens, pack, split

_USUAL_NUCLEUS = 256  # top-p nearly always fits in this many ids, and sorting them all costs more than the forward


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


@dataclass
class Completion:
    request: int
    index: int  # among its request's rollouts
    ids: list[int]
    logprobs: list[float]  # at the temperature (1 if greedy), before the top-p cut
    pooled: np.ndarray | None


@dataclass
class _Row:
    request: int
    start: Tokens | None  # let go after the prefill, and its pixels with it
    pool: Callable[[list[int]], np.ndarray] | None
    position: int  # the rope position of its first token
    members: dict[int, np.random.Generator]  # the rollouts that have said the same so far, by index
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)  # kept only if the request pools them

    def fork(self, draws: Sequence[tuple[int, float]]) -> list["_Row"]:
        """One row for each distinct token that the members drew. The last is this one, so usually nothing is copied."""
        takers: dict[tuple[int, float], dict[int, np.random.Generator]] = defaultdict(dict)
        for draw, (index, generator) in zip(draws, self.members.items(), strict=False):
            takers[draw][index] = generator
        copies = [
            replace(self, ids=[*self.ids], logprobs=[*self.logprobs], states=[*self.states])
            for _ in range(len(takers) - 1)
        ]
        for row, ((token, logprob), members) in zip([*copies, self], takers.items(), strict=True):
            row.members = members
            row.ids.append(token)
            row.logprobs.append(logprob)
        return [*copies, self]


class Sampler:
    def __init__(self, model: Model, stop_ids: frozenset[int], max_rows: int, prefill_tokens: int) -> None:
        """At most `max_rows` rollouts are under way at once, since each may come to need a row."""
        self.model, self.stop_ids = model, stop_ids
        self.max_rows, self.prefill_tokens = max_rows, prefill_tokens
        self.poll: Callable[[], None] = lambda: None  # called at every token and prefill part; raise in it to give up

    @torch.no_grad()
    def generate(self, requests: Iterable[Request], decoding: Decoding) -> Iterator[Completion]:
        """Completions, in the order in which they finish. A request is taken only when its turn is near."""
        waiting = (row for number, request in enumerate(requests) for row in self._first_rows(number, request))
        first = next(waiting, None)
        cache = Cache(self.model.shape, self.model.device)
        rows: list[_Row] = []
        states = torch.empty(0, self.model.shape.width, device=self.model.device)  # each row's newest
        while first or rows:
            self.poll()
            entering, room = [], self.max_rows - sum(len(row.members) for row in rows)
            if room >= self.max_rows // 4:  # prompts are cheaper several at a time
                while first and len(first.members) <= room:
                    entering.append(first)
                    room, first = room - len(first.members), next(waiting, None)
            if entering:
                states = torch.cat([states, self._prefill(entering, cache)])
                rows += entering

            going_on: list[list[_Row]] = [[] for _ in rows]
            for row, draws, branches in zip(rows, self._draw(states, rows, decoding), going_on, strict=True):
                for branch in row.fork(draws):
                    if branch.ids[-1] in self.stop_ids or len(branch.ids) == decoding.max_tokens:
                        yield from self._retire(branch)
                    else:
                        branches.append(branch)
            rows = [going_on[origin].pop() for origin in cache.branch([len(branches) for branches in going_on])]

            states = self._decode(rows, cache) if rows else states[:0]
            for row, state in zip(rows, states, strict=True):
                if row.pool:
                    row.states.append(state.clone())  # a view would keep the states of retired rows alive

    def _first_rows(self, number: int, request: Request) -> Iterator[_Row]:
        position = request.start.prompt.next_position + len(request.start.continuation)
        members = [(index, np.random.default_rng(seed)) for index, seed in enumerate(request.seeds)]
        for first in range(0, len(members), self.max_rows):
            yield _Row(number, request.start, request.pool, position, dict(members[first : first + self.max_rows]))

    def _prefill(self, rows: list[_Row], cache: Cache) -> Tensor:
        """Put each row's start into the cache. Returns the states of their last tokens."""
        starts = [row.start for row in rows if row.start]
        for row in rows:
            row.start = None
        kv: dict[int, Tensor] = {}
        last: dict[int, Tensor] = {}
        for part in split(starts, self.prefill_tokens):
            self.poll()
            packed = pack([starts[index] for index in part])
            recorder = _Recorder(packed, self.model.device)
            states = self.model.states(packed, recorder)
            recorded = torch.stack(recorder.kv)  # [layers, 2, rows, kv_heads, dim]
            for index, path in zip(part, packed.paths, strict=True):
                kv[index] = recorded.index_select(2, torch.from_numpy(path).to(states.device)).transpose(2, 3)
                last[index] = states[path[-1]]
        cache.add([kv[index] for index in range(len(starts))])
        return torch.stack([last[index] for index in range(len(starts))])

    def _decode(self, rows: list[_Row], cache: Cache) -> Tensor:
        newest = [(row.ids[-1], row.position + len(row.ids) - 1) for row in rows]
        ids, positions = torch.tensor(newest, device=self.model.device).T
        return self.model.decoder(self.model.decoder.embed_tokens(ids), positions.expand(3, -1), cache.step())

    def _draw(self, states: Tensor, rows: list[_Row], decoding: Decoding) -> list[list[tuple[int, float]]]:
        """Per row, a token and its log-prob for each member, and then padding."""
        logprobs = self.model.head.distribution(states, decoding.temperature or 1.0)
        widest = max(len(row.members) for row in rows)
        if decoding.temperature:
            uniforms = [[1 - each.random() for each in row.members.values()] for row in rows]
            padded = torch.tensor([own + [1.0] * (widest - len(own)) for own in uniforms], device=states.device)
            tokens = choose(logprobs.exp(), padded, decoding.top_p)
        else:
            tokens = logprobs.argmax(-1, keepdim=True).expand(-1, widest)
        pairs = zip(tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True)
        return [list(zip(ids, values, strict=True)) for ids, values in pairs]

    def _retire(self, row: _Row) -> Iterator[Completion]:
        pooled = None
        if row.pool:
            # The last token is never fed back, so it has no state. With none at all, the mean is taken as zero.
            states = [state for state, wanted in zip(row.states, row.pool(row.ids)[:-1], strict=True) if wanted]
            pooled = torch.stack(states or [torch.zeros(self.model.shape.width)]).mean(0).cpu().numpy()
        for index in row.members:
            yield Completion(row.request, index, [*row.ids], [*row.logprobs], pooled)


def choose(probabilities: Tensor, uniforms: Tensor, top_p: float) -> Tensor:
    """[rows, n] ids, by inverting each row's distribution at its n numbers in (0, 1]. Probability 0 is never hit."""
    if top_p < 1:
        ranked, ids = probabilities.topk(min(_USUAL_NUCLEUS, probabilities.shape[1]))
        if ranked.sum(-1).min() < top_p:
            ranked, ids = probabilities.sort(descending=True)
        nucleus = ranked * (ranked.cumsum(-1) - ranked < top_p)
        return ids.gather(1, choose(nucleus, uniforms, 1.0))
    cumulative = probabilities.cumsum(-1, dtype=torch.float64)
    return torch.searchsorted(cumulative, uniforms * cumulative[:, -1:])


class _Recorder(TreeAttention):
    def __init__(self, packed: Packed, device: torch.device) -> None:
        super().__init__(packed, device)
        self.kv: list[Tensor] = []

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.kv.append(torch.stack([k, v]))
        return super().__call__(layer, q, k, v)
