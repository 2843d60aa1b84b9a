"""Decide whether two answers say the same.

The gold sets the kind of comparison. Each kind declines a gold that it cannot read, and text takes whatever is left,
so a formula matches only its own spelling. A new kind is one more function in `_KINDS`.
"""

from collections.abc import Callable

from .number import parse_quantity
from .text import fold


def _same_number(answer: str, gold: str) -> bool | None:
    if (expected := parse_quantity(gold)) is None:
        return None
    given = parse_quantity(answer)
    return given is not None and given.matches(expected)


_KINDS: dict[str, Callable[[str, str], bool | None]] = {"number": _same_number}


def compare(answer: str, gold: str) -> tuple[bool, str]:
    """Whether `answer` equals `gold`, and the kind that they were compared as."""
    for kind, same in _KINDS.items():
        if (equal := same(answer, gold)) is not None:
            return equal, kind
    key = fold(gold)
    return bool(key) and fold(answer) == key, "text"
