"""The decoder does not know how its rows relate. An attention object does, and is passed to every forward.

Prefix trees and a tower's windows are both runs of rows that attend apart. On a GPU in half precision all runs go
through one FlashAttention call; elsewhere through `scaled_dot_product_attention`.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..packing import Packed
from .device import to_device, trusted


class Attention(Protocol):
    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """q [rows, heads, dim]; k and v [rows, kv_heads, dim] -> [rows, heads, dim]"""


class Segments:
    """The n-th run of queries attends to the n-th run of keys. A causal mask is aligned at the bottom right."""

    def __init__(self, queries: Sequence[int], keys: Sequence[int], causal: bool, device: torch.device) -> None:
        self.queries, self.keys, self.causal, self.device = queries, keys, causal, device
        self._masks: dict[tuple[int, int], Tensor] = {}

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        fused = flash_works(q.device, q.dtype, q.shape[1], *k.shape[1:])
        return (self.flash if fused else self.portable)(q, k, v)

    def flash(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """The operator under `varlen_attn`, whose own arguments change between torch releases. It has a backward."""
        # A longest run of 1 would select a decoding kernel, whose log-sum-exp is not laid out for the backward.
        longest = max(*self.queries, 2), max(*self.keys, 2)
        return torch.ops.aten._flash_attention_forward(q, k, v, *self._bounds, *longest, 0.0, self.causal, False)[0]

    def portable(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Neighbouring runs of one size, as most windows are, make one batch."""
        batches = [(len(list(runs)), *size) for size, runs in groupby(zip(self.queries, self.keys, strict=True))]
        query_rows, key_rows = ([batch[0] * batch[side] for batch in batches] for side in (1, 2))
        outputs = []
        for (count, queries, keys), *parts in zip(
            batches, q.split(query_rows), k.split(key_rows), v.split(key_rows), strict=True
        ):
            query, key, value = (part.unflatten(0, (count, -1)).transpose(1, 2) for part in parts)
            mask = self._mask(queries, keys, q.dtype) if self.causal and queries != keys else None
            output = F.scaled_dot_product_attention(
                query, key, value, mask, is_causal=self.causal and mask is None, enable_gqa=True
            )
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs)

    @cached_property
    def _bounds(self) -> list[Tensor]:
        return [to_device(np.cumsum([0, *runs], dtype=np.int32), self.device) for runs in (self.queries, self.keys)]

    def _mask(self, queries: int, keys: int, dtype: torch.dtype) -> Tensor:
        if (queries, keys) not in self._masks:
            hidden = torch.full((queries, keys), -torch.inf, dtype=dtype, device=self.device)
            self._masks[queries, keys] = hidden.triu(keys - queries + 1)
        return self._masks[queries, keys]


class TreeAttention:
    """Each segment of a prefix tree attends to its own path.

    The path's keys are gathered. Attending to prefix and suffix apart and merging by log-sum-exp would save the
    copy, but the fused kernels do not differentiate through that sum, and the gradients would be silently wrong.
    """

    def __init__(self, packed: Packed, device: torch.device) -> None:
        counts, paths = zip(*packed.segments, strict=True)
        self.segments = Segments(counts, [len(path) for path in paths], True, device)
        self.key_rows = to_device(np.concatenate(paths), device)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.segments(q, k.index_select(0, self.key_rows), v.index_select(0, self.key_rows))


def has_fast_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    """They need half precision, on Ampere or newer."""
    is_half = dtype in (torch.bfloat16, torch.float16)
    return is_half and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


@cache
def flash_works(device: torch.device, dtype: torch.dtype, heads: int, kv_heads: int, dim: int) -> bool:
    """Tried once for each kind of layer, on values and gradients."""
    if not has_fast_kernels(device, dtype) or dim % 8 or dim > 256:
        return False
    # The first call may come from inside a checkpointed layer, whose hooks must not see this graph.
    own_graph = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
    with torch.inference_mode(False), torch.enable_grad(), own_graph:
        name = f"FlashAttention for {heads} heads of {dim}"
        return trusted(name, device, lambda: flash_and_portable(device, dtype, heads, kv_heads, dim))


def flash_and_portable(
    device: torch.device, dtype: torch.dtype, heads: int, kv_heads: int, dim: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Outputs and gradients of both, the portable ones in fp32, for a tree, for windows and for a few lone tokens."""
    generator = torch.Generator().manual_seed(0)
    layouts = [([150, 1, 70, 3], [150, 151, 200, 5], True), ([64, 64, 4, 140],) * 2 + (False,), ([1, 1], [1, 3], True)]
    for queries, keys, causal in layouts:
        shapes = [(sum(queries), heads + kv_heads, dim), (sum(keys), 2, kv_heads, dim), (sum(queries), heads, dim)]
        wide_q, kv, grad = (torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes)
        results = []
        for attend, precision in (Segments.flash, dtype), (Segments.portable, torch.float32):
            # Views with gaps between their rows, as a fused projection gives.
            leaves = [x.detach().to(precision).requires_grad_() for x in (wide_q, kv)]
            inputs = leaves[0][:, :heads], *leaves[1].unbind(1)
            output = attend(Segments(queries, keys, causal, device), *inputs)
            results.append([output, *torch.autograd.grad(output, inputs, grad.to(precision))])
        yield from zip(*results, strict=True)
