"""Scores and their uncertainty. Every interval is a 95% one."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_Z = 1.959964


def score(correct: Sequence[float]) -> dict[str, Any]:
    """Accuracy with Wilson's interval, which unlike the normal one holds near 0 and 1.

    A score between 0 and 1 varies less than a right-or-wrong one of the same mean, so there it errs on the wide side.
    """
    n, z = len(correct), _Z
    p = math.fsum(correct) / n
    middle, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))
    low, high = ((middle + sign * half) / (1 + z * z / n) for sign in (-1, 1))
    return {"accuracy": p, "count": n, "interval": [min(max(low, 0.0), p), max(min(high, 1.0), p)]}


def mean_of(values: Sequence[float], intervals: Sequence[Sequence[float]]) -> tuple[float, list[float]]:
    """The mean of independent estimates. Their distances to each end of their intervals add in squares."""
    mean = math.fsum(values) / len(values)
    below, above = (math.dist(values, ends) / len(values) for ends in zip(*intervals, strict=True))
    return mean, [mean - below, mean + above]


def mean_and_margin(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis: the mean, and half the width of Student's 95% interval, which is NaN for one value."""
    values = np.asarray(values, dtype=float)
    n, mean = len(values), values.mean(0)
    return mean, _t(n - 1) * values.std(0, ddof=1) / math.sqrt(n) if n > 1 else mean * math.nan


def pass_at(k: int, right: int, samples: int) -> float:
    """The chance that k of the samples, drawn without replacement, include a right one: an unbiased pass@k."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def paired(before: Sequence[float], after: Sequence[float]) -> dict[str, Any]:
    """The mean gain on the same questions, with an exact sign test (McNemar's, where scores are right or wrong)."""
    gains = [b - a for a, b in zip(before, after, strict=True)]
    difference = math.fsum(gains) / len(gains)
    # Agresti and Min: half a question more in each cell, so that a few questions that agree do not claim certainty.
    n = len(gains) + 2
    middle = math.fsum(gains) / n
    half = _Z * math.sqrt(((math.fsum(gain * gain for gain in gains) + 1) / n - middle * middle) / n)
    won, lost = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    tail, ways = 0, 1
    for count in range(min(won, lost) + 1):
        tail, ways = tail + ways, ways * (won + lost - count) // (count + 1)
    return {
        "difference": difference,
        "interval": [max(middle - half, -1.0), min(middle + half, 1.0)],
        "won": won,
        "lost": lost,
        "p_value": min(1.0, 2 * tail / 2 ** (won + lost)),
    }


def share_of_gain(baseline: float, part: float, whole: float) -> float:
    """How much of the whole method's gain over the baseline a part of it gives alone."""
    return (part - baseline) / (whole - baseline)


@cache
def _t(freedom: int) -> float:
    """The 97.5% point. With t = √ν·tan θ, the density is proportional to cos^(ν−1) θ, which is easy to integrate."""
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 4001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
