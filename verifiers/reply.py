"""Locate the reasoning and the answer in a reply.

Everything is a character offset, because a tag is several ordinary tokens that merge with their neighbours.
The reward and the token weights both come from `find_answer`, so the words credited are those that were graded.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .latex import find_groups

Style = Literal["tags", "boxed"]
Span = tuple[int, int]  # character offsets, end exclusive

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
ANSWER_OPEN, ANSWER_CLOSE = "<answer>", "</answer>"

_THINK_TAG = re.compile(r"</?think>")
_ANY_TAG = re.compile(r"</?(?:think|answer)>")
_ANSWER_OPENER = re.compile(r"<answer>|\\boxed\s*+\{")
_HEDGE = re.compile(r"\b(?:or|not|but|maybe|perhaps|possibly)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    """The layout of one reply."""

    think: Span | None  # the content of the first think span, if it was opened and closed
    answer: Span | None  # the trimmed content of the tags or box that is graded, unless it is empty
    well_formed: bool
    reasoning_end: int  # where a repair cuts


def parse_reply(text: str, style: Style = "tags") -> Reply:
    """Lay out a reply. The style decides only whether it is well formed."""
    think, answer = _find_think(text), find_answer(text)
    if answer and answer[0] == answer[1]:
        answer = None
    follows_style = _follows_tags if style == "tags" else _follows_boxed
    well_formed = bool(think and answer and _thinks_first(text, think) and follows_style(text, think))
    return Reply(think, answer, well_formed, _reasoning_end(text))


def close_reply(answer: str, style: Style) -> str:
    """The text that ends the reasoning and gives `answer`."""
    return THINK_CLOSE + (f"{ANSWER_OPEN}{answer}{ANSWER_CLOSE}" if style == "tags" else f"\\boxed{{{answer}}}")


def outside_think(text: str) -> Iterator[Span]:
    """Yield the stretches of a reply that are not reasoning. A think span left open runs to the end."""
    first = _THINK_TAG.search(text)
    # A reply that closes a span before opening one began inside it: some chat templates supply the `<think>`.
    start = first.end() if first and first[0] == THINK_CLOSE else 0
    while (opened := text.find(THINK_OPEN, start)) >= 0:
        yield start, opened
        if (closed := text.find(THINK_CLOSE, opened)) < 0:
            return
        start = closed + len(THINK_CLOSE)
    yield start, len(text)


def find_answer(text: str) -> Span | None:
    """The trimmed, perhaps empty, content of the last answer tags or balanced box outside the reasoning."""
    for start, end in reversed(list(outside_think(text))):
        tags, box = _last_tags(text, start, end), _last_box(text, start, end)
        if tags and not (box and box[1] > tags[1]):
            return _trim(text, _sole_box(text, tags) or tags)
        if box:
            return _trim(text, box)
    return None


def _last_tags(text: str, start: int, end: int) -> Span | None:
    last_close = text.rfind(ANSWER_CLOSE, start, end)
    opened = text.rfind(ANSWER_OPEN, start, max(start, last_close))
    return (opened + len(ANSWER_OPEN), text.find(ANSWER_CLOSE, opened)) if opened >= 0 else None


def _last_box(text: str, start: int, end: int) -> Span | None:
    boxes = list(find_groups(text, {"boxed"}, start, end))
    return (boxes[-1].start, boxes[-1].end) if boxes else None


def _sole_box(text: str, tags: Span) -> Span | None:
    """The box inside answer tags, unless they also offer something else."""
    boxes = [(box.start, box.end) for box in find_groups(text, {"boxed"}, *tags)]
    if len({text[start:end].strip() for start, end in boxes}) != 1:
        return None
    start, end = boxes[-1]
    return None if _HEDGE.search(text, tags[0], start) or _HEDGE.search(text, end, tags[1]) else boxes[-1]


def _trim(text: str, span: Span) -> Span:
    content = text[span[0] : span[1]].lstrip()
    start = span[1] - len(content)
    return start, start + len(content.rstrip())


def _find_think(text: str) -> Span | None:
    opened = text.find(THINK_OPEN)
    closed = text.find(THINK_CLOSE, opened)
    return (opened + len(THINK_OPEN), closed) if 0 <= opened < closed else None


def _reasoning_end(text: str) -> int:
    if (closed := text.find(THINK_CLOSE)) >= 0:
        return closed
    opener = _ANSWER_OPENER.search(text)
    return opener.start() if opener else len(text)


def _thinks_first(text: str, think: Span) -> bool:
    """Whether the reply opens with its only think span, and that span is not blank."""
    start, end = think
    return text[:start].lstrip() == THINK_OPEN and bool(text[start:end].strip()) and len(_THINK_TAG.findall(text)) == 2


def _follows_tags(text: str, think: Span) -> bool:
    """Whether one answer span, and nothing else, follows the reasoning."""
    rest = text[think[1] + len(THINK_CLOSE) :].strip()
    return rest.startswith(ANSWER_OPEN) and rest.endswith(ANSWER_CLOSE) and len(_ANY_TAG.findall(text)) == 4


def _follows_boxed(text: str, think: Span) -> bool:
    """Whether the last box after the reasoning holds something."""
    box = _last_box(text, think[1], len(text))
    return bool(box and text[box[0] : box[1]].strip())
