"""A document in pages, as `open` shows it, and the places where a phrase stands in it, as `find` does."""

import re
from bisect import bisect_right
from typing import NamedTuple

from ..errors import ToolError
from .documents import Document
from .words import excerpt

_CONTEXT = 150  # characters on each side of a match


class Page(NamedTuple):
    url: str
    title: str
    text: str
    number: int  # from 1
    pages: int


class Match(NamedTuple):
    page: int  # on which the phrase starts
    text: str  # the phrase, with what stands around it


class Found(NamedTuple):
    url: str
    title: str
    matches: list[Match]  # the first few
    total: int  # how often the phrase occurs


def page_of(document: Document, number: object, size: int) -> Page:
    starts = _page_starts(document.text, size)
    if type(number) is not int or not 1 <= number <= len(starts):
        raise ToolError(f"the page must be a number from 1 to {len(starts)}")
    text = document.text[starts[number - 1] : starts[number] if number < len(starts) else None]
    return Page(document.url, document.title, text.strip(), number, len(starts))


def find_in(document: Document, phrase: str, size: int, count: int) -> Found:
    """The phrase is literal, but for case and the kind of space. One that an earlier match shows is only counted."""
    text, starts = document.text, _page_starts(document.text, size)
    matches: list[Match] = []
    total = shown_to = 0
    for match in re.finditer(r"\s++".join(map(re.escape, phrase.split())), text, re.IGNORECASE):
        total += 1
        if match.end() > shown_to - _CONTEXT // 2 and len(matches) < count:
            shown_to = min(match.end(), match.start() + size) + _CONTEXT
            matches.append(
                Match(bisect_right(starts, match.start()), excerpt(text, match.start() - _CONTEXT, shown_to))
            )
    return Found(document.url, document.title, matches, total)


def _page_starts(text: str, size: int) -> list[int]:
    """A page ends at the last paragraph, line, sentence or word that ends in its second half."""
    starts = [0]
    while len(text) - (start := starts[-1]) > size:
        ends = (text.rfind(mark, start + size // 2, start + size) for mark in ("\n\n", "\n", ". ", " "))
        starts.append(next((end + 1 for end in ends if end >= 0), start + size))
    return starts
