"""A decoding cache of a fixed size, handed out in blocks. It is plain torch and numpy, so it runs on a CPU as well.

Each row has a table of the blocks that hold its tokens. Rows that begin alike point to the same blocks, so a prompt
is held once for its group; a row copies a shared block only when it is about to write in it. The tables live on the
host, where a step's bookkeeping is a few array operations whatever the number of rows.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..cache import decode
from ..model.decoder import Decoder
from ..model.device import to_device
from ..model.shape import Shape

BLOCK = 32  # tokens
_COPIED_AT_ONCE = 64  # blocks; a copy passes through a temporary


class Pages(NamedTuple):
    """Where one step's attention finds the past."""

    kv: Tensor  # [layers, blocks, 2, kv_heads, BLOCK, dim]
    addresses: Tensor  # [layers] of kv's layers. Read from here, they are not baked into a CUDA graph
    table: Tensor  # [rows, blocks of the longest] int32; it already has the block that the new token goes in
    lengths: Tensor  # [rows] tokens before the new one; -1 in a padding row, which reads and writes nothing


Attend = Callable[[Pages, int, Tensor, Tensor, Tensor], Tensor]  # stores a layer's new k and v, and attends to all
Forward = Callable[[Tensor, Pages], Tensor]  # [2, rows] ids and positions -> [rows, width] states


def eager(decoder: Decoder, attend: Attend) -> Forward:
    return lambda tokens, pages: decode(decoder, tokens, lambda layer, q, k, v: attend(pages, layer, q, k, v))


