"""What the sampler asks of a decoding cache, and the portable one; `cuda/paged.py` has the other.

Here a prompt's keys and values are held once for its group, and each row holds only its own.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from .model.attention import Attention
from .model.decoder import Decoder
from .model.device import to_device
from .model.shape import Shape

_BLOCK = 32  # tokens; the cache grows by this much, because reserving the cap for every row wastes most of the memory
_ROWS = 8  # and by this many sequences, once it has more than one


class Cache(Protocol):
    """Rows of a batch, each with the keys, values and last-layer states of its tokens."""

    def fits(self, tokens: int, rollouts: int, growth: int) -> bool:
        """Whether there is room for that many new tokens, and then for `growth` more in each of that many rollouts."""

    def add(self, paths: Sequence[np.ndarray], kv: Tensor, states: Tensor) -> None:
        """A new last row for each path through packed tokens: kv [layers, 2, tokens, kv_heads, dim], and states."""

    def branch(self, counts: np.ndarray) -> np.ndarray:
        """Make each row into that many; 0 drops it. Returns each new row's origin."""

    def make_room(self) -> int:
        """Drop rows from the end until each of the others can take a token. Returns how many are left."""

    def step(self, ids: np.ndarray, positions: np.ndarray) -> Tensor:
        """Run the decoder on one more token in every row. Returns their [rows, width] states."""

    def newest_states(self, row: int, count: int) -> Tensor:
        """A copy of the [count, width] states of a row's last tokens."""

    def hold(self, row: int) -> int:
        """Keep a row's keys and values, whatever becomes of the row. Returns a number for them."""

    def recall(self, holds: Sequence[int]) -> Callable[[int], Tensor]:
        """Layer -> [tokens, 2, kv_heads, dim] of these holds, end to end."""

    def resume(self, holds: Sequence[int], counts: Sequence[int], kv: Tensor) -> None:
        """A new last row for each hold: its tokens, and then so many of kv's. None of them has a state."""

    def forget(self, hold: int) -> None:
        """Let go of a hold."""

    def release(self) -> None:
        """Give the memory back."""


