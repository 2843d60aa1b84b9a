"""Objectives, as pure functions of one rollout's chosen tokens. The learner weights, sums and normalises them."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

_MAX_LOG_RATIO = 20.0  # bounded before `exp`: an overflow that is later clipped away still makes the gradient NaN


class Term(Protocol):
    """One term of the loss. Samples whose terms have the same name share a denominator."""

    @property
    def name(self) -> str: ...

    @property
    def kl(self) -> float:
        """The weight of the KL to the reference."""

    def __call__(self, logprobs: Tensor, old_logprobs: Tensor, advantage: float) -> Tensor:
        """[tokens] losses. An advantage of 0 must give no gradient: such samples are not run."""


@dataclass(frozen=True)
class TokenClip:
    """−min(ρA, clip(ρ, 1 − low, 1 + high)·A)"""

    low: float = 0.2
    high: float = 0.2
    kl: float = 0.0
    name: str = "policy"

    def __call__(self, logprobs: Tensor, old_logprobs: Tensor, advantage: float) -> Tensor:
        ratio = _bounded(logprobs - old_logprobs).exp()
        return -torch.minimum(ratio * advantage, ratio.clamp(1 - self.low, 1 + self.high) * advantage)


@dataclass(frozen=True)
class Likelihood:
    """−A·log π, which with A = 1 is supervised learning."""

    kl: float = 0.0
    name: str = "likelihood"

    def __call__(self, logprobs: Tensor, old_logprobs: Tensor, advantage: float) -> Tensor:
        return -advantage * logprobs


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """exp(d) − d − 1 with d = log π_ref − log π: never negative, and on the policy's samples its mean is the KL."""
    d = _bounded(reference_logprobs - logprobs)
    return d.expm1() - d


def _bounded(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
