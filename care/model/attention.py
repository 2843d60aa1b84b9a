"""The decoder does not know how its rows relate. An attention object does, and is passed to every forward."""

from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..packing import Packed


class Attention(Protocol):
    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """q [rows, heads, dim]; k and v [rows, kv_heads, dim] -> [rows, heads, dim]"""


class TreeAttention:
    """Each segment of a prefix tree attends to its own path, under a causal mask aligned at the bottom right.

    The path's keys are gathered. Attending to prefix and suffix apart and merging by log-sum-exp would save the
    copy, but the fused kernels do not differentiate through that sum, and the gradients would be silently wrong.
    """

    def __init__(self, packed: Packed, device: torch.device) -> None:
        self.query_counts = [count for count, _ in packed.segments]
        self.key_counts = [len(path) for _, path in packed.segments]
        self.key_rows = torch.from_numpy(np.concatenate([path for _, path in packed.segments])).to(device)
        self.masks = [
            None if queries == keys else torch.full((queries, keys), -torch.inf, device=device).triu(keys - queries + 1)
            for queries, keys in zip(self.query_counts, self.key_counts, strict=True)
        ]

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        def by_segment(x: Tensor, counts: list[int]) -> list[Tensor]:  # each [1, heads, count, dim]
            return [part.transpose(1, 2) for part in x[None].split(counts, dim=1)]

        queries = by_segment(q, self.query_counts)
        keys, values = (by_segment(x.index_select(0, self.key_rows), self.key_counts) for x in (k, v))
        outputs = [
            F.scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=mask is None, enable_gqa=True)
            for query, key, value, mask in zip(queries, keys, values, self.masks, strict=True)
        ]
        return torch.cat([output.transpose(1, 2) for output in outputs], dim=1).squeeze(0)
