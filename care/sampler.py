"""KV-cached sampling: ids in; ids, log-probs and pooled last-layer states out.

A request's pictures and prompt run once for all its rows. Finished rows leave the batch and waiting requests enter.
Every row draws from a seed of its own, so what it says does not depend on its neighbours, beyond rounding.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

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
    seeds: Sequence[int]  # one for each row
    pool: Callable[[list[int]], np.ndarray] | None = None  # a finished row's ids -> which tokens' states to average


@dataclass
class Completion:
    request: int
    index: int  # among its request's rows
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # at the temperature (1 if greedy), before the top-p cut
    pooled: np.ndarray | None = None


@dataclass
class _Row:
    completion: Completion
    position: int  # the rope position of its first token
    draws: np.random.Generator
    states: list[Tensor] | None


class Sampler:
    def __init__(self, model: Model, stop_ids: frozenset[int], max_rows: int, prefill_tokens: int) -> None:
        self.model, self.stop_ids = model, stop_ids
        self.max_rows, self.prefill_tokens = max_rows, prefill_tokens

    @torch.no_grad()
    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[Completion]:
        """Completions, in the order in which they finish."""
        waiting = deque(
            (number, range(len(request.seeds))[first : first + self.max_rows])
            for number, request in enumerate(requests)
            for first in range(0, len(request.seeds), self.max_rows)
        )
        cache = Cache(self.model.shape, self.model.device)
        rows: list[_Row] = []
        states = torch.empty(0, self.model.shape.width, device=self.model.device)  # each row's newest
        while waiting or rows:
            room = self.max_rows - len(rows)
            entering = []
            if room >= self.max_rows // 4:  # prompts are cheaper several at a time
                while waiting and len(waiting[0][1]) <= room:
                    entering.append(waiting.popleft())
                    room -= len(entering[-1][1])
            if entering:
                starts = [requests[number].start for number, _ in entering]
                states = torch.cat([states, self._prefill(starts, [len(indices) for _, indices in entering], cache)])
                rows += [_new_row(requests[number], number, index) for number, indices in entering for index in indices]

            alive = []
            for row, token, logprob in zip(rows, *self._draw(states, rows, decoding), strict=True):
                row.completion.ids.append(token)
                row.completion.logprobs.append(logprob)
                alive.append(token not in self.stop_ids and len(row.completion.ids) < decoding.max_tokens)
                if not alive[-1]:
                    yield _retire(row, requests[row.completion.request], states)
            if not all(alive):
                rows = [rows[origin] for origin in cache.keep(alive)]
            states = self._decode(rows, cache) if rows else states[:0]

    def _prefill(self, starts: list[Tokens], counts: list[int], cache: Cache) -> Tensor:
        """Put each start into the cache, with that many rows. Returns the rows' states."""
        kv: dict[int, Tensor] = {}
        last: dict[int, Tensor] = {}
        for part in split(starts, self.prefill_tokens):
            packed = pack([starts[index] for index in part])
            recorder = _Recorder(packed, self.model.device)
            states = self.model.states(packed, recorder)
            recorded = torch.stack(recorder.kv)  # [layers, 2, rows, kv_heads, dim]
            for index, path in zip(part, packed.paths, strict=True):
                kv[index] = recorded.index_select(2, torch.from_numpy(path).to(states.device)).transpose(2, 3)
                last[index] = states[path[-1]]
        cache.add([kv[index] for index in range(len(starts))], counts)
        return torch.stack([last[index] for index, count in enumerate(counts) for _ in range(count)])

    def _decode(self, rows: list[_Row], cache: Cache) -> Tensor:
        newest = [(row.completion.ids[-1], row.position + len(row.completion.ids) - 1) for row in rows]
        ids, positions = torch.tensor(newest, device=self.model.device).T
        states = self.model.decoder(self.model.decoder.embed_tokens(ids), positions.expand(3, -1), cache.step())
        for index, row in enumerate(rows):
            if row.states is not None:
                row.states.append(states[index].clone())  # a view would keep the states of retired rows alive
        return states

    def _draw(self, states: Tensor, rows: list[_Row], decoding: Decoding) -> tuple[list[int], list[float]]:
        logprobs = self.model.head.distribution(states, decoding.temperature or 1.0)
        if decoding.temperature:
            uniforms = torch.tensor([1 - row.draws.random() for row in rows], device=states.device)
            tokens = choose(logprobs.exp(), uniforms, decoding.top_p)
        else:
            tokens = logprobs.argmax(-1, keepdim=True)
        return tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist()


def choose(probabilities: Tensor, uniforms: Tensor, top_p: float) -> Tensor:
    """[rows, 1] ids, by inverting each row's distribution at a number in (0, 1]. Probability 0 is never hit."""
    if top_p < 1:
        ranked, ids = probabilities.topk(min(_USUAL_NUCLEUS, probabilities.shape[1]))
        if ranked.sum(-1).min() < top_p:
            ranked, ids = probabilities.sort(descending=True)
        nucleus = ranked * (ranked.cumsum(-1) - ranked < top_p)
        return ids.gather(1, choose(nucleus, uniforms, 1.0))
    cumulative = probabilities.cumsum(-1, dtype=torch.float64)
    return torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:])


class _Recorder(TreeAttention):
    def __init__(self, packed: Packed, device: torch.device) -> None:
        super().__init__(packed, device)
        self.kv: list[Tensor] = []

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.kv.append(torch.stack([k, v]))
        return super().__call__(layer, q, k, v)


def _new_row(request: Request, number: int, index: int) -> _Row:
    position = request.start.prompt.next_position + len(request.start.continuation)
    return _Row(
        Completion(number, index), position, np.random.default_rng(request.seeds[index]), [] if request.pool else None
    )


def _retire(row: _Row, request: Request, like: Tensor) -> Completion:
    if request.pool and row.states is not None:
        # The last token is never fed back, so it has no state. With none at all, the mean is taken as zero.
        wanted = request.pool(row.completion.ids)[:-1]
        states = [state for state, pooled in zip(row.states, wanted, strict=True) if pooled]
        row.completion.pooled = torch.stack(states or [torch.zeros_like(like[0])]).mean(0).cpu().numpy()
    return row.completion
