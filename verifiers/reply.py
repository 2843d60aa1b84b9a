"""Locate the reasoning and the answer in a reply.

Everything is a character offset, because a tag is several ordinary tokens that merge with their neighbours.
The reward and the token weights both come from `find_answer`, so the words credited are those that were graded.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .latex import find_groups

Style = Literal["tags", "boxed"]
type Span = tuple[int, int]  # character offsets, end exclusive

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
ANSWER_OPEN, ANSWER_CLOSE = "<answer>", "</answer>"

_THINK_TAG = re.compile(r"</?think>")
_ANY_TAG = re.compile(r"</?(?:think|answer)>")
_ANSWER_OPENER = re.compile(r"<answer>|\\boxed\s*+\{")
_HEDGE = re.compile(r"\b(?:or|not|but|maybe|perhaps|possibly)\b", re.IGNORECASE)
_WORKING = re.compile(r"[a-z=≈:]|[^\x00-\x7f]")  # words or a calculation, as against a bare list
_VALUE = re.compile(r"[-\w]")

# Boxes are sought only this near the last `\boxed`, so that a flood of braces costs no more than a short reply.
_BOX_REACH = 6000
_MAX_THINK_SPANS = 10  # after so many, the rest of a reply counts as reasoning
_MAX_TAGS = 10  # answer spans that are looked at, from the last
_MAX_GAP = 120  # between two answers that are offered together
_MARKUP = r"(?:[\s$*]|\\[()\[\],; ]|\\q?quad|\\text\{|\})"
_JOINT = re.compile(r"[-,;/&|]|\b(?:and|to|vs)\b\.?")
_LISTING = re.compile(rf"(?:{_MARKUP}|{_JOINT.pattern})*+(?:\w{{1,3}} ?= ?)?{_MARKUP}*+")
_ALTERNATIVE = re.compile(r"(?i)\b(?:or|alternatively|maybe|perhaps|possib\w+|otherwise|(?:could|might|also) be)\b")
_RETRACTION = re.compile(
    r"(?i)\b(?:wait|no|rather|actually|wrong|mistake|error|(?:in)?correct\w*|so|therefore)\b(?! or\W*\Z)"
)
_RIVAL = r"(?:[-(\\a-z{]*+\d[^\s$]*+|\(?[A-J]\b\)?)"  # a number or an option's letter
_RIVAL_AFTER = re.compile(
    rf"(?:{_MARKUP}|[,.(])*+[Oo]r (?:maybe |perhaps |possibly )?{_MARKUP}*+(?:{_RIVAL}|\w++(?=[.)]|$))|/{_RIVAL}", re.M
)
_RIVAL_BEFORE = re.compile(rf"(?:(?<![^\s$]){_RIVAL}(?:{_MARKUP}|,)*+or|\bnot){_MARKUP}*+$")


class _Mark(NamedTuple):
    """A box or a pair of answer tags."""

    start: int
    end: int
    content: Span
    is_box: bool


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


def tagged(answer: str) -> str:
    return ANSWER_OPEN + answer + ANSWER_CLOSE


def close_reply(answer: str, style: Style) -> str:
    """The text that ends the reasoning and gives `answer`."""
    return THINK_CLOSE + (tagged(answer) if style == "tags" else f"\\boxed{{{answer}}}")


def after_thinking(reply: str) -> str | None:
    """What a judge says once it has thought, if it thinks at all. None if it was cut off while still thinking."""
    said = reply.rpartition(THINK_CLOSE)[2]
    return None if THINK_OPEN in said else said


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


def without_thinking(text: str) -> str:
    return "\n".join(text[start:end] for start, end in outside_think(text))


def find_answer(text: str) -> Span | None:
    """The trimmed, perhaps empty, content of the last answer tags or balanced box outside the reasoning.

    Answers that are offered together, as in `\\boxed{3} or \\boxed{4}`, make one span, and are graded as one.
    """
    if not _ANSWER_OPENER.search(text):
        return None
    for start, end in reversed(list(outside_think(text))):
        if marks := sorted(_last_tags(text, start, end) + _last_boxes(text, start, end), key=lambda mark: mark.end):
            # "\boxed{}" after an answer is the prompt's instruction, repeated.
            marks = [mark for mark in marks if not mark.is_box or mark.content[0] < mark.content[1]] or marks
            return _trim(text, _with_rivals(text, marks, start, end))
    return None


def _last_tags(text: str, start: int, end: int) -> list[_Mark]:
    marks: list[_Mark] = []
    while len(marks) < _MAX_TAGS and (last_close := text.rfind(ANSWER_CLOSE, start, end)) >= 0:
        if (end := text.rfind(ANSWER_OPEN, start, last_close)) < 0:
            break
        closed = text.find(ANSWER_CLOSE, end)
        marks.append(_Mark(end, closed + len(ANSWER_CLOSE), (end + len(ANSWER_OPEN), closed), is_box=False))
    return marks


def _last_boxes(text: str, start: int, end: int) -> list[_Mark]:
    if (last := text.rfind("\\boxed", start, end)) < 0:
        return []
    boxes = find_groups(text, {"boxed"}, max(start, last - _BOX_REACH), min(end, last + _BOX_REACH))
    return [_Mark(box.command, box.end + 1, (box.start, box.end), is_box=True) for box in boxes]


def _offers_both(gap: str, boxes: bool) -> bool:
    """Whether the words between two answers keep the first on offer, where a correction would withdraw it.

    Boxes side by side are a list. Tags after a box, or after other tags, are the last word unless something joins them.
    """
    if len(gap) <= _BOX_REACH and _LISTING.fullmatch(gap):
        return boxes or bool(_JOINT.search(gap))
    return len(gap) <= _MAX_GAP and bool(_ALTERNATIVE.search(gap)) and not _RETRACTION.search(gap)


def _with_rivals(text: str, marks: list[_Mark], start: int, end: int) -> Span:
    """The content of the last mark, or the stretch that also holds whatever is offered beside it."""
    first = last = marks[-1]
    content = _content(text, last)
    offered = {text[slice(*content)].strip()}
    for mark in reversed(marks[:-1]):
        if mark.end > first.start:  # nested
            continue
        if not _offers_both(text[mark.end : first.start], mark.is_box and first.is_box):
            break
        first = mark
        offered.add(text[slice(*_content(text, mark))].strip())
    reach = max(start, first.start - _MAX_GAP)
    may_have_rival = "or" in text[reach : first.start] or "not" in text[reach : first.start]  # spares a slow search
    before = _RIVAL_BEFORE.search(text, reach, first.start) if may_have_rival else None
    after = _RIVAL_AFTER.match(text, last.end, min(end, last.end + _MAX_GAP))
    if len(offered) == 1 and not before and not after:
        return content
    return before.start() if before else first.start, after.end() if after else last.end


def _content(text: str, mark: _Mark) -> Span:
    """What a mark holds. In answer tags that is their box, unless they also offer something else."""
    start, end = mark.content
    boxes = [] if mark.is_box or end - start > _BOX_REACH else _last_boxes(text, start, end)
    if len({text[slice(*box.content)].strip() for box in boxes}) != 1:
        return mark.content
    rest = f"{text[start : boxes[-1].start]} {text[boxes[-1].end : end]}"
    return (
        mark.content
        if _HEDGE.search(rest) or (_VALUE.search(rest) and not _WORKING.search(rest))
        else boxes[-1].content
    )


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
    return bool(boxes and text[slice(*boxes[-1].content)].strip())
