"""Rows that would leak a benchmark into training.

A benchmark's picture leaks whatever is asked about it. Its wording alone does not: "Find x." fits many a diagram.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from .likeness import Gallery
from .survey import Row
from .threads import in_threads

# The words from which a question and its answer identify a problem, whatever the picture.
_WORDS, _WORDS_WITH_NUMBERS, _WORDS_WITH_RARE_ANSWER = 40, 20, 8
_OPENING = _WORDS_WITH_RARE_ANSWER
_GENERIC = 2  # rows that hold a wording with another answer, from which it is a template


class Overlap(NamedTuple):
    by: str  # "picture" or "question"
    match: Row


def overlaps(rows: Sequence[Row], held_out: Sequence[Row]) -> dict[int, Overlap]:
    """By the row's index."""
    found = {index: Overlap("question", match) for index, match in _by_question(rows, held_out)}
    return found | {index: Overlap("picture", match) for index, match in _by_picture(rows, held_out)}


def _by_picture(rows: Sequence[Row], held_out: Sequence[Row]) -> Iterator[tuple[int, Row]]:
    owners = [(picture, row) for row in held_out for picture in row.pictures if not picture.is_blank]
    gallery = Gallery([picture for picture, _ in owners])
    distinct = {picture.digest: picture for row in rows for picture in row.pictures if owners and not picture.is_blank}
    places = dict(zip(distinct, in_threads(gallery.find, list(distinct.values()), "overlap"), strict=True))
    for index, row in enumerate(rows):
        for picture in row.pictures:
            if (place := places.get(picture.digest)) is not None:
                yield index, owners[place][1]
                break


def _by_question(rows: Sequence[Row], held_out: Sequence[Row]) -> Iterator[tuple[int, Row]]:
    texts = {key: row for row in held_out for key in _text_only_keys(row)}
    for index, row in enumerate(rows):
        yield from ((index, texts[key]) for key in _text_only_keys(row) if key in texts)

    stems = _Stems([row for row in held_out if _is_distinctive(row)])
    matches, other_answers = [], Counter[str]()
    for index, row in enumerate([*rows, *held_out]):
        for stem, owners in stems.within(row):
            if index < len(rows) and other_answers[stem] < _GENERIC:  # a template may have thousands of owners
                matches += [(index, owner) for owner in owners if owner.wording.answers_as(row.wording)][:1]
            other_answers[stem] += not owners[0].wording.answers_as(row.wording)
    yield from ((index, owner) for index, owner in matches if other_answers[owner.wording.stem] < _GENERIC)


def _text_only_keys(row: Row) -> list[Hashable]:
    """With no picture to look at, the text is the whole problem, however short."""
    stem, options, answer, _ = row.wording
    if not stem or not all(picture.is_blank for picture in row.pictures):
        return []
    return [(stem, frozenset(options)), (stem, answer)]


def _is_distinctive(row: Row) -> bool:
    stem, answer = row.wording.stem, row.wording.answer
    is_rare = len(re.sub(r"\D", "", answer).strip("0")) >= 3 and not re.fullmatch(r"(19|20)\d\d", answer)
    least = _WORDS_WITH_RARE_ANSWER if is_rare else _WORDS_WITH_NUMBERS if re.search(r"\d", stem) else _WORDS
    return len(stem.split()) >= least


class _Stems:
    """Finds whole questions inside others, since a copy often gains a hint before it or an instruction after it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._owners: dict[str, list[Row]] = defaultdict(list)
        self._lengths: dict[tuple[str, ...], set[int]] = defaultdict(set)  # by the opening words
        for row in rows:
            words = row.wording.stem.split()
            self._owners[row.wording.stem].append(row)
            self._lengths[tuple(words[:_OPENING])].add(len(words))

    def within(self, row: Row) -> list[tuple[str, list[Row]]]:
        words = row.wording.stem.split()
        openings = zip(*(words[offset:] for offset in range(_OPENING)), strict=False)
        stems = {
            " ".join(words[start : start + length])
            for start, opening in enumerate(openings)
            for length in self._lengths.get(opening, ())
        }
        return [(stem, self._owners[stem]) for stem in sorted(stems & self._owners.keys())]
