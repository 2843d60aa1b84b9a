"""The output layer. Sampler, learner and reference all get their distribution here, so it cannot differ."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .linear import Linear, product


class Head(Linear):
    banned: Tensor

    def __init__(self, width: int, vocab: int, banned: Sequence[int]) -> None:
        """`banned` ids have probability zero: picture placeholders, and spare rows that no token spells."""
        super().__init__(width, vocab, bias=False)
        self.register_buffer("banned", torch.tensor(banned, dtype=torch.long), persistent=False)

    def distribution(self, states: Tensor, temperature: float) -> Tensor:
        """[rows, vocab] log-probabilities, without gradient."""
        return _logits(states / temperature, self.weight, self.banned).log_softmax(-1)

    def logprobs(self, states: Tensor, targets: Tensor, temperatures: Tensor, chunk: int) -> Tensor:
        """[rows] log-probabilities of the targets. At most `chunk` rows of logits exist, forward or backward."""
        return _ChunkedLogprobs.apply(states / temperatures[:, None], self.weight, self.banned, targets, chunk)


def _logits(states: Tensor, weight: Tensor, banned: Tensor) -> Tensor:
    return product(states, weight).float().index_fill_(1, banned, -torch.inf)


class _ChunkedLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, banned: Tensor, targets: Tensor, chunk: int) -> Tensor:
        ctx.save_for_backward(states, weight, banned, targets)
        ctx.chunk = chunk
        parts = zip(states.split(chunk), targets[:, None].split(chunk), strict=True)
        return torch.cat([_logits(rows, weight, banned).log_softmax(-1).gather(1, ids)[:, 0] for rows, ids in parts])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, banned, targets = ctx.saved_tensors
        grad_states, grad_weight = [], None
        for rows, ids, scale in zip(
            *(x.split(ctx.chunk) for x in (states, targets[:, None], grad[:, None])), strict=True
        ):
            # d log p[id] / d logits = one_hot(id) − p
            grad_logits = _logits(rows, weight, banned).softmax(-1).mul_(-scale).scatter_add_(1, ids, scale)
            grad_states.append(product(grad_logits, weight.T))
            part = product(grad_logits.T, rows.T)
            grad_weight = part if grad_weight is None else grad_weight.add_(part)
        return torch.cat(grad_states), grad_weight, None, None, None
