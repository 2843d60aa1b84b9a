"""One pass over the problems that decodes every picture, and keeps what comparing them needs."""

from collections.abc import Sequence
from typing import NamedTuple

from ..data import DataError, Problem
from ..data.problem import ImageSource
from .likeness import Sketch, sketch
from .threads import in_threads
from .wording import Wording, wording


class Row(NamedTuple):
    problem: Problem
    wording: Wording
    pictures: tuple[Sketch, ...]
    faults: tuple[str, ...]  # a message for each picture that will not decode


def survey(problems: Sequence[Problem], label: str) -> list[Row]:
    """A picture that several rows share is decoded once."""
    sources = list(dict.fromkeys(source for problem in problems for source in problem.images))
    decoded = dict(zip(sources, in_threads(_decoded, sources, label), strict=True))

    def row(problem: Problem) -> Row:
        own = [decoded[source] for source in problem.images]
        faults = [f"{problem.origin}: {each}" for each in own if isinstance(each, str)]
        return Row(problem, wording(problem), tuple([each for each in own if isinstance(each, Sketch)]), tuple(faults))

    return list(map(row, problems))


def _decoded(source: ImageSource) -> Sketch | str:
    try:
        return sketch(source)
    except DataError as error:
        return str(error)
