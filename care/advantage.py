"""CARE's credit assignment (arXiv 2512.19554), as pure functions over one group of rollouts.

Where there is a right rollout: pick the anchor (1), its hard negatives (2), repair one (3, in `methods/care.py`), and
score that subgroup (4). Where there is none: the rescue (5). Then spread each advantage over tokens by region (6).

Four things are ours, each with a switch that restores the paper: the surest anchor, well-formed rollouts first, the
rescue's strength, and a floor on the reasoning's share of a positive's credit.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

EPSILON = 1e-6


def centred(rewards: Sequence[float]) -> np.ndarray:
    """r − mean, and exactly zero if all are equal: their mean may round to another number, which ε would magnify."""
    r = np.asarray(rewards, dtype=np.float64)
    return np.zeros_like(r) if (r == r[0]).all() else r - r.mean()


def z_scores(rewards: Sequence[float], ddof: int = 0) -> np.ndarray:
    """(r − mean) / (std + ε). CARE takes the population's std; GRPO the sample's, `ddof=1`."""
    r = centred(rewards)
    return r / (r.std(ddof=ddof) + EPSILON) if r.any() else r


# 1. The anchor


def anchor(
    correct: Sequence[bool], well_formed: Sequence[bool], think_tokens: Sequence[int], answer_tokens: Sequence[int]
) -> int | None:
    """The right rollout that thinks least, then answers shortest. Form comes first, or a bare answer would win."""
    right = [i for i, is_right in enumerate(correct) if is_right]
    return min(right, key=lambda i: (not well_formed[i], think_tokens[i], answer_tokens[i]), default=None)


def surest_anchor(correct: Sequence[bool], well_formed: Sequence[bool], logprobs: Sequence[np.ndarray]) -> int | None:
    """The right rollout with the highest log-prob per token. A mean, since a sum would again favour the shortest.

    A reply that is right by luck has usually skipped a step, or made two slips that cancel. That makes it shorter than
    a sound one, and less likely.
    """
    right = [i for i, is_right in enumerate(correct) if is_right]
    return max(right, key=lambda i: (well_formed[i], logprobs[i].mean()), default=None)


# 2. Hard negatives


def cosine_distances(embeddings: np.ndarray) -> np.ndarray:
    """[n, width] -> [n, n]"""
    unit = embeddings.astype(np.float64)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-12)
    return 1 - unit @ unit.T


def farthest_first(distances: np.ndarray, candidates: Sequence[int], first: int, count: int) -> list[int]:
    """Starting from `first`, keep adding the candidate that is farthest from its nearest chosen one."""
    chosen = [first]
    while len(chosen) < min(count, len(candidates)):
        chosen.append(max((i for i in candidates if i not in chosen), key=lambda i: distances[i, chosen].min()))
    return chosen


def hard_negatives(distances: np.ndarray, anchor: int, failures: Sequence[int], k: int, m: int) -> list[int]:
    """K′ = min(K, failures) unlike each other, of the M failures nearest the anchor. The nearest is first."""
    nearest = sorted(failures, key=lambda i: distances[anchor, i])[:m]
    return farthest_first(distances, nearest, nearest[0], k) if nearest else []


def ablated_negatives(
    distances: np.ndarray, anchor: int, failures: Sequence[int], k: int, how: Literal["random", "mixed", "farthest"]
) -> list[int]:
    """The paper's other ways to choose. Rollouts are drawn independently, so the first K are a random K."""
    nearest = sorted(failures, key=lambda i: distances[anchor, i])
    from_both_ends = dict.fromkeys(i for pair in zip(nearest, nearest[::-1], strict=True) for i in pair)
    return list({"random": failures, "mixed": list(from_both_ends), "farthest": nearest[::-1]}[how][:k])


# 4. The subgroup's advantages


def subgroup_advantages(
    rewards: Sequence[float], positive: Sequence[bool], scales: Sequence[float], k: int | None
) -> np.ndarray:
    """Positives keep their z-score and a negative gets −s·|z|, with its own s; then all are scaled by √(K/K′).

    With binary rewards the anchor's z-score is √K′, so the rescale gives it √K however few failures there were.
    With no `k` there is no rescale.
    """
    if all(positive):
        return np.zeros(len(rewards))
    raw = z_scores(rewards)
    k_prime = len(rewards) - 1
    return np.where(positive, raw, -np.asarray(scales) * np.abs(raw)) * math.sqrt((k or k_prime) / k_prime)


def signature(anchor_reward: float, negative_rewards: Sequence[float]) -> float:
    """ζ, for which the anchor's z-score is ζ·√K′ and the negatives' mean z-score is −ζ/√K′: 1 if they are equal."""
    gap = anchor_reward - float(np.mean(negative_rewards))
    return gap and gap / math.sqrt(gap**2 + (len(negative_rewards) + 1) * np.var(negative_rewards))


# 5. The all-negative rescue


def pseudo_anchor(total_logprobs: Sequence[float], well_formed: Sequence[bool]) -> int:
    """The likeliest rollout. An empty reply would always win, so form comes first."""
    return max(range(len(total_logprobs)), key=lambda i: (well_formed[i], total_logprobs[i]))


def rescue_negatives(distances: np.ndarray, pseudo_anchor: int, k: int) -> list[int]:
    others = [i for i in range(len(distances)) if i != pseudo_anchor]
    return farthest_first(distances, others, max(others, key=lambda i: distances[pseudo_anchor, i]), k)


def rescue_rewards(k_prime: int, gamma: float) -> list[float]:
    """r′, the pseudo-anchor's first. They sum to zero."""
    return [gamma] + [-gamma / k_prime] * k_prime


def rescue_advantages(k_prime: int, k: int | None, gamma: float, scale: float, strength: float) -> np.ndarray:
    """Step 4 on r′. The z-score cancels γ, so only `strength` (1 in the paper) makes this gentler than an anchor."""
    positive = [True] + [False] * k_prime
    return strength * subgroup_advantages(rescue_rewards(k_prime, gamma), positive, [scale] * len(positive), k)


# 6. Region weights


def region_weights(in_answer: np.ndarray, right: bool, tau: float, floor: float) -> np.ndarray:
    """w_t / (Σw + ε) over a rollout's sampled tokens: w is 1 in the answer, and elsewhere τ⁺ if it is right, else 0.

    τ⁺ suits long rationales. On short ones it rises until the rest of the reply holds `floor` of the credit.
    """
    answer, rest = int(in_answer.sum()), int((~in_answer).sum())
    if not answer or not rest:
        w = np.ones(len(in_answer))
    else:
        tau = max(tau, floor / (1 - floor) * answer / rest)  # solves τ·rest / (τ·rest + answer) = floor
        w = np.where(in_answer, 1.0, tau if right else 0.0)
    return w / (w.sum() + EPSILON)
