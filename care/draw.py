"""From probabilities and uniform numbers to tokens. The caller owns the randomness, so a seed fixes what is drawn."""

import torch
import torch.nn.functional as F
from torch import Tensor

_USUAL_NUCLEUS = 256  # top-p nearly always fits in this many ids, and sorting them all costs more than the forward
_CHUNK = 128  # ids


def choose(probabilities: Tensor, rows: Tensor, uniforms: Tensor, top_p: float = 1.0) -> Tensor:
    """An id for each number in (0, 1], by inverting the distribution of its row. Probability 0 is never hit."""
    if top_p == 1:
        return _invert(probabilities, rows, uniforms)
    ranked, ids = probabilities.topk(min(_USUAL_NUCLEUS, probabilities.shape[1]))
    tokens = ids[rows, _invert(_nucleus(ranked, top_p), rows, uniforms)]
    (wide,) = (ranked.sum(-1) < top_p)[rows].nonzero(as_tuple=True)
    if len(wide):
        ranked, ids = probabilities[rows[wide]].sort(descending=True)
        each = torch.arange(len(wide), device=wide.device)
        tokens[wide] = ids[each, _invert(_nucleus(ranked, top_p), each, uniforms[wide])]
    return tokens


def _nucleus(ranked: Tensor, top_p: float) -> Tensor:
    return ranked * (ranked.cumsum(-1) - ranked < top_p)


def _invert(weights: Tensor, rows: Tensor, uniforms: Tensor) -> Tensor:
    """First the chunk and then the id in it, since a running sum over a whole vocabulary is slow on a GPU."""
    if spare := -weights.shape[1] % _CHUNK:
        weights = F.pad(weights, (0, spare))
    chunks = weights.view(len(weights), -1, _CHUNK)
    masses = chunks.sum(-1, dtype=torch.float64)[rows]
    chunk, rest = _reach(masses, uniforms[:, None] * masses.sum(-1, keepdim=True))
    return chunk * _CHUNK + _reach(chunks[rows, chunk].double(), rest)[0]


def _reach(weights: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Per row, where the running sum first reaches the target, and how much of the target is left for that place."""
    running = weights.cumsum(-1)
    possible = running.masked_fill(weights == 0, -torch.inf)  # a parallel sum can creep upward over zeros
    places = (possible >= targets.minimum(possible.amax(-1, keepdim=True))).byte().argmax(-1, keepdim=True)
    return places[:, 0], targets - (running - weights).gather(1, places)
