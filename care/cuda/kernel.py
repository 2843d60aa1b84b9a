"""Attention for one new token a row over a paged cache, in Triton, which every CUDA build of torch on Linux brings.

torch's own paged attention would bake the cache's address into a CUDA graph.
`_scan` reads the past, split over several programs when rows are too few to fill the GPU. `_merge` joins their parts
with the new token, by log-sum-exp, which is safe as no gradient flows here, and stores that token.
"""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from .paged import BLOCK, Pages

_TILE = 64  # tokens that a program reads at once
_PROGRAMS = 256  # about two for each multiprocessor of an H100
_MOST_SPLITS = 16


def attend(pages: Pages, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """q [rows, heads, dim]; k and v [rows, kv_heads, dim], of the cache's type -> [rows, heads, dim]"""
    (rows, heads, dim), kv_heads = q.shape, k.shape[1]
    assert all(x.stride(2) == 1 and x.dtype == pages.kv.dtype for x in (q, k, v)) and pages.table.stride(1) == 1
    splits = min(max(_PROGRAMS // (rows * kv_heads), 1), _MOST_SPLITS)
    sums = q.new_empty(rows, heads, splits, dim, dtype=torch.float32)
    peaks, weights = (sums.new_empty(rows, heads, splits) for _ in range(2))
    output = q.new_empty(rows, heads, dim)
    common = q, *q.stride()[:2], pages.addresses, layer, pages.table, pages.table.stride(0), pages.lengths
    common += sums, peaks, weights, splits
    # Tiles have sides that are powers of two, and at least 16 where they are multiplied.
    sizes = {"HEADS": heads, "KV_HEADS": kv_heads, "DIM": dim, "DIM_TILE": max(triton.next_power_of_2(dim), 16)}
    sizes |= {"BLOCK": BLOCK, "SCALE": dim**-0.5}
    group_tile = max(triton.next_power_of_2(heads // kv_heads), 16)
    _scan[rows, kv_heads, splits](*common, **sizes, GROUP_TILE=group_tile, TILE=_TILE, num_stages=2)
    new = k, *k.stride()[:2], v, *v.stride()[:2]
    _merge[rows, heads](*common, *new, output, **sizes, SPLIT_TILE=_MOST_SPLITS, num_warps=1)
    return output


# fmt: off
@triton.jit(do_not_specialize=["layer", "table_stride", "splits"])
def _scan(
    q, q_row_stride, q_head_stride, addresses, layer, table, table_stride, lengths, sums, peaks, weights, splits,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, DIM_TILE: tl.constexpr, BLOCK: tl.constexpr,
    SCALE: tl.constexpr, GROUP_TILE: tl.constexpr, TILE: tl.constexpr,
):
    """For the query heads of one kv head, over every `splits`-th tile: the top score, Σ weight and Σ weight · value."""
    row, kv_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    dims, members = tl.arange(0, DIM_TILE), tl.arange(0, GROUP_TILE)
    head, is_head, is_dim = kv_head * (HEADS // KV_HEADS) + members, members < HEADS // KV_HEADS, dims[None, :] < DIM
    query_at = q + row * q_row_stride + head[:, None] * q_head_stride + dims[None, :]
    query = tl.load(query_at, is_head[:, None] & is_dim, 0.0)
    cache = tl.multiple_of(tl.load(addresses + layer).to(tl.pointer_type(q.dtype.element_ty)), 16)
    length = tl.load(lengths + row).to(tl.int32)

    peak = tl.full([GROUP_TILE], float("-inf"), tl.float32)
    weight = tl.zeros([GROUP_TILE], tl.float32)
    total = tl.zeros([GROUP_TILE, DIM_TILE], tl.float32)
    for first in range(split * TILE, length, splits * TILE):
        tokens = first + tl.arange(0, TILE)
        is_past = tokens < length
        blocks = tl.load(table + row * table_stride + tokens // BLOCK, is_past, 0).to(tl.int64)
        key_at = cache + (((blocks * 2 * KV_HEADS + kv_head) * BLOCK + tokens % BLOCK) * DIM)[:, None] + dims[None, :]
        keys = tl.load(key_at, is_past[:, None] & is_dim, 0.0)
        values = tl.load(key_at + KV_HEADS * BLOCK * DIM, is_past[:, None] & is_dim, 0.0)
        scores = tl.where(is_past[None, :], tl.dot(query, tl.trans(keys)) * SCALE, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))  # finite, since the tile's first token is in the past
        shares, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        weight = weight * fade + tl.sum(shares, 1)
        total = total * fade[:, None] + tl.dot(shares.to(values.dtype), values)
        peak = higher

    part = (row * HEADS + head) * splits + split
    tl.store(peaks + part, peak, is_head)
    tl.store(weights + part, weight, is_head)
    tl.store(sums + part[:, None] * DIM + dims[None, :], total, is_head[:, None] & is_dim)


@triton.jit(do_not_specialize=["layer", "table_stride", "splits"])
def _merge(
    q, q_row_stride, q_head_stride, addresses, layer, table, table_stride, lengths, sums, peaks, weights, splits,
    k, k_row_stride, k_head_stride, v, v_row_stride, v_head_stride, output,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, DIM_TILE: tl.constexpr, BLOCK: tl.constexpr,
    SCALE: tl.constexpr, SPLIT_TILE: tl.constexpr,
):
    row, head = tl.program_id(0), tl.program_id(1)
    kv_head, dims, each = head // (HEADS // KV_HEADS), tl.arange(0, DIM_TILE), tl.arange(0, SPLIT_TILE)
    is_dim, is_part, part = dims < DIM, each < splits, (row * HEADS + head) * splits + each
    query = tl.load(q + row * q_row_stride + head * q_head_stride + dims, is_dim, 0.0)
    key = tl.load(k + row * k_row_stride + kv_head * k_head_stride + dims, is_dim, 0.0)
    value = tl.load(v + row * v_row_stride + kv_head * v_head_stride + dims, is_dim, 0.0)

    score = tl.sum(query.to(tl.float32) * key.to(tl.float32), 0) * SCALE
    peak = tl.load(peaks + part, is_part, float("-inf"))  # as it is in a part that had no token
    highest = tl.maximum(tl.max(peak, 0), score)
    fade, share = tl.exp(peak - highest), tl.exp(score - highest)
    weight = tl.sum(tl.load(weights + part, is_part, 0.0) * fade, 0) + share
    totals = tl.load(sums + part[:, None] * DIM + dims[None, :], is_part[:, None] & is_dim[None, :], 0.0)
    total = tl.sum(totals * fade[:, None], 0) + share * value.to(tl.float32)
    tl.store(output + (row * HEADS + head) * DIM + dims, (total / weight).to(output.dtype.element_ty), is_dim)

    length = tl.load(lengths + row).to(tl.int32)
    if (length >= 0) & (head % (HEADS // KV_HEADS) == 0):
        cache = tl.load(addresses + layer).to(tl.pointer_type(q.dtype.element_ty))
        block = tl.load(table + row * table_stride + length // BLOCK).to(tl.int64)
        key_at = cache + ((block * 2 * KV_HEADS + kv_head) * BLOCK + length % BLOCK) * DIM + dims
        tl.store(key_at, key, is_dim)
        tl.store(key_at + KV_HEADS * BLOCK * DIM, value, is_dim)
# fmt: on
