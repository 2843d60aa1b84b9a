"""A row's gold answers: from a column of their own, or from the end of its trace."""

import re
from typing import Any

from .fields import Fields, is_empty, literal

_TEXTS = re.compile(r"""\s*\[\s*['"]""")  # a list of golds that was saved in a CSV cell
_TARGET = re.compile(r"""\s*\{\s*['"]target['"]""")
_UP_TO_LAST_RESULT = re.compile(r"\A.*</(?:tool_response|information)>", re.DOTALL)
_FINAL_ANSWER = re.compile(r"\s*(final answer\s*:)?", re.IGNORECASE)


def read_golds(fields: Fields, name: str | None, needs_answer: bool, boxed: bool) -> tuple[str, ...]:
    """The answer and any others in its column; nothing if the row has no answer that is text."""
    if not name or (value := fields.value(name)) is None or (not needs_answer and is_empty(value)):
        return ()
    if isinstance(value, str) and not boxed and value.lstrip()[:1] not in "[{":  # as most answers are
        return (fields.as_text(name, value).strip(),)
    may_list = name.lower() != "answer"  # under that name, a list could mean any of these or all
    if isinstance(value, str) and _TARGET.match(value):
        value = literal(fields.as_text(name, value).strip())
    if isinstance(value, dict) and list(value) == ["target"]:  # Search-R1's
        value, may_list = value["target"], True
    if may_list and isinstance(value, str) and _TEXTS.match(value):
        value = literal(fields.as_text(name, value).strip())
    values = value if may_list and _are_alternatives(value) else [value]
    if values and isinstance(values[0], list | dict):
        if needs_answer:
            raise fields.error(f"{name!r} must be text or a number, not {value!r:.60}; other answers go in 'aliases'")
        fields.unread["answer"] = value  # for a user's own reward
        return ()
    golds = [fields.as_text(name, gold).strip() for gold in values]
    if boxed:
        golds = [unboxed(gold) for gold in golds]
    return tuple(dict.fromkeys(filter(None, golds)))


def stated_answer(response: str) -> str:
    """What a trace ends with, in tags or in a box; nothing if it has neither."""
    _, opened, answer = _UP_TO_LAST_RESULT.sub("", response).rpartition("</think>")[2].rpartition("<answer>")
    if opened:
        return unboxed(_FINAL_ANSWER.sub("", answer.partition("</answer>")[0], count=1).strip())
    _, opened, answer = answer.rpartition("\\boxed{")
    return answer[: _closing_brace(answer) or 0].strip() if opened else ""


def unboxed(answer: str) -> str:
    """The inside of an answer that is one box and nothing else."""
    before, opened, inside = answer.strip("$ ").partition("\\boxed{")
    return inside[:-1].strip() if opened and not before and _closing_brace(inside) == len(inside) - 1 else answer


def _closing_brace(text: str) -> int | None:
    depth = 1
    for mark in re.finditer(r"\\.|[{}]", text):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return mark.start()
    return None


def _are_alternatives(value: Any) -> bool:
    """Several numbers are more likely a point or a box, of which any one number must not pass for the whole."""
    return isinstance(value, list) and (len(value) < 2 or all(isinstance(item, str) for item in value))