def attend_plainly(pages: Pages, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """What `kernel.attend` does, by gathering each row's blocks. It takes no padding rows."""
    kv, table, lengths = pages.kv[layer], pages.table.long(), pages.lengths[:, None]
    kv[table.gather(1, lengths // BLOCK)[:, 0], :, :, pages.lengths % BLOCK] = torch.stack([k, v], dim=1)
    seen = (torch.arange(table.shape[1] * BLOCK, device=q.device) <= lengths)[:, None]
    gathered = kv[table].permute(2, 0, 3, 1, 4, 5).flatten(3, 4)  # [2, rows, kv_heads, tokens, dim]
    keys, values = gathered.masked_fill_(~seen[..., None], 0)  # unused places hold anything, NaN included
    by_kv_head = q.unflatten(1, (k.shape[1], -1))
    return F.scaled_dot_product_attention(by_kv_head, keys, values, seen[:, None]).flatten(1, 2)


def token_bytes(shape: Shape, dtype: torch.dtype) -> int:
    return (2 * shape.layers * shape.kv_heads * shape.head_dim + shape.width) * dtype.itemsize


class PagedCache:
    def __init__(self, forward: Forward, shape: Shape, like: Tensor, blocks: int) -> None:
        self.forward, self.device = forward, like.device
        self.kv = _allocate(like, shape.layers, blocks, 2, shape.kv_heads, BLOCK, shape.head_dim)
        self.states = _allocate(like, blocks, BLOCK, shape.width)
        self.addresses = to_device(np.array([layer.data_ptr() for layer in self.kv], dtype=np.int64), self.device)
        self.users = np.zeros(blocks, dtype=np.int64)  # per block, how many rows and holds point to it
        self.table = np.zeros((0, 1), dtype=np.int32)
        self.lengths = np.zeros(0, dtype=np.int64)
        self.held: dict[int, tuple[np.ndarray, int]] = {}  # its blocks, and its length
        self._numbers = itertools.count()

    def fits(self, tokens: int, rollouts: int, growth: int) -> bool:
        return tokens + rollouts * (BLOCK + growth) <= BLOCK * self._free_count()

    def add(self, paths: Sequence[np.ndarray], kv: Tensor, states: Tensor) -> None:
        lengths = np.array([len(path) for path in paths])
        # [blocks, BLOCK] packed tokens. In a prefix tree the last names all before it, so equal blocks are found by it.
        contents = np.concatenate([np.pad(path, (0, -len(path) % BLOCK), "edge") for path in paths]).reshape(-1, BLOCK)
        _, firsts, alike = np.unique(contents[:, -1], return_index=True, return_inverse=True)
        blocks = self._free(len(firsts))
        self.users[blocks] = np.bincount(alike)
        target, source = to_device(blocks, self.device), to_device(contents[firsts], self.device)
        for stored, new in zip(self.kv, kv, strict=True):
            stored[target] = new[:, source].permute(1, 0, 3, 2, 4)
        self.states[target] = states[source]
        self._append(blocks[alike], lengths)

    def branch(self, counts: np.ndarray) -> np.ndarray:
        """The order stays: rows that share blocks are side by side, for the GPU's cache, and the newest are last."""
        origins = np.repeat(np.arange(len(counts)), counts)
        if len(changed := np.flatnonzero(counts != 1)):
            rows, columns = np.nonzero(self._in_use(self.lengths[changed]))
            np.add.at(self.users, self.table[changed[rows], columns], counts[changed[rows]] - 1)
            self.table, self.lengths = self.table[origins], self.lengths[origins]
        return origins

    def make_room(self) -> int:
        self._widen(int(self.lengths.max(initial=0)) + 1)
        while len(self._needing_a_block()) > self._free_count():
            self.branch((np.arange(len(self.lengths)) < len(self.lengths) - 1).astype(np.int64))
        if len(rows := self._needing_a_block()):
            columns, begun = self.lengths[rows] // BLOCK, self.lengths[rows] % BLOCK > 0
            shared, own = self.table[rows, columns][begun], self._free(len(rows))
            self._copy(shared, own[begun])
            np.subtract.at(self.users, shared, 1)
            self.table[rows, columns], self.users[own] = own, 1
        return len(self.lengths)

    def step(self, ids: np.ndarray, positions: np.ndarray) -> Tensor:
        places = self._newest_blocks().astype(np.int64) * BLOCK + self.lengths % BLOCK
        columns = to_device(np.stack([ids, positions, self.lengths, places]), self.device)
        table = to_device(self.table[:, : self.lengths.max() // BLOCK + 1].copy(), self.device)
        states = self.forward(columns[:2], Pages(self.kv, self.addresses, table, columns[2]))
        self.states.flatten(0, 1).index_copy_(0, columns[3], states)
        self.lengths = self.lengths + 1
        return states

    def newest_states(self, row: int, count: int) -> Tensor:
        end = int(self.lengths[row])
        blocks, offsets = to_device(_places(self.table[row], end - count, end), self.device)
        return self.states[blocks, offsets]

    def hold(self, row: int) -> int:
        hold, length = next(self._numbers), int(self.lengths[row])
        blocks = self.table[row, : math.ceil(length / BLOCK)].copy()
        self.held[hold] = blocks, length
        self.users[blocks] += 1
        return hold

    def recall(self, holds: Sequence[int]) -> Callable[[int], Tensor]:
        places = [_places(table, 0, length) for table, length in map(self.held.__getitem__, holds)]
        blocks, offsets = to_device(np.concatenate(places, axis=1), self.device)
        return lambda layer: self.kv[layer][blocks, :, :, offsets]

    def resume(self, holds: Sequence[int], counts: Sequence[int], kv: Tensor) -> None:
        tables, lengths, places, copies = [], [], [], []
        for (table, length), added in zip(map(self.held.__getitem__, holds), counts, strict=True):
            whole = length // BLOCK
            own = self._free(math.ceil((length + added) / BLOCK) - whole)
            if length % BLOCK:
                copies.append((table[whole], own[0]))
            tables.append(np.concatenate([table[:whole], own]))
            self.users[tables[-1]] += 1
            lengths.append(length + added)
            places.append(_places(tables[-1], length, length + added))
        self._copy(*np.array(copies, dtype=np.int64).reshape(-1, 2).T)
        blocks, offsets = to_device(np.concatenate(places, axis=1), self.device)
        for stored, new in zip(self.kv, kv, strict=True):
            stored[blocks, :, :, offsets] = new.transpose(0, 1)
        self._append(np.concatenate(tables), np.array(lengths))

    def forget(self, hold: int) -> None:
        self.users[self.held.pop(hold)[0]] -= 1

    def release(self) -> None:
        # Left with torch's allocator, the memory would be carved up for training, and one lasting tensor in it would
        # keep all the rest from the next cache.
        del self.kv, self.states
        torch.cuda.empty_cache()

    def _append(self, blocks: np.ndarray, lengths: np.ndarray) -> None:
        """New last rows. `blocks` has their tables, end to end."""
        self._widen(lengths.max())
        table = np.zeros((len(lengths), self.table.shape[1]), dtype=np.int32)
        table[self._in_use(lengths)] = blocks
        self.table, self.lengths = np.concatenate([self.table, table]), np.concatenate([self.lengths, lengths])

    def _newest_blocks(self) -> np.ndarray:
        return self.table[np.arange(len(self.lengths)), self.lengths // BLOCK]

    def _needing_a_block(self) -> np.ndarray:
        """The rows whose last block is full or shared."""
        return np.flatnonzero((self.lengths % BLOCK == 0) | (self.users[self._newest_blocks()] > 1))

    def _in_use(self, lengths: np.ndarray) -> np.ndarray:
        return np.arange(self.table.shape[1]) * BLOCK < lengths[:, None]

    def _free_count(self) -> int:
        return len(self.users) - int(np.count_nonzero(self.users))

    def _free(self, count: int) -> np.ndarray:
        blocks = np.flatnonzero(self.users == 0)[:count]
        assert len(blocks) == count, "rows were added that do not fit"
        return blocks

    def _widen(self, tokens: int) -> None:
        if (missing := math.ceil(tokens / BLOCK) - self.table.shape[1]) > 0:
            self.table = np.pad(self.table, ((0, 0), (0, missing)))

    def _copy(self, sources: np.ndarray, targets: np.ndarray) -> None:
        for first in range(0, len(sources), _COPIED_AT_ONCE):
            source, target = to_device(np.stack([sources, targets])[:, first : first + _COPIED_AT_ONCE], self.device)
            self.kv[:, target] = self.kv[:, source]
            self.states[target] = self.states[source]


def _places(table: np.ndarray, start: int, end: int) -> np.ndarray:
    """[2, tokens] the block of each of these tokens of a row, and its place in the block."""
    tokens = np.arange(start, end)
    return np.stack([table[tokens // BLOCK], tokens % BLOCK])


def _allocate(like: Tensor, *sizes: int) -> Tensor:
    """In whole 2 MiB, as torch asks the driver for it, so that no other tensor settles in a remainder and pins it."""
    count, unit = math.prod(sizes), (2 << 20) // like.itemsize
    return like.new_empty(count + -count % unit)[:count].view(sizes)
