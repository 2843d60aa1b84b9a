"""Read a source as training does, but go on past a faulty row, so that one pass can name them all."""

from typing import NamedTuple

from ..data import DataError, Problem, RowError
from ..problems import checked_problems


class Reading(NamedTuple):
    problems: list[Problem]
    faults: list[str]  # each of one row, which is not among the problems
    fatal: list[str]  # after each of these, an unknown number of rows went unread


def read(source: str, needs_answer: bool) -> Reading:
    faults, fatal = list[str](), list[str]()

    def note(error: DataError) -> None:
        (faults if isinstance(error, RowError) else fatal).append(str(error))

    return Reading(checked_problems(source, "train", needs_answer=needs_answer, report=note), faults, fatal)
