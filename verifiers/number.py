"""Read an answer as one quantity: a formula, and perhaps a unit. Nothing is rounded and no unit is converted."""

import re
from fractions import Fraction
from typing import NamedTuple

from .formula import Formula, read_formula
from .syntax import FUNCTIONS, KEYWORDS, is_word
from .units import PERCENT, counted_noun, unit_name
from .words import NUMBER_WORDS, SCALES, spelled_number

_CURRENCY = re.compile(r"([+-]?) ?(?:US)?([$€£¥₹]|USD|EUR|GBP) ?(.+)")
_SPELLINGS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"^(?:negative|minus) ", "-"),
        (r"^(\d+)(?:st|nd|rd|th)$|^(?:in )?(?:year |(?<=in )the year )?([12]\d{3})$", r"\1\2"),
        (r"^(\d+) ?° ?([0-5]?\d) ?'$", r"\1 \2/60°"),  # degrees and minutes
        (r"(?<=\d) \(([a-z]{2,}(?:\^\{?\d\}?)?)\)$", r" \1"),  # a unit in brackets
    ]
]
_SCALED = re.compile(rf"(.+?) ?({'|'.join(SCALES)})", re.IGNORECASE)
_UNIT_START = re.compile(r"(?<![a-zA-Z\\])(?:\* ?(?=°))?(?:[^\W\d_]|[%°$€£¥₹¢]|\\[a-zA-Z]|\{(?=[a-z]{3}))")
_OPENING_WORD = re.compile(r"[a-zA-Z]{3,}")
_OPENERS = {*NUMBER_WORDS, *KEYWORDS, "half", "negative", "minus", "year", "usd", "eur"}
_MAX_UNIT_CHARS = 40
_ALGEBRAIC = re.compile(r"[a-fh-ln-zK](?![a-zA-Z/])")  # set against the digits, these are no unit: the 1990s, 2h, 5K


class Quantity(NamedTuple):
    """A value as it was written, so 35 for "35%", and the name of its unit."""

    formula: Formula
    unit: str | None = None

    def matches(self, gold: "Quantity") -> bool:
        """Whether the values are equal and the units do not conflict. 35% matches 35 and 0.35, but 500% not 5."""
        if self.unit and gold.unit and self.unit != gold.unit:
            return False
        if gold.formula.is_numeral and self.formula.has_working:  # or copying out the question would answer it
            return False
        if self.formula.equals(gold.formula):
            return True
        if {self.unit, gold.unit} != {PERCENT, None}:
            return False
        percent, share = (self.formula, gold.formula) if self.unit else (gold.formula, self.formula)
        is_count = isinstance(share.tree, Fraction) and share.tree.denominator == 1 and share.tree > 1
        return not is_count and percent.apply("/", Fraction(100)).equals(share)


def read_quantities(text: str) -> list[Quantity]:
    """Each way to read cleaned text as a quantity: "2m" is two metres, or twice m."""
    opening = _OPENING_WORD.match(text)
    if opening and (word := opening[0].lower()) not in _OPENERS and is_word(word) and word[:-1] not in FUNCTIONS:
        return []  # prose, which is most of what is read, and is spared the search for a unit
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    currency = None
    if match := _CURRENCY.fullmatch(text):
        text, currency = match[1] + match[3], unit_name(match[2])
    whole = _amount(text)
    if whole and not whole.variables:
        return [Quantity(whole, currency)]
    readings = [Quantity(whole)] if whole and not currency else []
    for start in _UNIT_START.finditer(text, max(1, len(text) - _MAX_UNIT_CHARS)):
        head, tail = text[: start.start()], text[start.start() :].strip("*{} ")
        if "{" in tail and "}" not in tail:  # the brace of cm^{2} went with the others
            tail += "}"
        spaced = head.endswith(" ")
        unit = unit_name(tail) or (counted_noun(tail) if spaced else None)
        if not unit or (not spaced and _ALGEBRAIC.match(tail)) or currency not in (None, unit):
            continue
        # After a variable, only a unit that could not itself be one counts: (x + 1) cm, but not x m.
        if (amount := _amount(head.strip())) and (not amount.variables or (len(unit) > 1 and unit_name(tail))):
            return [Quantity(amount, unit), *(readings if len(tail.partition("^")[0]) == 1 else [])]
    return readings


def _amount(text: str) -> Formula | None:
    if (match := _SCALED.fullmatch(text)) and (amount := _unscaled(match[1])) and amount.is_numeral:
        scaled = amount.apply("*", Fraction(SCALES[match[2].lower()])).constant
        return None if scaled is None else Formula(scaled)
    return _unscaled(text)


def _unscaled(text: str) -> Formula | None:
    if (value := spelled_number(text.removeprefix("-"))) is None:
        return read_formula(text)
    return Formula(-value if text.startswith("-") else value)
