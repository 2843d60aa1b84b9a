"""An endless, seeded, resumable order of problems, the same on every rank."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .problem import Problem


class Stream:
    def __init__(self, problems: Sequence[Problem], per_step: int, seed: int, rank: int = 0, ranks: int = 1) -> None:
        self.problems, self.per_step, self.seed = problems, per_step, seed
        self.rank, self.ranks = rank, ranks
        self.position = 0  # the whole of its state between steps
        self._drawn: set[int] = set()
        self._epoch, self._shuffled = -1, np.arange(0)

    def start_step(self) -> None:
        self._drawn.clear()

    def draw(self, count: int | None = None) -> list[Problem]:
        """This rank's share of the next `count` problems, by default a step's worth. Every rank must call it alike.

        A problem appears once in a step, so fewer come back when the data runs out.
        """
        wanted = min(len(self._drawn) + (self.per_step if count is None else count), len(self.problems))
        share = []
        while (order := len(self._drawn)) < wanted:
            index = self._next()
            if index not in self._drawn:
                self._drawn.add(index)
                if order % self.ranks == self.rank:
                    share.append(replace(self.problems[index], order=order))
        return share

    def _next(self) -> int:
        epoch, place = divmod(self.position, len(self.problems))
        if epoch != self._epoch:
            self._epoch, self._shuffled = (
                epoch,
                np.random.default_rng([self.seed, epoch]).permutation(len(self.problems)),
            )
        self.position += 1
        return int(self._shuffled[place])
