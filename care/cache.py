"""The decoding cache: a prompt's keys and values are held once for its group, and each row holds only its own."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from .model.attention import Attention
from .model.decoder import Shape

_BLOCK = 32  # tokens; the cache grows by this much, because reserving the cap for every row wastes most of the memory
_ROWS = 8  # and by this many sequences


class Shelf:
    """Keys and values of sequences of different lengths, kept dense so that one batched product reads them all."""

    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.kv = torch.zeros(shape.layers, 2, 0, shape.kv_heads, 0, shape.head_dim, device=device)
        self.lengths: list[int] = []  # of the sequences in use, which are the first on axis 2; tokens are on axis 4

    def reserve(self, count: int, length: int) -> None:
        layers, _, held, heads, room, dim = self.kv.shape
        if count > held or length > room:
            count = count if count <= held else -(-count // _ROWS) * _ROWS
            # Zeros and not empty: padding is read, with weight 0, and 0 · NaN is NaN.
            grown = self.kv.new_zeros(layers, 2, max(count, held), heads, max(-(-length // _BLOCK) * _BLOCK, room), dim)
            grown[:, :, :held, :, :room] = self.kv
            self.kv = grown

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
        self.lengths = [self.lengths[origin] for origin in origins]
        return origins

    def view(self) -> tuple[Tensor, Tensor]:
        """What is in use, [layers, 2, sequences, kv_heads, longest, dim], and [sequences, longest] -inf on padding."""
        lengths = torch.tensor(self.lengths, device=self.kv.device)
        padding = torch.arange(max(self.lengths), device=self.kv.device) >= lengths[:, None]
        return self.kv[:, :, : len(self.lengths), :, : max(self.lengths)], torch.where(padding, -torch.inf, 0.0)


class Cache:
    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.prompts, self.replies = Shelf(shape, device), Shelf(shape, device)
        self.prompt_of: list[int] = []  # per row

    def add(self, prompts: Sequence[Tensor]) -> None:
        """Each prompt is [layers, 2, kv_heads, tokens, dim], and gets one new row at the end."""
        self.prompts.reserve(len(self.prompts.lengths) + len(prompts), max(kv.shape[3] for kv in prompts))
        for kv in prompts:
            place, length = len(self.prompts.lengths), kv.shape[3]
            self.prompts.kv[:, :, place, :, :length] = kv
            self.prompts.lengths.append(length)
            self.replies.lengths.append(0)
            self.prompt_of.append(place)
        self.replies.reserve(len(self.prompt_of), 1)

    def branch(self, counts: Sequence[int]) -> list[int]:
        """Make each row into that many: 0 drops it, and its prompt if it was the last. Returns each row's origin."""
        origins = self.replies.branch(counts)
        needed = {self.prompt_of[row] for row in origins}
        kept = self.prompts.branch([place in needed for place in range(len(self.prompts.lengths))])
        moved_to = {origin: place for place, origin in enumerate(kept)}
        self.prompt_of = [moved_to[self.prompt_of[row]] for row in origins]
        return origins

    def step(self) -> Attention:
        """The attention for one more token in every row. It stores that token's keys and values."""
        self.replies.lengths = [length + 1 for length in self.replies.lengths]
        self.replies.reserve(len(self.prompt_of), max(self.replies.lengths))
        return _StepAttention(self)


class _StepAttention:
    """A group's queries are seated side by side, so that its prompt is read once. One softmax spans both parts."""

    def __init__(self, cache: Cache) -> None:
        self.prompts, prompt_mask = cache.prompts.view()
        self.replies, reply_mask = cache.replies.view()
        seated: Counter[int] = Counter()
        seats = []
        for prompt in cache.prompt_of:
            seats.append(seated[prompt])
            seated[prompt] += 1
        self.group_size = max(seated.values())
        columns = [range(len(seats)), cache.prompt_of, seats, [length - 1 for length in cache.replies.lengths]]
        self.row, prompt_of, seat, self.newest = torch.tensor(columns, device=self.prompts.device)
        self.mask = torch.cat([prompt_mask[prompt_of], reply_mask], dim=1)[:, None, None]

        # Both ways between [rows · kv_heads] and [prompts · kv_heads · seats]. An empty seat reads row 0, unheard.
        kv_heads = self.prompts.shape[3]
        head = torch.arange(kv_heads, device=seat.device)
        self.seat_of = ((prompt_of[:, None] * kv_heads + head) * self.group_size + seat[:, None]).flatten()
        self.sitter = seat.new_zeros(len(seated) * kv_heads * self.group_size)
        self.sitter[self.seat_of] = torch.arange(len(self.seat_of), device=seat.device)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        prompt_k, prompt_v = self.prompts[layer]  # [prompts, kv_heads, tokens, dim]
        reply_k, reply_v = self.replies[layer]  # [rows, kv_heads, tokens, dim]
        reply_k[self.row, :, self.newest] = k
        reply_v[self.row, :, self.newest] = v
        rows, kv_heads, dim = k.shape
        q = (q * dim**-0.5).view(rows, kv_heads, -1, dim)
        scores = torch.cat([self._by_group(q, prompt_k.mT), q @ reply_k.mT], dim=-1).add_(self.mask)
        on_prompt, on_reply = scores.softmax(-1).split_with_sizes([prompt_k.shape[2], reply_k.shape[2]], dim=-1)
        return (on_reply @ reply_v).add_(self._by_group(on_prompt, prompt_v)).view(rows, -1, dim)

    def _by_group(self, x: Tensor, shared: Tensor) -> Tensor:
        """x[row] @ shared[its prompt]: [rows, kv_heads, n, a] @ [prompts, kv_heads, a, b]"""
        rows, kv_heads, n, a = x.shape
        seated = x.flatten(0, 1).index_select(0, self.sitter).view(-1, self.group_size * n, a)
        products = torch.bmm(seated, shared.flatten(0, 1)).view(len(self.sitter), n, -1)
        return products.index_select(0, self.seat_of).view(rows, kv_heads, n, -1)
