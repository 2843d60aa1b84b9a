"""One pass over the problems that decodes every picture, and keeps what comparing them needs."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from ..console import progress
from ..data import DataError, Problem
from .likeness import Sketch, sketch
from .wording import Wording, wording

T = TypeVar("T")
U = TypeVar("U")

_THREADS = min(16, os.cpu_count() or 1)  # each holds a whole picture or two
_CHUNK = 1024


class Row(NamedTuple):
    problem: Problem
    wording: Wording
    pictures: tuple[Sketch, ...]
    faults: tuple[str, ...]  # a message for each picture that will not decode


def survey(problems: Sequence[Problem], label: str) -> list[Row]:
    def decode(problem: Problem) -> tuple[tuple[Sketch, ...], tuple[str, ...]]:
        pictures, faults = [], []
        for source in problem.images:
            try:
                pictures.append(sketch(source, problem.origin))
            except DataError as error:
                faults.append(str(error))
        return tuple(pictures), tuple(faults)

    decoded = in_threads(decode, [problem for problem in problems if problem.images], label)
    return [Row(problem, wording(problem), *(next(decoded) if problem.images else ((), ()))) for problem in problems]


def in_threads(work: Callable[[T], U], items: Sequence[T], label: str) -> Iterator[U]:
    """In order. Pillow and hashlib let go of the interpreter's lock, so threads are enough."""
    with ThreadPoolExecutor(_THREADS) as pool, progress(label, len(items), "row") as bar:
        for start in range(0, len(items), _CHUNK):
            for result in pool.map(work, items[start : start + _CHUNK]):
                bar.update()
                yield result
