"""What a step of any phase is given, and what it hands back."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from ...data import Problem, Stream
from ...rollout import Rollout
from .cast import Cast
from .keys import ASLKeys
from .material import Material
from .pool import Pool, Written


@dataclass(frozen=True)
class Step:
    """It is alike on all ranks, so each makes the same draws."""

    keys: ASLKeys
    material: Material
    pool: Pool
    cycle: int
    cast: Cast
    stream: Stream  # of topics
    rng: random.Random
    leaks: Callable[[Rollout], bool]  # `material.is_leaked_by`, worked out once for each

    def real_labels(self, questions: int) -> list[Problem]:
        """Each of a step's questions is a real one by chance, so that a small share holds at any batch size."""
        labels, share = self.material.labels, self.keys.real_share * (self.cycle >= self.keys.real_from_cycle)
        return self.rng.sample(labels, min(sum(self.rng.random() < share for _ in range(questions)), len(labels)))


class Outcome(NamedTuple):
    """Of a step. Only the groups differ between ranks."""

    groups: list[list[Rollout]]
    entries: list[Written]  # new to the pool, or changed
    fields: dict[str, Any]  # for its line of metrics


def means(**values: Iterable[float]) -> dict[str, Any]:
    return {name: fmean(own) for name, each in values.items() if (own := list(each))}
