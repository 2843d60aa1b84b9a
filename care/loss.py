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
    """−min(ρA, clip(ρ, 1 − low, 1 + high)·A). With `dual` (arXiv 1912.09729), a negative's ρ stops there too."""

    low: float = 0.2
    high: float = 0.2
    kl: float = 0.0
    dual: float | None = None
    name: str = "policy"

    def __call__(self, logprobs: Tensor, old_logprobs: Tensor, advantage: float) -> Tensor:
        ratio = self.ratio(logprobs - old_logprobs)
        return -advantage * (ratio.clamp(max=1 + self.high) if advantage > 0 else ratio.clamp(1 - self.low, self.dual))

    def ratio(self, log_ratio: Tensor) -> Tensor:
        return _bounded(log_ratio).exp()


class SequenceClip(TokenClip):
    """GSPO: every token has its rollout's ratio, exp(mean log ρ), so a rollout is clipped whole or not at all.

    Each token keeps its own gradient, as in the paper's GSPO-token. Under equal weights that changes nothing; under
    others, a gradient through the mean would spread the credit evenly again.
    """

    def ratio(self, log_ratio: Tensor) -> Tensor:
        fixed = log_ratio.detach()
        return (_bounded(fixed.mean()) + (log_ratio - fixed)).exp()


@dataclass(frozen=True)
class Cispo:
    """−stopgrad(min(ρ, cap))·A·log π (arXiv 2506.13585): the weight is clipped, and no token loses its gradient."""

    cap: float = 5.0
    kl: float = 0.0
    name: str = "policy"

    def __call__(self, logprobs: Tensor, old_logprobs: Tensor, advantage: float) -> Tensor:
        return -truncated_ratio(logprobs.detach(), old_logprobs, self.cap) * advantage * logprobs


@dataclass(frozen=True)
class Sapo:
    """−A·(4/τ)·sigmoid(τ(ρ − 1)) (arXiv 2511.20347): a soft clip, whose slope at ρ = 1 is the plain one."""

    tau_positive: float = 1.0
    tau_negative: float = 1.05
    kl: float = 0.0
    name: str = "policy"

    def __call__(self, logprobs: Tensor, old_logprobs: Tensor, advantage: float) -> Tensor:
        tau = self.tau_positive if advantage > 0 else self.tau_negative
        return -advantage * 4 / tau * torch.sigmoid(tau * _bounded(logprobs - old_logprobs).expm1())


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


def truncated_ratio(logprobs: Tensor, other_logprobs: Tensor, cap: float) -> Tensor:
    return _bounded(logprobs - other_logprobs).exp().clamp(max=cap)


def _bounded(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
