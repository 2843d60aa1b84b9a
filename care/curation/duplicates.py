"""Rows that ask the same question about the same pictures."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest

from .likeness import are_same, suspects
from .survey import Row
from .threads import in_threads


def duplicates(rows: Sequence[Row]) -> dict[int, int]:
    """The index of each row that repeats an earlier one, answer and all, and the index of the first of its kind."""
    groups: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
    earlier = {}
    for index, row in enumerate(rows):
        first = groups[_question(row), _target(row)].setdefault(_pixels(row), index)
        if first != index:
            earlier[index] = first

    known: dict[Hashable, bool] = {}  # two copies of a picture may meet under many questions

    def confirmed(pair: tuple[int, int]) -> bool:
        one, other = rows[pair[0]], rows[pair[1]]
        if (key := (_pixels(one), _pixels(other))) not in known:
            known[key] = all(map(are_same, one.pictures, other.pictures))
        return known[key]

    # Each row's likeliest suspect goes first. Among copies, that mostly settles the others.
    listed = [each for group in groups.values() if len(group) > 1 for each in _pairs(rows, list(group.values()))]
    for turn in zip_longest(*listed):
        pairs = [pair for pair in turn if pair and _root(earlier, pair[0]) != _root(earlier, pair[1])]
        for pair, is_same in zip(pairs, in_threads(confirmed, pairs, "duplicates", "pair"), strict=True):
            if is_same and (first := _root(earlier, pair[0])) != (second := _root(earlier, pair[1])):
                earlier[max(first, second)] = min(first, second)
    return {index: _root(earlier, index) for index in sorted(earlier)}


def conflicts(rows: Sequence[Row]) -> dict[int, int]:
    """Likewise for rows that repeat a question and its exact pictures with another answer. One of the two is wrong."""
    firsts: dict[Hashable, int] = {}
    pairs = ((index, firsts.setdefault((_question(row), _pixels(row)), index)) for index, row in enumerate(rows))
    return {
        index: first
        for index, first in pairs
        if (ours := rows[index].wording.answers) and (theirs := rows[first].wording.answers) and not ours & theirs
    }


def _question(row: Row) -> Hashable:
    return row.problem.system, row.wording.stem, row.wording.options, len(row.pictures)


def _pixels(row: Row) -> Hashable:
    return tuple(picture.digest for picture in row.pictures)


def _target(row: Row) -> Hashable:
    """Another trace is another example. Without an answer, a user's reward may go by any column."""
    problem = row.problem
    traces = problem.reasoning, problem.response, problem.mistake
    return row.wording.answer or problem.answer or any(traces) or repr(problem.extra), traces, problem.gold_box


def _pairs(rows: Sequence[Row], group: list[int]) -> Iterator[list[tuple[int, int]]]:
    for one, others in suspects([rows[index].pictures for index in group]):
        yield [(group[one], group[other]) for other in others]


def _root(earlier: dict[int, int], index: int) -> int:
    while index in earlier:
        earlier[index] = earlier.get(earlier[index], earlier[index])  # keeps the chains short
        index = earlier[index]
    return index
