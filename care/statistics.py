"""Scores and their uncertainty."""

import math
from collections.abc import Sequence
from typing import Any


def score(correct: Sequence[bool]) -> dict[str, Any]:
    """Accuracy with Wilson's 95% interval, which unlike the normal one holds near 0 and 1."""
    n, z = len(correct), 1.959964
    p = sum(correct) / n
    middle, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))
    low, high = ((middle + sign * half) / (1 + z * z / n) for sign in (-1, 1))
    return {"accuracy": p, "count": n, "interval": [min(max(low, 0.0), p), max(min(high, 1.0), p)]}
