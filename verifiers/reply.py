"""Locate the reasoning and the answer in a reply.

Everything is a character offset, because a tag is several ordinary tokens that merge with their neighbours.
The reward and the token weights both come from `find_answer`, so the words credited are those that were graded.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .latex import Group, find_groups

Style = Literal["tags", "boxed"]
Span = tuple[int, int]  # character offsets, end exclusive

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
ANSWER_OPEN, ANSWER_CLOSE = "<answer>", "</answer>"

_THINK_TAG = re.compile(r"</?think>")
_ANY_TAG = re.compile(r"</?(?:think|answer)>")
_ANSWER_OPENER = re.compile(r"<answer>|\\boxed\s*+\{")
_HEDGE = re.compile(r"\b(?:or|not|but|maybe|perhaps|possibly)\b", re.IGNORECASE)

# Boxes are sought only this near the last `\boxed`, so that a flood of braces costs no more than a short reply.
_BOX_REACH = 6000
_MAX_THINK_SPANS = 10  # after so many, the rest of a reply counts as reasoning
_MAX_GAP = 120  # between two answers that are offered together
_MARKUP = r"(?:[\s$*]|\\[()\[\],; ]|\\q?quad|\\text\{|\})"
_LISTING = re.compile(rf"(?:{_MARKUP}|[,;/&]|\band\b)*+(?:\w{{1,3}} ?= ?)?{_MARKUP}*+")
_ALTERNATIVE = re.compile(r"\b(?:or|alternatively|maybe|perhaps|possibly|otherwise|(?:could|might|also) be)\b", re.I)
_RETRACTION = re.compile(r"\b(?:wait|no|rather|actually|wrong|mistake|error|(?:in)?correct\w*|so|therefore)\b", re.I)
_RIVAL = r"(?:[-(\\a-z{]*+\d[^\s$]*+|\(?[A-J]\b\)?)"  # a number or an option's letter
_RIVAL_AFTER = re.compile(rf"(?:{_MARKUP}|[,.(])*+[Oo]r (?:maybe |perhaps |possibly )?{_MARKUP}*+{_RIVAL}")
_RIVAL_BEFORE = re.compile(rf"(?:(?<![^\s$]){_RIVAL}(?:{_MARKUP}|,)*+or|\bnot){_MARKUP}*+$")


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
    for _ in range(_MAX_THINK_SPANS + 1):
        if (opened := text.find(THINK_OPEN, start)) < 0:
            yield start, len(text)
            return
        yield start, opened
        if (closed := text.find(THINK_CLOSE, opened)) < 0:
            return
        start = closed + len(THINK_CLOSE)


def find_answer(text: str) -> Span | None:
    """The trimmed, perhaps empty, content of the last answer tags or balanced box outside the reasoning.

    Answers that are offered together, as in `\\boxed{3} or \\boxed{4}`, make one span, and are graded as one.
    """
    if not _ANSWER_OPENER.search(text):
        return None
    for start, end in reversed(list(outside_think(text))):
        tags, boxes = _last_tags(text, start, end), _last_boxes(text, start, end)
        if tags and not (boxes and boxes[-1].end > tags[1]):
            return _trim(text, _with_rival_tags(text, tags, start) or _sole_box(text, tags) or tags)
        if boxes:
            return _trim(text, _with_rivals(text, boxes, start, end))
    return None


def _last_tags(text: str, start: int, end: int) -> Span | None:
    last_close = text.rfind(ANSWER_CLOSE, start, end)
    opened = text.rfind(ANSWER_OPEN, start, max(start, last_close))
    return (opened + len(ANSWER_OPEN), text.find(ANSWER_CLOSE, opened)) if opened >= 0 else None


def _last_boxes(text: str, start: int, end: int) -> list[Group]:
    if (last := text.rfind("\\boxed", start, end)) < 0:
        return []
    return list(find_groups(text, {"boxed"}, max(start, last - _BOX_REACH), min(end, last + _BOX_REACH)))


def _offers_both(gap: str) -> bool:
    """Whether the words between two answers keep the first on offer, where a correction would withdraw it."""
    return len(gap) <= _MAX_GAP and bool(_ALTERNATIVE.search(gap)) and not _RETRACTION.search(gap)


def _with_rivals(text: str, boxes: list[Group], start: int, end: int) -> Span:
    """The content of the last box, or the stretch that also holds whatever is offered beside it."""
    first = last = boxes[-1]
    contents = {text[last.start : last.end].strip()}
    for box in reversed(boxes[:-1]):
        if box.end > first.command:  # nested
            continue
        gap = text[box.end + 1 : first.command]
        if not (_offers_both(gap) or _LISTING.fullmatch(gap)):
            break
        first = box
        contents.add(text[box.start : box.end].strip())
    before = _RIVAL_BEFORE.search(text, max(start, first.command - _MAX_GAP), first.command)
    after = _RIVAL_AFTER.match(text, last.end + 1, min(end, last.end + _MAX_GAP))
    if len(contents) == 1 and not before and not after:
        return last.start, last.end
    return before.start() if before else first.command, after.end() if after else last.end + 1


def _with_rival_tags(text: str, tags: Span, start: int) -> Span | None:
    earlier = _last_tags(text, start, tags[0])
    if earlier and text[slice(*earlier)] != text[slice(*tags)] and _offers_both(text[earlier[1] : tags[0]]):
        return earlier[0], tags[1]
    return None


def _sole_box(text: str, tags: Span) -> Span | None:
    """The box inside answer tags, unless they also offer something else."""
    boxes = [(box.start, box.end) for box in _last_boxes(text, *tags)]
    if tags[1] - tags[0] > _BOX_REACH or len({text[start:end].strip() for start, end in boxes}) != 1:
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
    boxes = _last_boxes(text, think[1], len(text))
    return bool(boxes and text[boxes[-1].start : boxes[-1].end].strip())
