"""Decide whether two answers say the same. The gold sets the kind of comparison, and text takes whatever is left."""

import re
from decimal import Decimal, localcontext
from functools import lru_cache

from .arithmetic import CONTEXT
from .structure import DECIMAL, read
from .text import MAX_CHARS, clean, fold
from .values import Text, same

_read = lru_cache(maxsize=1024)(read)  # a gold and its options come again with every rollout

_MIXED_NUMBER = re.compile(r"\A(-?\d+) and (\d+/\d+)")
_EXPLAINED_YES_NO = re.compile(r"(yes|no|true|false)(?:[,.!:;]| -) (.+)", re.IGNORECASE)
_WAVERING = re.compile(
    r"(?i)\b(?:yes|no|true|false|or|but|maybe|perhaps|possibly|probably|sure|know|tell|depends|either|unless|determine)\b"
)
_YES_NO = Text("yes"), Text("no")


def compare(answer: str, gold: str) -> tuple[bool, str]:
    """Whether `answer` equals `gold`, and the kind that they were compared as."""
    answer, gold = clean(answer), clean(gold)
    if max(len(answer), len(gold)) > MAX_CHARS:
        return answer == gold, "text"
    if DECIMAL.fullmatch(answer) and DECIMAL.fullmatch(gold):  # as most answers are
        return Decimal(answer) == Decimal(gold), "number"
    with localcontext(CONTEXT):
        expected = _read(gold)
        if expected in _YES_NO and (explained := _EXPLAINED_YES_NO.fullmatch(answer)):
            answer = answer if _WAVERING.search(explained[2]) else explained[1]
        elif expected.kind == "number":  # where several values are expected, "3 and 3/4" is two of them
            answer = _MIXED_NUMBER.sub(r"\1 \2", answer)
        elif expected.kind == "ratio":
            answer = answer.replace(" to ", ":")
        equal = same(_read(answer), expected)
    if not equal and expected.kind != "number" and not _case_matters(gold, expected.kind):
        equal = bool(key := fold(gold)) and fold(answer) == key  # "N/A" reads as a formula, and is still "n/a"
    return equal, expected.kind


def _case_matters(gold: str, kind: str) -> bool:
    """R - r is not r - R."""
    return kind != "text" and len(set(gold)) != len(set(gold.lower()))
