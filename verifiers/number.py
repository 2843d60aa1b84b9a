"""Read an answer as an exact rational with an optional unit.

The whole answer must be the number: nothing is fished out of a longer expression, and nothing is rounded.
"""

import re
from dataclasses import dataclass
from fractions import Fraction

from .text import MAX_CHARS, clean
from .units import PERCENT, unit_name

_DECIMAL = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)"
_EXPONENT = r"[+-]?\d{1,3}"  # three digits keep every integer small
_TIMES_TEN_TO_THE = r"\ ?(?:\\times|\\cdot|[x*·])\ ?10\ ?\^\ ?"
_QUANTITY = re.compile(
    rf"""
    (?P<sign>[+-]?)\ ? (?:(?P<currency>[$€£¥₹])\ ?)? (?P<inner_sign>[+-]?)
    (?:
        (?:(?P<whole>\d+)\ )? (?P<top>{_DECIMAL}) \ ?/\ ? (?P<bottom>-?{_DECIMAL})
      | (?P<decimal>{_DECIMAL})
        (?: e(?P<e>{_EXPONENT}) | {_TIMES_TEN_TO_THE} (?P<power>{_EXPONENT}|\{{\ ?{_EXPONENT}\ ?\}}) )?
    )
    (?:\ (?P<scale>thousand|million|billion|trillion)\b)?
    (?P<unit>.*)
    """,
    re.VERBOSE | re.ASCII,
)
# Each argument is a signed number in braces or one bare digit. No digit may follow, or it would join the denominator.
_LATEX_FRACTION = re.compile(
    r"\\frac ?(?:\{ ?(-?) ?([\d.,]+) ?\}|(\d)) ?(?:\{ ?(-?) ?([\d.,]+) ?\}|(\d)(?![\d.,]))(?![\d.,e])"
)
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}


@dataclass(frozen=True)
class Quantity:
    """A value as it was written, so 35 for "35%", and the name of its unit."""

    value: Fraction
    unit: str | None = None

    def matches(self, other: "Quantity") -> bool:
        """Whether the values are equal and the units do not conflict. 35% matches both 35 and 0.35."""
        if self.unit and other.unit:
            return self == other
        return self.value == other.value or self._without_percent() == other._without_percent()

    def _without_percent(self) -> Fraction:
        return self.value / 100 if self.unit == PERCENT else self.value


def parse_quantity(text: str) -> Quantity | None:
    """The quantity that `text` spells, or None if it spells anything else."""
    text = clean(text).lower()
    if len(text) > MAX_CHARS:
        return None
    match = _QUANTITY.fullmatch(_LATEX_FRACTION.sub(_as_plain_fraction, text).replace("  ", " ").strip())
    if not match or (match["sign"] and match["inner_sign"]) or (value := _magnitude(match)) is None:
        return None
    # Set against the digits, a single letter other than g or m is no unit: the 1990s, 2n.
    if re.fullmatch(r"[a-fh-ln-z](?:\^.*)?", match["unit"]):
        return None
    units = {unit_name(unit.strip()) for unit in (match["currency"], match["unit"]) if unit}
    if None in units or len(units) > 1:
        return None
    return Quantity(-value if "-" in (match["sign"], match["inner_sign"]) else value, next(iter(units), None))


def _as_plain_fraction(match: re.Match[str]) -> str:
    """`4\\frac{1}{2}` becomes `4 1/2`, so that one grammar reads both."""
    top_sign, top, top_digit, bottom_sign, bottom, bottom_digit = match.groups("")
    return f" {top or top_digit}/{'-' if top_sign != bottom_sign else ''}{bottom or bottom_digit}"


def _magnitude(match: re.Match[str]) -> Fraction | None:
    exponent = int((match["e"] or match["power"] or "0").strip("{}")) + _SCALES.get(match["scale"], 0)
    value = _decimal(match["decimal"]) if match["decimal"] else _fraction(match["whole"], match["top"], match["bottom"])
    return None if value is None else value * Fraction(10) ** exponent


def _fraction(whole: str | None, top: str, bottom: str) -> Fraction | None:
    if _decimal(bottom) == 0:
        return None
    part = _decimal(top) / _decimal(bottom)
    if whole is None:
        return part
    # Only a proper fraction makes a mixed number; 2\frac{3}{2} may as well be a product.
    return int(whole) + part if (top + bottom).isdigit() and part < 1 else None


def _decimal(digits: str) -> Fraction:
    return Fraction(digits.replace(",", ""))
