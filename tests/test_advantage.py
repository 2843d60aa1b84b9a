"""CARE's and GRPO's arithmetic: values worked out on paper, then properties on random groups."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from care import advantage
from care.advantage import region_weights, subgroup_advantages, z_scores


def at_angles(*degrees):
    """Distances between vectors in a plane. Their lengths differ, and must not matter."""
    radians, lengths = np.radians(degrees), np.arange(1, len(degrees) + 1)
    return advantage.cosine_distances(np.stack([np.cos(radians), np.sin(radians)], axis=1) * lengths[:, None])


@pytest.mark.parametrize(
    ("rewards", "scales", "expected"),
    [
        ([1, 0, 0, 0, 0], None, [2, -0.25, -0.25, -0.25, -0.25]),
        ([1, 0, 0], None, [2, -0.5, -0.5]),
        ([1, 0], None, [2, -1]),
        ([1, 0.1, 0.1, 0, 0], None, [1.9863, -0.1829, -0.1829, -0.3136, -0.3136]),
        ([1, 1, 0, 0, 0], None, [1.2247, 1.2247, -0.4082, -0.4082, -0.4082]),
        ([1, 0, 0, 0, 0], [0.5, 0.25, 0.5, 0.5, 0.5], [2, -0.125, -0.25, -0.25, -0.25]),
        ([1, 0.9], None, [0, 0]),
    ],
)
def test_worked_subgroups(rewards, scales, expected):
    positive = [reward > 0.5 for reward in rewards]
    assert subgroup_advantages(rewards, positive, scales or [0.5] * len(rewards), k=4) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("gamma", [0.05, 0.1, 10])
@pytest.mark.parametrize("strength", [0, 0.1, 1])
def test_worked_rescue(gamma, strength):
    assert sum(advantage.rescue_rewards(4, gamma)) == pytest.approx(0)
    expected = strength * np.array([2, -0.25, -0.25, -0.25, -0.25])
    assert advantage.rescue_advantages(4, 4, gamma, 0.5, strength) == pytest.approx(expected, abs=1e-4)


def test_worked_grpo():
    assert z_scores([1, 0, 0, 0], ddof=1) == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-5)
    assert z_scores([1, 0], ddof=1) == pytest.approx([0.5 / (math.sqrt(0.5) + 1e-6), -0.5 / (math.sqrt(0.5) + 1e-6)])


@pytest.mark.parametrize("reward", [0, 0.1, 0.35, 1])
@pytest.mark.parametrize("size", [1, 3, 7, 8])
def test_equal_rewards_give_exactly_zero(reward, size):
    assert z_scores([reward] * size, ddof=1).tolist() == z_scores([reward] * size).tolist() == [0] * size


@pytest.mark.parametrize("k_prime", range(2, 8))
def test_the_square_root_signature(k_prime):
    raw = z_scores([1] + [0] * k_prime)
    assert (raw[0], raw[1]) == pytest.approx((math.sqrt(k_prime), -1 / math.sqrt(k_prime)), abs=1e-4)


@given(st.lists(st.floats(0, 0.3), min_size=1, max_size=7))
def test_the_signature_shrinks_by_zeta_when_negatives_differ(negatives):
    k_prime, gap = len(negatives), 1 - np.mean(negatives)
    zeta = gap / math.sqrt(gap**2 + (k_prime + 1) * np.var(negatives))
    raw = z_scores([1, *negatives])
    assert (raw[0], raw[1:].mean()) == pytest.approx((zeta * math.sqrt(k_prime), -zeta / math.sqrt(k_prime)), abs=1e-4)


def test_anchor():
    everyone = [True] * 4
    assert advantage.anchor([False, True, True, True], everyone, [1, 9, 5, 7], [1, 1, 9, 1]) == 2
    assert advantage.anchor(everyone, everyone, [5, 5, 5, 6], [3, 2, 4, 1]) == 1
    assert advantage.anchor(everyone, [False, True, True, True], [0, 9, 8, 9], [1] * 4) == 2
    assert advantage.anchor([True, False], [False, True], [0, 3], [1, 1]) == 0
    assert advantage.anchor([False] * 4, everyone, [1] * 4, [1] * 4) is None


def test_the_surest_anchor_is_right_and_well_formed_and_gains_nothing_by_being_short():
    logprobs = [np.array(each) for each in ([-0.01], [-0.5], [-0.2] * 9, [-0.1, -0.9], [-0.05])]
    assert advantage.surest_anchor([False, True, True, True, True], [True] * 4 + [False], logprobs) == 2
    assert advantage.surest_anchor([False, True, True, True, True], [True] * 5, logprobs) == 4
    assert advantage.surest_anchor([False] * 5, [True] * 5, logprobs) is None


def test_hard_negatives_are_near_the_anchor_and_far_from_each_other():
    distances = at_angles(0, 170, 12, 10, 80, 50, 14, 30)
    failures = list(range(1, 8))
    assert advantage.hard_negatives(distances, 0, failures, k=4, m=6) == [3, 4, 5, 7]  # 10°, 80°, 50°, 30°; never 170°
    assert advantage.hard_negatives(distances, 0, failures, k=2, m=3) == [3, 6]
    assert advantage.hard_negatives(distances, 0, [1, 4], k=4, m=6) == [4, 1]
    assert advantage.hard_negatives(distances, 0, [], k=4, m=6) == []


def test_rescue_choice():
    assert advantage.pseudo_anchor([-0.1, -5.0, -3.0], [False, True, True]) == 2
    assert advantage.pseudo_anchor([-0.1, -5.0, -3.0], [False] * 3) == 0
    assert advantage.rescue_negatives(at_angles(20, 0, 100, 90, 55, 5), 1, k=3) == [2, 5, 4]


def regions(think, answer):
    return np.array([False] * think + [True] * answer)


@pytest.mark.parametrize(
    ("think", "floor", "share"), [(200, 0, 0.5), (10, 0, 0.05 / 1.05), (10, 0.5, 0.5), (600, 0.5, 0.75), (10, 0.8, 0.8)]
)
def test_the_reasonings_share_of_a_positives_credit(think, floor, share):
    assert region_weights(regions(think, 1), True, 0.005, floor)[:think].sum() == pytest.approx(share, abs=1e-5)


def test_a_failures_reasoning_is_not_blamed_unless_there_is_no_answer():
    assert region_weights(regions(3, 2), False, 0.005, 0.5) == pytest.approx([0, 0, 0, 0.5, 0.5], abs=1e-5)
    for right in (True, False):
        assert region_weights(regions(4, 0), right, 0.005, 0.5) == pytest.approx([0.25] * 4, abs=1e-5)


@given(st.lists(st.booleans(), min_size=1, max_size=50), st.booleans(), st.floats(0, 0.95))
def test_region_weights_sum_to_one_and_meet_the_floor(in_answer, right, floor):
    in_answer = np.array(in_answer)
    weights = region_weights(in_answer, right, 0.005, floor)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1, abs=1e-5)
    if right and not in_answer.all():
        assert weights[~in_answer].sum() >= floor - 1e-5


@given(st.integers(0, 10**6), st.integers(2, 16), st.integers(1, 7), st.floats(0.1, 1))
def test_random_groups(seed, size, k, s):
    rng = np.random.default_rng(seed)
    correct, well_formed = rng.random(size) < 0.4, rng.random(size) < 0.8
    correct[:2] = True, False
    rewards, think, embeddings = 0.9 * correct + 0.1 * well_formed, rng.permutation(size), rng.normal(size=(size, 6))

    def credit(order):
        """By each rollout's index before it was put in this order."""
        distances = advantage.cosine_distances(embeddings[order])
        anchor = advantage.anchor(correct[order], well_formed[order], think[order], [1] * size)
        negatives = advantage.hard_negatives(distances, anchor, np.flatnonzero(~correct[order]).tolist(), k, k + 2)
        members = order[[anchor, *negatives]]
        return members, subgroup_advantages(rewards[members], correct[members], [s] * len(members), k)

    members, values = credit(np.arange(size))
    assert len(set(members)) == len(members) == 1 + min(k, (~correct).sum())
    assert correct[members].tolist() == [True] + [False] * (len(members) - 1)
    assert 0 < values[0] <= math.sqrt(k) and (values[1:] < 0).all()
    assert values[1:].sum() == pytest.approx(-s * values[0])
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    by_nearness = [i for i in np.argsort(-unit @ unit[members[0]]) if not correct[i]]
    assert members[1] == by_nearness[0] and set(members[1:]) <= set(by_nearness[: k + 2])

    shuffled_members, shuffled_values = credit(rng.permutation(size))
    assert shuffled_members.tolist() == members.tolist() and shuffled_values == pytest.approx(values)
    moved = subgroup_advantages(3 * rewards[members] + 5, correct[members], [s] * len(members), k)
    assert moved == pytest.approx(values, abs=1e-4)
