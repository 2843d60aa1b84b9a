"""Choose how a GPU decodes: the fastest way that matches the portable cache on it. And size the cache."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..cache import Cache, DenseCache
from ..model.attention import has_fast_kernels
from ..model.decoder import Decoder
from ..model.device import refused, trusted
from ..model.shape import Shape
from .graphs import Graphs
from .paged import BLOCK, Attend, Forward, PagedCache, attend_plainly, eager, token_bytes


def caches(decoder: Decoder, shape: Shape, max_rows: int, prefill_tokens: int) -> Callable[[], Cache]:
    """Makes the cache for each generation."""
    like = decoder.embed_tokens.weight
    attend, graphed = _best(_probe_shape(shape), like.device, like.dtype)
    if attend is None:
        return lambda: DenseCache(decoder, shape)
    graphs = Graphs(decoder, shape, attend, max_rows) if graphed else None

    def new_cache() -> PagedCache:
        if graphs:
            graphs.forget_if_weights_moved()
        torch.cuda.empty_cache()  # what training left with torch's allocator counts as free
        free, _ = torch.cuda.mem_get_info(like.device)
        blocks = blocks_for(free, shape, like.dtype, max_rows, prefill_tokens, gathers=attend is attend_plainly)
        return PagedCache(graphs or eager(decoder, attend), shape, like, blocks)

    return new_cache


def blocks_for(free: int, shape: Shape, dtype: torch.dtype, max_rows: int, prefill_tokens: int, gathers: bool) -> int:
    """Nine tenths of the free bytes, less what sampling needs beside the cache; but a quarter at least."""
    per_token = token_bytes(shape, dtype)
    logits = 32 * max_rows * shape.vocab  # in several types at once, and sorted for top-p
    prefill = prefill_tokens * (8 * shape.mlp_width * dtype.itemsize + 2 * per_token)
    pictures_and_graphs = 2 << 30
    budget = max(0.9 * free - logits - prefill - pictures_and_graphs, free / 4)
    if gathers:  # the plain attention copies a layer's keys for every row, shared or not
        budget /= 2
    return min(int(budget / per_token) // BLOCK, max_rows * (shape.context // BLOCK + 2))


@cache
def _best(shape: Shape, device: torch.device, dtype: torch.dtype) -> tuple[Attend | None, bool]:
    """The attention over pages, if any works, and whether it works in graphs."""

    def works(name: str, forward: Callable[[Decoder], Forward]) -> bool:
        before = len(refused)  # graphs can give up by themselves, and the results are then right
        return trusted(name, device, lambda: paged_and_dense(forward, shape, device, dtype)) and len(refused) == before

    if has_fast_kernels(device, dtype) and works("the decoding kernel", lambda decoder: eager(decoder, _kernel())):
        return _kernel(), works("CUDA graphs", lambda decoder: Graphs(decoder, shape, _kernel(), 64))
    return attend_plainly if works("the paged cache", lambda decoder: eager(decoder, attend_plainly)) else None, False


def _kernel() -> Attend:
    from .kernel import attend  # Triton comes only with CUDA builds of torch

    return attend


def _probe_shape(shape: Shape) -> Shape:
    """The model's own heads, which the kernel is compiled for, in a decoder too shallow for rounding to pile up."""
    return replace(shape, vocab=64, width=64, mlp_width=64, layers=2)


@torch.no_grad()
def paged_and_dense(
    forward: Callable[[Decoder], Forward], shape: Shape, device: torch.device, dtype: torch.dtype
) -> Iterator[tuple[Tensor, Tensor]]:
    """Both caches' states over a few steps, while rows fork, leave and cross into new blocks.

    It is done twice, with the first cache still held, so the same graphs must find a second one somewhere else.
    """
    random = np.random.default_rng(0)

    def noise(*sizes: int) -> Tensor:
        return torch.from_numpy(random.standard_normal(sizes, dtype=np.float32)).to(device, dtype)

    with torch.random.fork_rng(devices=[]):
        decoder = Decoder(shape).requires_grad_(False).to(device)
    for weight in decoder.parameters():
        weight.data = noise(*weight.shape) * weight.shape[1] ** -0.5 if weight.ndim == 2 else weight.data.to(dtype)
    step = forward(decoder)
    paths = [np.arange(2), np.arange(BLOCK - 1), np.r_[: BLOCK + 3, 100:230]]
    for paged in [PagedCache(step, shape, decoder.embed_tokens.weight, 64) for _ in range(2)]:
        dense = DenseCache(decoder, shape)
        paged.kv.fill_(torch.nan)
        kv, states = 2 * noise(shape.layers, 2, 230, shape.kv_heads, shape.head_dim), noise(230, shape.width)
        for each in paged, dense:
            each.add(paths, kv, states)
        twins = np.arange(len(paths))  # for each paged row, the dense row with the same past
        for position, counts in enumerate([[2, 1, 2], [1, 3, 4, 0, 3], [1] * 11, [0, 0, 1] * 3 + [1, 1]]):
            in_dense = np.argsort(twins)
            origins = twins[paged.branch(np.array(counts))], dense.branch(np.array(counts)[in_dense])
            twins = np.argsort(origins[1], kind="stable")[np.argsort(np.argsort(origins[0], kind="stable"))]
            paged.make_room()
            ids, positions = random.integers(shape.vocab, size=len(twins)), np.full(len(twins), 200 + position)
            expected = dense.step(ids[np.argsort(twins)], positions)[twins]
            yield from zip(paged.step(ids, positions), expected, strict=True)
