"""The output layer. Sampler, learner and reference all get their distribution here, so it cannot differ."""

from collections.abc import Iterator, Sequence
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
        return _logits(states, self.weight, self.banned, temperature).log_softmax(-1)

    def logprobs(self, states: Tensor, targets: Tensor, temperatures: Tensor, chunk: int) -> Tensor:
        """[rows] log-probabilities of the targets. At most `chunk` rows of logits exist, forward or backward."""
        return _ChunkedLogprobs.apply(states, self.weight, self.banned, targets[:, None], temperatures[:, None], chunk)


def _logits(states: Tensor, weight: Tensor, banned: Tensor, temperature: Tensor | float) -> Tensor:
    """In fp32: between 16 and 32, bf16 has steps of 0.125, which would move a probability by up to 6%."""
    if weight.dtype == torch.float32:
        logits = product(states / temperature, weight)
    elif weight.is_cuda:
        logits = torch.mm(states, weight.T, out_dtype=torch.float32).div_(temperature)
    else:
        logits = product(states.float() / temperature, weight.float())
    return logits.index_fill_(1, banned, -torch.inf)


class _ChunkedLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, banned: Tensor, targets: Tensor, temperatures: Tensor, chunk: int
    ) -> Tensor:
        ctx.save_for_backward(states, weight, banned, targets, temperatures)
        ctx.chunk = chunk
        return torch.cat(
            [
                _logits(rows, weight, banned, temperature).log_softmax(-1).gather(1, ids)[:, 0]
                for rows, ids, temperature in _chunks(chunk, states, targets, temperatures)
            ]
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, banned, targets, temperatures = ctx.saved_tensors
        grad_states, grad_weight, scales = [], None, grad[:, None] / temperatures
        for rows, ids, temperature, scale in _chunks(ctx.chunk, states, targets, temperatures, scales):
            # d log p[id] / d logits = (one_hot(id) − p) / temperature
            grad_logits = _logits(rows, weight, banned, temperature).softmax(-1)
            grad_logits = grad_logits.mul_(-scale).scatter_add_(1, ids, scale).to(weight.dtype)
            grad_states.append(product(grad_logits, weight.T))
            if grad_weight is not None:
                grad_weight += product(grad_logits.T, rows.T)
            elif ctx.needs_input_grad[1]:
                grad_weight = product(grad_logits.T, rows.T)
            del grad_logits  # before the next is made: this is where a step's memory peaks
        return torch.cat(grad_states), grad_weight, None, None, None, None


def _chunks(rows: int, *columns: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(column.split(rows) for column in columns), strict=True)
