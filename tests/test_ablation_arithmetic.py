"""The paper's ablation arithmetic, by our own functions. `make test` prints it beside the paper's values."""

import math

import numpy as np
import pytest

from care import advantage
from care.statistics import share_of_gain


@pytest.fixture
def agree(record_property):
    def check(what, ours, paper, digits=4):
        record_property("arithmetic", (what, f"{ours:.{digits}f}", f"{paper:.{digits}f}"))
        assert ours == pytest.approx(paper, abs=0.6 * 10**-digits)

    return check


def subgroup(k_prime, s=0.5, k=4):
    return advantage.subgroup_advantages([1] + [0] * k_prime, [True] + [False] * k_prime, [s] * (k_prime + 1), k)


@pytest.mark.parametrize("k_prime", range(2, 8))
def test_the_square_root_signature(agree, k_prime):
    anchor, negative, *_ = advantage.z_scores([1] + [0] * k_prime)
    agree(f"K′ = {k_prime}: the anchor's z-score is √K′", anchor, math.sqrt(k_prime))
    agree(f"K′ = {k_prime}: a negative's is −1/√K′", negative, -1 / math.sqrt(k_prime))


def test_unequal_negatives_shrink_it_by_zeta(agree):
    negatives = [0.1, 0.1, 0, 0]
    agree("rewards 1; .1, .1, 0, 0: the anchor's z-score", advantage.z_scores([1, *negatives])[0], 1.9863)
    agree("the same, as ζ·√K′", 2 * advantage.signature(1, negatives), 1.9863)


@pytest.mark.parametrize("k_prime", [1, 2, 3, 4])
def test_the_rescale(agree, k_prime):
    agree(f"K′ = {k_prime}: rescaled, the anchor has √K", subgroup(k_prime)[0], 2)


@pytest.mark.parametrize("s", [0.25, 0.5, 0.75])
def test_a_smaller_s_lowers_the_variance_ratio(agree, s):
    def ratio(s):
        """Over subgroups of every size, before the rescale, which would leave the anchors no variance."""
        subgroups = [subgroup(k_prime, s, k=None) for k_prime in range(1, 8)]
        return np.var(np.concatenate([each[1:] for each in subgroups])) / np.var([each[0] for each in subgroups])

    agree(f"s = {s}: Var(A⁻)/Var(A⁺), against s = 1, is s²", ratio(s) / ratio(1), s**2)


def test_the_rescue_is_zero_sum_and_as_strong_as_an_anchor(agree):
    agree("the rescue's rewards sum to zero", abs(sum(advantage.rescue_rewards(4, 0.1))), 0)
    pseudo_anchor, negative, *_ = advantage.rescue_advantages(4, 4, gamma=0.1, scale=0.5, strength=1)
    agree("the pseudo-anchor's advantage", pseudo_anchor, 2, digits=3)
    agree("a negative's beside it", negative, -0.25, digits=3)


@pytest.mark.parametrize(("think", "right", "share"), [(200, True, 0.5), (10, True, 0.05), (200, False, 0)])
def test_the_split_of_credit_between_regions(agree, think, right, share):
    weights = advantage.region_weights(np.arange(think + 1) == think, right, tau=0.005, floor=0)
    agree(f"credit on {think} think tokens of a {'right' if right else 'wrong'} rollout", weights[:-1].sum(), share, 2)


@pytest.mark.parametrize(
    ("size", "means", "share"), [("7B", (45.95, 49.85, 50.57), 84.4), ("3B", (38.83, 40.15, 40.95), 62.3)]
)
def test_the_anchors_share_of_the_published_gain(agree, size, means, share):
    agree(f"{size}: the anchor's share of the gain over GRPO, %", 100 * share_of_gain(*means), share, digits=1)