class Shelf:
    """Keys and values of sequences of different lengths, kept dense so that one batched product reads them all."""

    def __init__(self, shape: Shape, like: Tensor, state_width: int) -> None:
        self.kv = like.new_zeros(shape.layers, 2, 0, shape.kv_heads, 0, shape.head_dim)
        self.states = like.new_zeros(0, 0, state_width)  # [sequences, tokens, width]
        self.lengths: list[int] = []  # of the sequences in use, which are the first on axis 2; tokens are on axis 4

    def reserve(self, count: int, length: int) -> None:
        layers, _, held, heads, room, dim = self.kv.shape
        if count > held or length > room:
            count = count if count <= max(held, 1) else -(-count // _ROWS) * _ROWS
            # Zeros and not empty: padding is read, with weight 0, and 0 · NaN is NaN.
            grown = self.kv.new_zeros(layers, 2, max(count, held), heads, max(-(-length // _BLOCK) * _BLOCK, room), dim)
            grown[:, :, :held, :, :room] = self.kv
            states = self.states.new_empty(grown.shape[2], grown.shape[4], self.states.shape[2])
            states[:held, :room] = self.states
            self.kv, self.states = grown, states

    def branch(self, counts: Sequence[int]) -> list[int]:
        """Keep that many copies of each sequence, moving as few as can be. Returns each place's origin."""
        total = sum(counts)
        self.reserve(total, 0)
        stays = [count > 0 and place < total for place, count in enumerate(counts)]
        movers = (origin for origin, count in enumerate(counts) for _ in range(count - stays[origin]))
        origins = [place if place < len(counts) and stays[place] else next(movers) for place in range(total)]
        for place, origin in enumerate(origins):
            if place != origin:
                length = self.lengths[origin]
                self.kv[:, :, place, :, :length] = self.kv[:, :, origin, :, :length]
                self.states[place, :length] = self.states[origin, :length]
        self.lengths = [self.lengths[origin] for origin in origins]
        return origins

    def view(self) -> tuple[Tensor, Tensor]:
        """What is in use, [layers, 2, sequences, kv_heads, longest, dim], and [sequences, longest] -inf on padding."""
        lengths = to_device(np.array(self.lengths), self.kv.device)
        padding = torch.arange(max(self.lengths), device=self.kv.device) >= lengths[:, None]
        return self.kv[:, :, : len(self.lengths), :, : max(self.lengths)], torch.where(padding, -torch.inf, 0.0)


class DenseCache:
    """It grows as it must, so everything fits and no row is ever dropped."""

    def __init__(self, decoder: Decoder, shape: Shape) -> None:
        self.decoder, self.shape = decoder, shape
        self.prompt_of: list[int]  # per row
        self.held: dict[int, tuple[int, Tensor]]  # a prompt, and [layers, 2, kv_heads, tokens, dim] after it
        self._numbers = itertools.count()
        self.release()

    def fits(self, tokens: int, rollouts: int, growth: int) -> bool:
        return True

    def add(self, paths: Sequence[np.ndarray], kv: Tensor, states: Tensor) -> None:
        self.prompts.reserve(len(self.prompts.lengths) + len(paths), max(map(len, paths)))
        for path in paths:
            place = len(self.prompts.lengths)
            self.prompts.kv[:, :, place, :, : len(path)] = kv.index_select(2, to_device(path, kv.device)).transpose(
                2, 3
            )
            self.prompts.lengths.append(len(path))
            self.replies.lengths.append(0)
            self.prompt_of.append(place)
        self.replies.reserve(len(self.prompt_of), 1)

    def branch(self, counts: np.ndarray) -> np.ndarray:
        origins = self.replies.branch(counts.tolist())
        needed = {self.prompt_of[row] for row in origins} | {prompt for prompt, _ in self.held.values()}
        kept = self.prompts.branch([place in needed for place in range(len(self.prompts.lengths))])
        moved_to = {origin: place for place, origin in enumerate(kept)}
        self.prompt_of = [moved_to[self.prompt_of[row]] for row in origins]
        self.held = {hold: (moved_to[prompt], own) for hold, (prompt, own) in self.held.items()}
        return np.array(origins, dtype=np.int64)

    def make_room(self) -> int:
        return len(self.prompt_of)

    def step(self, ids: np.ndarray, positions: np.ndarray) -> Tensor:
        self.replies.lengths = [length + 1 for length in self.replies.lengths]
        self.replies.reserve(len(self.prompt_of), max(self.replies.lengths))
        attention = _StepAttention(self)
        states = decode(self.decoder, to_device(np.stack([ids, positions]), self.replies.kv.device), attention)
        self.replies.states[attention.row, attention.newest] = states
        return states

    def newest_states(self, row: int, count: int) -> Tensor:
        length = self.replies.lengths[row]
        return self.replies.states[row, length - count : length].clone()

    def hold(self, row: int) -> int:
        hold = next(self._numbers)
        self.held[hold] = self.prompt_of[row], self.replies.kv[:, :, row, :, : self.replies.lengths[row]].clone()
        return hold

    def recall(self, holds: Sequence[int]) -> Callable[[int], Tensor]:
        pieces = []
        for prompt, own in map(self.held.__getitem__, holds):
            pieces += [self.prompts.kv[:, :, prompt, :, : self.prompts.lengths[prompt]], own]
        return lambda layer: torch.cat([piece[layer] for piece in pieces], dim=2).permute(2, 0, 1, 3)

    def resume(self, holds: Sequence[int], counts: Sequence[int], kv: Tensor) -> None:
        held = [self.held[hold] for hold in holds]
        lengths = [own.shape[3] + added for (_, own), added in zip(held, counts, strict=True)]
        # Growing copies the whole shelf, so in a long episode it grows by more than a block.
        is_tight = max(lengths) + 2 * _BLOCK > self.replies.kv.shape[4]
        self.replies.reserve(len(self.prompt_of) + len(holds), max(lengths) * 5 // 4 + 2 * _BLOCK if is_tight else 0)
        for (prompt, own), new, length in zip(held, kv.split(list(counts), dim=2), lengths, strict=True):
            row = self.replies.kv[:, :, len(self.prompt_of)]
            row[:, :, :, : own.shape[3]], row[:, :, :, own.shape[3] : length] = own, new.transpose(2, 3)
            self.replies.lengths.append(length)
            self.prompt_of.append(prompt)

    def forget(self, hold: int) -> None:
        del self.held[hold]

    def release(self) -> None:
        like = self.decoder.embed_tokens.weight
        self.prompts, self.replies = Shelf(self.shape, like, 0), Shelf(self.shape, like, self.shape.width)
        self.prompt_of, self.held = [], {}


def decode(decoder: Decoder, tokens: Tensor, attention: Attention) -> Tensor:
    """[2, rows] ids and positions -> [rows, width] states. A reply is text, so its three rope axes agree."""
    return decoder(decoder.embed_tokens(tokens[0]), tokens[1].expand(3, -1), attention)


class _StepAttention:
    """A group's queries are seated side by side, so that its prompt is read once. One softmax spans both parts."""

    def __init__(self, cache: DenseCache) -> None:
        self.prompts, prompt_mask = cache.prompts.view()
        self.replies, reply_mask = cache.replies.view()
        seated: Counter[int] = Counter()
        seats = []
        for prompt in cache.prompt_of:
            seats.append(seated[prompt])
            seated[prompt] += 1
        self.group_size = max(seated.values())
        columns = [range(len(seats)), cache.prompt_of, seats, [length - 1 for length in cache.replies.lengths]]
        self.row, prompt_of, seat, self.newest = to_device(np.array(columns), self.prompts.device)
        self.mask = torch.cat([prompt_mask[prompt_of], reply_mask], dim=1)[:, None, None]

        # Both ways between [rows · kv_heads] and [prompts · kv_heads · seats]. An empty seat reads row 0, unheard.
        kv_heads = self.prompts.shape[3]
        head = torch.arange(kv_heads, device=seat.device)
        self.seat_of = ((prompt_of[:, None] * kv_heads + head) * self.group_size + seat[:, None]).flatten()
        self.sitter = seat.new_zeros(len(cache.prompts.lengths) * kv_heads * self.group_size)
        self.sitter[self.seat_of] = torch.arange(len(self.seat_of), device=seat.device)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.replies[layer, 0][self.row, :, self.newest] = k
        self.replies[layer, 1][self.row, :, self.newest] = v
        # In fp32 whatever is stored: Qwen's scores run into the hundreds, where bf16 steps by whole numbers.
        prompt_k, prompt_v = self.prompts[layer].float()  # [prompts, kv_heads, tokens, dim]
        reply_k, reply_v = self.replies[layer].float()  # [rows, kv_heads, tokens, dim]
        rows, kv_heads, dim = k.shape
        q = (q.float() * dim**-0.5).view(rows, kv_heads, -1, dim)
        scores = torch.cat([self._by_group(q, prompt_k.mT), q @ reply_k.mT], dim=-1).add_(self.mask)
        on_prompt, on_reply = scores.softmax(-1).split_with_sizes([prompt_k.shape[2], reply_k.shape[2]], dim=-1)
        return (on_reply @ reply_v).add_(self._by_group(on_prompt, prompt_v)).view(rows, -1, dim).to(v.dtype)

    def _by_group(self, x: Tensor, shared: Tensor) -> Tensor:
        """x[row] @ shared[its prompt]: [rows, kv_heads, n, a] @ [prompts, kv_heads, a, b]"""
        rows, kv_heads, n, a = x.shape
        seated = x.flatten(0, 1).index_select(0, self.sitter).view(-1, self.group_size * n, a)
        products = torch.bmm(seated, shared.flatten(0, 1)).view(len(self.sitter), n, -1)
        return products.index_select(0, self.seat_of).view(rows, kv_heads, n, -1)
