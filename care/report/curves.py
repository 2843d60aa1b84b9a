"""Labelled curves with bands: from one run's log, or the mean over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..statistics import mean_and_margin
from .runs import Log

type Values = np.ndarray | Sequence[float]
type Axis = Literal["step", "tokens", "seconds"]
AXES: dict[Axis, str] = {"step": "steps", "tokens": "decoded tokens", "seconds": "training time"}
MAX_POINTS = 200


@dataclass(frozen=True)
class Curve:
    label: str
    x: Values
    y: Values
    low: Values | None = None
    high: Values | None = None
    style: Literal["line", "dots", "dashed"] = "line"  # dots are joined too
    colour: int | None = None  # a place in the palette; by default, the curve's own place among its fellows


def positions(log: Log, axis: Axis) -> np.ndarray:
    """Where each step ends. Time is that of the steps alone, which validating or saving more often does not change."""
    spent = {"tokens": "decoded_tokens", "seconds": "seconds"}
    return log["step"] if axis == "step" else np.nancumsum(log[spent[axis]])


def curve(log: Log, field: str, axis: Axis = "step", label: str = "", smooth: bool = False) -> Curve:
    """A field at the steps that have it. Validation has its own interval; `smooth` gives that of a moving mean."""
    known = ~np.isnan(log[field])
    x, y, label = positions(log, axis)[known], log[field][known], label or field
    if f"{field}/low" in log:
        kept = spread(len(x), MAX_POINTS)
        low, high = (log[f"{field}/{end}"][known][kept] for end in ("low", "high"))
        return Curve(label, x[kept], y[kept], low, high, "dots")
    if smooth and (size := window(len(x))) > 1:
        starts = spread(len(x) - size + 1, MAX_POINTS)
        mean, half = mean_and_margin(y[np.arange(size)[:, None] + starts])
        return Curve(label, x[starts + size // 2], mean, mean - half, mean + half)
    if len(x) > MAX_POINTS:
        x, y = (np.array([part.mean() for part in np.array_split(values, MAX_POINTS)]) for values in (x, y))
    return Curve(label, x, y)


def window(steps: int) -> int:
    """How many steps a moving mean takes in: about a twentieth of them, and an odd number."""
    return 1 if steps < 10 else min(max(2, steps // 40), 250) * 2 + 1


def over_seeds(curves: Sequence[Curve], label: str) -> Curve:
    """The mean and its 95% interval, over the stretch that all seeds cover. One seed keeps its own band."""
    curves = [each for each in curves if len(each.x)]
    if len(curves) < 2:
        return replace(curves[0], label=label) if curves else Curve(label, [], [])
    xs = [np.asarray(each.x, dtype=float) for each in curves]
    start, end = max(x[0] for x in xs), min(x[-1] for x in xs)
    # Seeds spend tokens and time at their own pace, so their points do not line up.
    grid = np.unique(np.clip(min(xs, key=lambda x: x[-1]), start, end)) if start <= end else np.array([])
    mean, half = mean_and_margin([np.interp(grid, each.x, each.y) for each in curves])
    return Curve(label, grid, mean, mean - half, mean + half)


def spread(count: int, most: int) -> np.ndarray:
    """At most so many indices, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
