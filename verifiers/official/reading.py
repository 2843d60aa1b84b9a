"""The text that an official rule is applied to, and the small readings that several rules share."""

import math
import re
from collections.abc import Sequence
from decimal import localcontext
from string import ascii_uppercase

from ..arithmetic import CONTEXT
from ..choices import named_options
from ..extract import extract_answer
from ..formula import Formula, read_formula
from ..listing import label_runs, texts_after
from ..number import read_quantities
from ..reply import ANSWER_CLOSE, ANSWER_OPEN, find_answer, without_thinking
from ..text import clean

LETTERS = ascii_uppercase
MAX_REPLY = 12_000  # of a longer reply only the two ends are read, which bounds the work of every rule
MAX_VALUE = 200  # characters of one number or formula

_AS_TEXT = re.compile(r"\\text(?:bf)?\{([^{}]*)\}")
_LABEL = re.compile(r"\(([A-Z])\)|^[ \t]*([A-Z]) ?[.:]", re.MULTILINE)


def unwrap(response: str) -> str:
    """The marked answer, or else all that the reply says outside its thinking."""
    if find_answer(response) is None:
        return visible(response)
    answer = clip(extract_answer(response) or "")
    return words[1].strip() if (words := _AS_TEXT.fullmatch(answer)) else answer  # a box needs this round words


def readings(response: str) -> list[str]:
    """Where to look for an option, in order: a box may hold only a value, with the letter beside it."""
    text = unwrap(response)
    return [text] if ANSWER_CLOSE in response or not text else list(dict.fromkeys([text, visible(response)]))


def visible(response: str) -> str:
    """The reply without its thinking and tags. Nothing is left of one that was cut off while it thought."""
    text = without_thinking(response)
    return clip(text.replace(ANSWER_OPEN, " ").replace(ANSWER_CLOSE, " ").strip())


def clip(text: str, limit: int = MAX_REPLY) -> str:
    return text if len(text) <= limit else f"{text[: limit // 4]}\n[...]\n{text[limit // 4 - limit :]}"


def as_float(text: str) -> float | None:
    """What Python's `float` reads, as the official scripts do, unless it is infinite or NaN."""
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def formula_value(text: str) -> float | None:
    """The value of arithmetic such as `2\\sqrt{3}`, with no unit and no variable."""
    with localcontext(CONTEXT):
        return _constant(read_formula(text)) if len(text) <= MAX_VALUE else None


def quantity_value(text: str) -> float | None:
    """The value of an answer such as "x = 2√3 cm", whatever its name and unit."""
    text = re.split(r"=|\\approx", clean(text))[-1].strip()
    with localcontext(CONTEXT):
        readings = read_quantities(text) if 0 < len(text) <= MAX_VALUE else []
        return _constant(readings[0].formula) if readings else None


def _constant(formula: Formula | None) -> float | None:
    constant = formula.constant if formula else None
    return float(constant) if constant is not None and -(10**300) < constant < 10**300 else None


def letter_index(letter: str, count: int) -> int | None:
    """The index of a capital among `count` options."""
    return LETTERS.index(letter) if len(letter) == 1 and letter in LETTERS[:count] else None


def sole_option(answer: str, choices: Sequence[str]) -> int | None:
    """The one option that the whole of `answer` names, by the strict verifier's reading."""
    named = named_options(answer, choices[: len(LETTERS)]) if len(answer) <= 2 * MAX_VALUE else set()
    return min(named) if len(named) == 1 else None


def gold_options(golds: Sequence[str], choices: Sequence[str]) -> set[int]:
    """The right options, where a gold is a letter or else an option's text."""
    indices = [letter_index(gold.strip(), len(LETTERS)) for gold in golds]
    named = [sole_option(gold, choices) if index is None else index for gold, index in zip(golds, indices, strict=True)]
    return {index for index in named if index is not None}


def written_options(question: str) -> list[str]:
    """The options that a question lists, as "(A) 3 (B) 4" or on lines such as "A:3"."""
    runs = label_runs(question, _LABEL)
    return [text.strip(" \t\r\n,;") for text in texts_after(runs[-1])] if runs and len(runs[-1]) > 1 else []
