"""What the sampler asks of a decoding cache, and the portable one; `cuda/paged.py` has the other.

Here a prompt's keys and values are held once for its group, and each row holds only its own.
"""

import itertools
import math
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

# Reserving the cap for every row would waste most of the memory, so a shelf grows. That copies it whole.
_BLOCK, _GROWTH = 32, 1.25  # in length, by whole blocks of tokens and by at least this factor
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


def _round_up(size: float, unit: int) -> int:
    return math.ceil(size / unit) * unit


class Shelf:
    """Keys and values of sequences of different lengths, kept dense so that one batched product reads them all."""

    def __init__(self, shape: Shape, like: Tensor, state_width: int) -> None:
        self.kv = like.new_zeros(shape.layers, 2, 0, shape.kv_heads, 0, shape.head_dim)
        self.states = like.new_zeros(0, 0, state_width)  # [sequences, tokens, width]
        self.lengths: list[int] = []  # of the sequences in use, which are the first on axis 2; tokens are on axis 4

    def reserve(self, count: int, length: int) -> None:
        """Room for the first `count` sequences. Places beyond them may be given up."""
        layers, _, held, heads, room, dim = self.kv.shape
        if count > held or length > room:
            places = 1 if count == 1 else _round_up(count, _ROWS)
            tokens = _round_up(max(length, room * _GROWTH), _BLOCK) if length > room else room
            # Zeros and not empty: padding is read, with weight 0, and 0 · NaN is NaN.
            kv = self.kv.new_zeros(layers, 2, places, heads, tokens, dim)
            states, kept = self.states.new_empty(places, tokens, self.states.shape[2]), min(count, held)
            kv[:, :, :kept, :, :room], states[:kept, :room] = self.kv[:, :, :kept], self.states[:kept]
            self.kv, self.states = kv, states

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
        with torch.inference_mode():  # a step is some 1,500 small operations, and each is cheaper so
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
        self.replies.reserve(len(self.prompt_of) + len(holds), max(lengths) + _BLOCK)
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
    """A group's queries are seated side by side, so that its prompt is read once. One softmax spans both parts.

    Each row's kv head is a lane of its own. What is the same for all layers is worked out once, here.
    """

    def __init__(self, cache: DenseCache) -> None:
        (prompts, prompt_mask), (replies, reply_mask) = cache.prompts.view(), cache.replies.view()
        self.prompts, self.replies = prompts.flatten(2, 3).unbind(), replies.flatten(2, 3).unbind()
        seated: Counter[int] = Counter()
        seats = []
        for prompt in cache.prompt_of:
            seats.append(seated[prompt])
            seated[prompt] += 1
        self.group_size = max(seated.values())
        columns = [range(len(seats)), cache.prompt_of, seats, [length - 1 for length in cache.replies.lengths]]
        self.row, prompt_of, seat, self.newest = to_device(np.array(columns), prompts.device)
        layers, _, places, kv_heads, room, dim = cache.replies.kv.shape
        head = torch.arange(kv_heads, device=seat.device)
        self.mask = torch.cat([prompt_mask[prompt_of], reply_mask], dim=1).repeat_interleave(kv_heads, dim=0)[:, None]

        self.stores = cache.replies.kv.view(layers, -1, dim).unbind()
        keys_at = ((self.row[:, None] * kv_heads + head) * room + self.newest[:, None]).flatten()
        self.new_at = torch.cat([keys_at, keys_at + places * kv_heads * room])  # and then the values

        # Both ways between lanes and [prompts · kv_heads · seats]. An empty seat reads lane 0, unheard.
        self.seat_of = ((prompt_of[:, None] * kv_heads + head) * self.group_size + seat[:, None]).flatten()
        self.sitter = seat.new_zeros(len(cache.prompts.lengths) * kv_heads * self.group_size)
        self.sitter[self.seat_of] = torch.arange(len(self.seat_of), device=seat.device)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        rows, kv_heads, dim = k.shape
        self.stores[layer].index_copy_(0, self.new_at, torch.cat([k, v]).view(-1, dim))
        # In fp32 whatever is stored: Qwen's scores run into the hundreds, where bf16 steps by whole numbers.
        prompt_k, prompt_v = self.prompts[layer].float().unbind()  # [prompts · kv_heads, tokens, dim]
        reply_k, reply_v = self.replies[layer].float().unbind()  # [lanes, tokens, dim]
        q = q.float().reshape(rows * kv_heads, -1, dim)
        scores = torch.cat([self._by_group(q, prompt_k.mT), q.bmm(reply_k.mT)], dim=-1)
        weights = self.mask.add(scores, alpha=dim**-0.5).softmax(-1)
        on_prompt, on_reply = weights.split_with_sizes([prompt_k.shape[1], reply_k.shape[1]], dim=-1)
        return self._by_group(on_prompt, prompt_v).baddbmm_(on_reply, reply_v).view(rows, -1, dim).to(v.dtype)

    def _by_group(self, x: Tensor, shared: Tensor) -> Tensor:
        """x[lane] @ shared[its prompt's]: [lanes, n, a] @ [prompts · kv_heads, a, b]"""
        _, n, a = x.shape
        seated = x.index_select(0, self.sitter).view(-1, self.group_size * n, a)
        return seated.bmm(shared).view(len(self.sitter), n, -1).index_select(0, self.seat_of)
