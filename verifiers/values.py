"""The shapes that an answer can take, and when two of them say the same."""

from dataclasses import dataclass
from fractions import Fraction
from math import gcd
from typing import ClassVar

from .formula import Formula
from .number import Quantity


@dataclass(frozen=True)
class Text:
    key: str
    kind: ClassVar = "text"


@dataclass(frozen=True)
class Scalar:
    readings: list[Quantity]

    @property
    def formula(self) -> Formula:
        return self.readings[0].formula

    @property
    def kind(self) -> str:
        return "formula" if self.formula.variables else "number"


@dataclass(frozen=True)
class Clock:
    hour: int
    rest: tuple[int, int]  # minutes and seconds
    half: str  # "a", "p" or nothing
    kind: ClassVar = "time"


@dataclass(frozen=True)
class Ratio:
    terms: list[Formula]
    kind: ClassVar = "ratio"


@dataclass(frozen=True)
class Relation:
    """`difference operator 0`, where the operator is =, ≠, < or ≤."""

    operator: str
    difference: Formula
    kind: ClassVar = "relation"


@dataclass(frozen=True)
class Named:
    """x = 5, Area = 9 cm², or x > 3 as x and an interval. y = 2x + 1 is a relation as well."""

    name: str
    value: "Value"
    relation: Relation | None = None

    @property
    def kind(self) -> str:
        return self.value.kind


@dataclass(frozen=True)
class Row:
    """A tuple, an interval or a bracketed list: order and brackets matter."""

    brackets: str
    items: list["Value"]
    kind: ClassVar = "tuple or interval"


@dataclass(frozen=True)
class Bag:
    """Items in any order: several values, a set, a union, or the two sides of a symmetric relation."""

    joint: str  # "," for values and sets, else the LaTeX command between the items
    items: list["Value"]
    listed: bool = False  # plainly, with no braces and no "or", so that it may be a tuple without its brackets
    kind: ClassVar = "set"


type Value = Text | Scalar | Clock | Ratio | Relation | Named | Row | Bag


def same(answer: Value, gold: Value) -> bool:
    match answer, gold:
        case Scalar(), Scalar():
            return any(given.matches(expected) for given in answer.readings for expected in gold.readings)
        case (
            (Named(relation=Relation() as a) | (Relation() as a)),
            (Named(relation=Relation() as b) | (Relation() as b)),
        ) if not isinstance(gold, Named) or gold.kind == "formula":  # the unsolved 2x = 10 does not answer x = 5
            factor = a.difference.factor_over(b.difference) if a.operator == b.operator else None
            return factor is not None and (factor > 0 or a.operator in "=≠")
        case Named(), Named():
            return _same_name(answer.name, gold.name) and same(answer.value, gold.value)
        case Named(), _:
            return same(answer.value, gold)
        case _, Named():
            return same(answer, gold.value)
        case Row(), Row():
            return answer.brackets == gold.brackets and _in_order(answer.items, gold.items)
        case Bag(listed=True), Row(brackets="[]" | "()"):
            return _in_order(by_name(answer.items) or answer.items, gold.items)
        case Row(brackets="()"), Bag(joint=","):
            return bool(named := by_name(gold.items)) and _in_order(answer.items, named)
        case Bag(), Bag():
            if bool(by_name(answer.items)) != bool(by_name(gold.items)):  # "2, 1" is not "x = 1, y = 2"
                return _in_order(by_name(answer.items) or answer.items, by_name(gold.items) or gold.items)
            return answer.joint == gold.joint and _in_any_order(answer.items, gold.items)
        case Clock(), Clock():
            return _same_time(answer, gold)
        case Scalar(), Clock(half="", rest=(minutes, 0)) if minutes >= 10 and gcd(gold.hour, minutes) == 1:
            return same(answer, Scalar([Quantity(Formula(Fraction(gold.hour, minutes)))]))  # 5:12 is also a ratio
        case Clock(half="", rest=(minutes, 0)), Scalar() if minutes >= 10 and gcd(answer.hour, minutes) == 1:
            return same(gold, answer)
        case Ratio(), Ratio():
            return _same_ratio(answer.terms, gold.terms)
        case Ratio(terms=[top, bottom]), Scalar():
            return same(Scalar([Quantity(top.apply("/", bottom.tree))]), gold)
        case Scalar(), Ratio(terms=[top, bottom]):
            return same(answer, Scalar([Quantity(top.apply("/", bottom.tree))]))
    return isinstance(gold, Text) and answer == gold and bool(gold.key)


def _same_name(a: str, b: str) -> bool:
    """A word may be shortened to its initial: A for Area. And y stands for any function of x."""
    short, long = sorted((a, b), key=len)
    if short == "y" and long.endswith("(x)"):
        return True
    return a == b or (len(long) > 2 and long.isalpha() and short.lower() in (long.lower(), long[0].lower()))


def by_name(items: list[Value]) -> list[Value]:
    """The items sorted by name, if they give values to different variables. x_1 and x_2 are two values of one."""
    named = [item for item in items if isinstance(item, Named)]
    if len({item.name.partition("_")[0] for item in named}) < len(items):
        return []
    return [*sorted(named, key=lambda item: item.name)]


def _in_order(answers: list[Value], golds: list[Value]) -> bool:
    return len(answers) == len(golds) and all(map(same, answers, golds))


def _in_any_order(answers: list[Value], golds: list[Value]) -> bool:
    if len(answers) != len(golds):
        return False
    unused = list(answers)
    for gold in golds:
        if (index := next((i for i, answer in enumerate(unused) if same(answer, gold)), None)) is None:
            return False
        del unused[index]
    return True


def _same_time(a: Clock, b: Clock) -> bool:
    hours = [clock.hour % 12 + 12 * (clock.half == "p") if clock.half else clock.hour for clock in (a, b)]
    return a.rest == b.rest and (hours[0] == hours[1] or (a.hour == b.hour and not (a.half and b.half)))


def _same_ratio(answers: list[Formula], golds: list[Formula]) -> bool:
    """Equal up to a factor, unless the gold could be reduced and is not: 2:2 is a score."""
    if len(answers) != len(golds):
        return False
    if all(map(Formula.equals, answers, golds)):
        return True
    whole = [int(term.tree) for term in golds if isinstance(term.tree, Fraction) and term.tree.denominator == 1]
    if 0 in whole or (len(whole) == len(golds) and gcd(*whole) > 1):
        return False
    pairs = zip(answers[1:], golds[1:], strict=True)
    return all(a.apply("/", answers[0].tree).equals(b.apply("/", golds[0].tree)) for a, b in pairs)
