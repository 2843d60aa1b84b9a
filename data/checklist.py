"""A row's checklist: one column of items, or a column of questions and one of answers, as PEARL's authors have."""

import re
from collections.abc import Iterable
from typing import Any

from .answers import unboxed
from .fields import Fields, fold, is_empty
from .problem import Check
from .schemas import SEVERAL

MAX_CHECKS = 32  # they are all asked in one prompt, and answered in one reply
_TAG = re.compile(r"<\s*+(?P<closes>/?)\s*+(?P<kind>[qa])(?P<number>[0-9]{1,6})\s*+>", re.IGNORECASE)
_PICTURE = re.compile(r"<image>\s*")  # the authors' questions have it; when ours are asked, the pictures come first
_NAME = re.compile(r"[\w-]*(?: question| answer)?", re.ASCII | re.IGNORECASE)  # a key that is itself no question
_KEYS = (("question", "answer"), ("questions", "answers"), ("q", "a"))
_EXAMPLE = '[{"question": "How many bars are there?", "answer": "4"}]'

type Numbered = dict[int, Any]


class Malformed(Exception):
    """The cause alone, as the checklist may be a row's or a model's."""


def read_checklist(fields: Fields, column: str, answers_column: str | None) -> tuple[Check, ...]:
    try:
        answers = _column(fields, answers_column, "a") if answers_column else {}
        questions, answers = (_column(fields, column, "q"), answers) if answers else _one_column(fields, column)
        pairs = _paired(questions, answers)
    except Malformed as cause:
        names = " and ".join(repr(name) for name in (column, answers_column) if name)
        raise fields.error(f"the checklist in {names}: {cause}") from None
    return tuple(
        Check(_bare(fields.as_text(column, question)), _bare(fields.as_text(answers_column or column, answer)))
        for question, answer in pairs
    )


def tagged_checklist(text: str) -> tuple[Check, ...]:
    """From `<q1>…</q1><a1>…</a1><q2>…`, in any order."""
    return tuple(Check(*map(_bare, pair)) for pair in _paired(*_tagged(text)))


def _bare(text: str) -> str:
    return unboxed(_PICTURE.sub("", text).strip())


def _paired(questions: Numbered, answers: Numbered) -> list[tuple[Any, Any]]:
    numbers = sorted(questions.keys() | answers.keys())
    if len(numbers) > MAX_CHECKS:
        raise Malformed(f"it has {len(numbers):,} items, and the limit is {MAX_CHECKS}")
    for number in numbers:
        for name, value in (("question", questions.get(number)), ("answer", answers.get(number))):
            if is_empty(_bare(value) if isinstance(value, str) else value):
                raise Malformed(f"item {number} has no {name}")
            if isinstance(value, list | tuple | dict):
                raise Malformed(f"the {name} of item {number} must be text or a number, not {value!r:.60}")
    return [(questions[number], answers[number]) for number in numbers]


def _column(fields: Fields, column: str, kind: str) -> Numbered:
    """Questions alone, or answers alone: tagged, a list, a single one, or one in each of several columns."""
    if SEVERAL in column:
        cells = _counted(fields.value(name) for name in column.split(SEVERAL))
        return {number: cell for number, cell in cells.items() if not is_empty(cell)}
    items = fields.items(column)
    if not _is_tagged(items):
        return _counted(items)
    questions, answers = _tagged("".join(items))
    if not (numbered := questions if kind == "q" else answers):
        raise Malformed(f"{column!r} has no <{kind}1>…</{kind}1>")
    return numbered


def _one_column(fields: Fields, column: str) -> tuple[Numbered, Numbered]:
    if SEVERAL in column:
        return _column(fields, column, "q"), {}
    items = fields.items(column)
    if _is_tagged(items):
        return _tagged("".join(items))
    if len(items) == 1 and isinstance(mapping := items[0], dict):
        lists = _named(mapping)
        if lists and all(isinstance(each, list) for each in lists):  # as `datasets` stores a list of items
            return _counted(lists[0]), _counted(lists[1])
        if not lists and not any(_NAME.fullmatch(str(key)) for key in mapping):
            return _counted(mapping), _counted(mapping.values())
    if len(items) == 1 and isinstance(items[0], str) and items[0].lstrip().startswith(("[", "{")):
        raise Malformed(f"it is not valid JSON: {items[0]!r:.60}; write {_EXAMPLE}")
    pairs = []
    for number, item in enumerate(items, 1):
        pair = _named(item) if isinstance(item, dict) else item
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise Malformed(
                f"item {number} is not a question with its answer, but {item!r:.60}; "
                f"write {_EXAMPLE}, or add ,checklist= to the source to read none"
            )
        pairs.append(pair)
    return _counted(pair[0] for pair in pairs), _counted(pair[1] for pair in pairs)


def _named(item: dict[Any, Any]) -> tuple[Any, Any] | None:
    """Its question and answer, if it has a key for either. Other keys, such as a skill, are passed over."""
    values = {fold(str(key)): value for key, value in item.items()}
    return next(((values.get(q), values.get(a)) for q, a in _KEYS if q in values or a in values), None)


def _counted(values: Iterable[Any]) -> Numbered:
    return dict(enumerate(values, 1))


def _is_tagged(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items) and any(map(_TAG.search, items))


def _tagged(text: str) -> tuple[Numbered, Numbered]:
    """The questions and the answers. Text outside the tags is passed over, as the prompt around them is ours."""
    found: dict[str, Numbered] = {"q": {}, "a": {}}
    tags = _TAG.finditer(text)
    for opening in tags:
        kind, number, closing = opening["kind"].lower(), int(opening["number"]), next(tags, None)
        if opening["closes"]:
            raise Malformed(f"</{kind}{number}> closes nothing")
        if not (closing and closing["closes"] and (closing["kind"].lower(), int(closing["number"])) == (kind, number)):
            raise Malformed(f"<{kind}{number}> is not closed by </{kind}{number}>")
        if number in found[kind]:
            raise Malformed(f"<{kind}{number}> appears twice")
        found[kind][number] = text[opening.end() : closing.start()]
    return found["q"], found["a"]
