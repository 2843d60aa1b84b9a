"""Each objective's value and slope, at points worked out on paper."""

import math

import pytest
import torch

from care.loss import Cispo, Sapo, SequenceClip, TokenClip, kl_estimate


def values_and_slopes(term, ratios, advantage):
    """The old probability is 1/e."""
    logprobs = (torch.tensor(ratios).log() - 1).requires_grad_()
    losses = term(logprobs, -torch.ones(len(ratios)), advantage)
    losses.mean().backward()
    return losses.tolist() + logprobs.grad.tolist()


@pytest.mark.parametrize(
    ("term", "ratio", "advantage", "loss", "slope"),
    [
        (TokenClip(), 1.0, 2, -2, -2),
        (TokenClip(), 1.1, 1, -1.1, -1.1),
        (TokenClip(), 1.5, 1, -1.2, 0),
        (TokenClip(), 0.5, 1, -0.5, -0.5),
        (TokenClip(), 0.5, -1, 0.8, 0),
        (TokenClip(), 1.5, -1, 1.5, 1.5),
        (TokenClip(high=0.28), 1.25, 1, -1.25, -1.25),
        (TokenClip(dual=3), 2.0, -1, 2, 2),
        (TokenClip(dual=3), 4.0, -1, 3, 0),
        (Cispo(), 2.0, 1, -2 * (math.log(2) - 1), -2),
        (Cispo(), 9.0, -1, 5 * (math.log(9) - 1), 5),
        (Sapo(), 1.0, 1, -2, -1),
        (Sapo(), 1.0, -1, 2 / 1.05, 1),
        (Sapo(), 2.0, 1, -2.92423, -1.57290),  # sigmoid(1) = 0.73106
    ],
)
def test_one_token(term, ratio, advantage, loss, slope):
    assert values_and_slopes(term, [ratio], advantage) == pytest.approx([loss, slope], abs=1e-5)


def test_a_sequence_has_the_geometric_mean_of_its_ratios_and_is_clipped_whole():
    term = SequenceClip(3e-4, 4e-4)
    assert values_and_slopes(term, [2.0, 0.5], 1) == pytest.approx([-1, -1, -0.5, -0.5])
    assert values_and_slopes(term, [1.0, 1.01], 1) == pytest.approx([-1.0004, -1.0004, 0, 0])
    assert values_and_slopes(term, [1.0, 4.0], -1) == pytest.approx([2, 2, 1, 1])


@pytest.mark.parametrize("term", [TokenClip(), SequenceClip(), Cispo(), Sapo()])
def test_on_policy_each_token_gets_the_credit_of_its_own_weight(term):
    logprobs, weights = -torch.ones(3, requires_grad=True), torch.tensor([0.0, 0.25, 0.75])
    (slopes,) = torch.autograd.grad((weights * term(logprobs, logprobs.detach(), -2)).sum(), logprobs)
    assert slopes.tolist() == pytest.approx([0, 0.5, 1.5])


def test_kl_estimate():
    estimate = kl_estimate(torch.tensor([-1.0, -2.0]), torch.tensor([-1.0, -1.0]))
    assert estimate.tolist() == pytest.approx([0, math.e - 2])


@pytest.mark.parametrize("term", [TokenClip(), SequenceClip(), Cispo(), Sapo()])
@pytest.mark.parametrize("advantage", [1.0, -1.0])
def test_extreme_ratios_have_finite_gradients(term, advantage):
    logprobs, other = torch.tensor([0.0, -500.0], requires_grad=True), torch.tensor([-900.0, 0.0])
    (term(logprobs, other, advantage) + kl_estimate(logprobs, other)).sum().backward()
    assert logprobs.grad.isfinite().all()
