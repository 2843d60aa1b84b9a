"""An endless, seeded, resumable order of problems, the same on every rank."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .problem import Problem


class Stream:
    """Each part of a weighted mixture goes through epochs of its own. With no weights, all problems are one part."""

    def __init__(self, problems: Sequence[Problem], per_step: int, seed: int, rank: int = 0, ranks: int = 1) -> None:
        self.problems, self.per_step, self.seed = problems, per_step, seed
        self.rank, self.ranks = rank, ranks
        self.position = 0  # the whole of its state between steps
        self._drawn: set[int] = set()

        parts: dict[tuple[str, float], list[int]] = {}
        for index, problem in enumerate(problems):
            parts.setdefault((problem.dataset, problem.weight) if problem.weight else ("", 1.0), []).append(index)
        self._parts = [np.array(indices) for indices in parts.values()]
        self._shares = [weight / sum(weight for _, weight in parts) for _, weight in parts]
        self._shuffled = lru_cache(maxsize=2 * len(parts))(self._shuffle)  # `upcoming` may be an epoch ahead

    @property
    def drawn(self) -> int:
        """How many problems all ranks have drawn in this step."""
        return len(self._drawn)

    def start_step(self) -> None:
        self._drawn.clear()

    def draw(self, count: int | None = None) -> list[Problem]:
        """This rank's share of the next `count` problems, by default a step's worth. Every rank must call it alike.

        A problem appears once in a step, so fewer come back when the data runs out.
        """
        share, self.position = self._share(self.per_step if count is None else count, self._drawn)
        return share

    def upcoming(self) -> list[Problem]:
        """What this rank will draw first in the next step, if this one draws no more. The stream is left as it is."""
        return self._share(self.per_step, set())[0]

    def _share(self, count: int, drawn: set[int]) -> tuple[list[Problem], int]:
        """They are dealt part by part, or each rank might get one part alone, and parts differ in cost."""
        first, wanted = len(drawn), min(len(drawn) + count, len(self.problems))
        new, position = [], self.position
        while (order := len(drawn)) < wanted:
            part, turn = _whose_turn(position, self._shares)
            epoch, place = divmod(turn, len(self._parts[part]))
            index = int(self._shuffled(part, epoch)[place])
            position += 1
            if index not in drawn:
                drawn.add(index)
                new.append((part, order, index))
        own = sorted((order, index) for _, order, index in sorted(new)[(self.rank - first) % self.ranks :: self.ranks])
        return [replace(self.problems[index], order=order) for order, index in own], position

    def _shuffle(self, part: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, epoch, part]).permutation(self._parts[part])


def _whose_turn(position: int, shares: list[float]) -> tuple[int, int]:
    """The part that gives this draw, and how many it gave before.

    A part's k-th draw falls at the time (k + ½) / share, and draws are taken in order of time (Sainte-Laguë), so even
    one step has close to the right mix. Counting starts from a lower bound a few draws back, not from the beginning.
    """
    counts = [int(max(0, position - len(shares)) * share) for share in shares]
    while True:
        part = min(range(len(shares)), key=lambda part: (counts[part] + 0.5) / shares[part])
        if sum(counts) == position:
            return part, counts[part]
        counts[part] += 1
