"""Read the shape of a cleaned answer, from the outside in: lists, relations, brackets, ratios, then one quantity.

A part that is none of these is text, so reading never fails.
"""

import re
from collections.abc import Sequence
from fractions import Fraction

from .formula import Formula, read_formula
from .number import Quantity, read_quantities
from .text import DOUBT, fold
from .values import Bag, Clock, Named, Ratio, Relation, Row, Scalar, Text, Value, by_name, same
from .words import spelled_number

MAX_DEPTH = 4  # of brackets round lists
MAX_ITEMS = 40  # separators, of any kind
MAX_COSTLY = 20  # powers, roots and functions

DECIMAL = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_PROSE = re.compile(r"(?: [A-Za-z]{2,}+){8}")  # more words in a row than any name, number and unit take
_COSTLY = re.compile(r"\^|\*\*|sqrt|sin|cos|tan|cot|sec|csc|l[ng]|log|exp|binom|!")
_SEPARATOR = re.compile(r"[,;:=<>&]| and | or |\\(?:cup|pm|mp|le|ge|approx)")
_BRACKET = r"(?P<open>[(\[{])|(?P<close>[)\]}])|"
_LIST = re.compile(_BRACKET + r"(?:[,;] ?| )(?:and|or|&) |;|(?<!\d),|,(?!\d{3}(?!\d))|(?<=\d{4}),")
_TIGHT_LIST = re.compile(_BRACKET + ",")
_SYMMETRIC = re.compile(_BRACKET + r"\\(?:cup|cong|sim|parallel|perp)(?![a-z])|(?<=[)\]]) ?U ?(?=[(\[])")
_RELATION = re.compile(_BRACKET + r"[<>!]=|[=<>]|\\(?:le|ge|ne|lt|gt|in|approx)(?![a-z])")
_COLON = re.compile(_BRACKET + ":")
_OPERATORS = {"<=": "≤", ">=": "≥", "!=": "≠", r"\le": "≤", r"\ge": "≥", r"\ne": "≠", r"\lt": "<", r"\gt": ">"}
_MIRRORED = {">": "<", "≥": "≤"}

_ENCLOSED = re.compile(r"(\\?\{|[(\[])(.*?)(\\?\}|[)\]])")
_SET_BUILDER = re.compile(r" ?[a-z] ?(?:\||:|\\mid) ?(.+)")
_NAME = re.compile(
    r"(?:m? ?\\angle ?\w{1,3}|\\overline ?\{ ?[A-Z]{2} ?\}|[A-Z]{2,4}|[A-Za-z]{3,}(?: [A-Za-z]+){0,4}"
    r"|(?:[A-Za-z]|\\(?!pi|infty)[A-Za-z]+)(?: ?_ ?(?:\w+|\{[^{}]+\}))?'?(?: ?\( ?-?\w+ ?\))?)"
)
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d))? ?(?:([ap])\.? ?m)?|(\d\d?) ?(?:([ap])\.?m|o'clock)", re.I)
_RESTATED = re.compile(r"([^()]+) \((?:or |i\.e\.,? )?([^()]+)\)")
_LABELLED = re.compile(r"([A-Za-z]{3,}(?: [A-Za-z]+){0,4}): (.+)")
_POINT = re.compile(r"(?:([A-Z]) ?|\([a-z](?:, ?[a-z])+\) ?= ?)(\(.+,.+\))")
_RANGE_OR_DATE = re.compile(r"[\d.,]+%?(?: ?- ?[\d.,]+%?)+(?: [a-zA-Z ]{2,})?|\d+/\d+/\d+")
_SEASON = re.compile(r"((?:19|20)\d\d)/(\d\d|\d{4})")
_INFINITY = re.compile(r"([+-]?) ?(?:\\infty|inf|infinity|oo)", re.IGNORECASE)
_PLUS_MINUS = re.compile(r"\\pm(?![a-z])|\+/-")
_BELOW, _ABOVE = Text(r"-\infty"), Text(r"\infty")


def read(text: str) -> Value:
    if DECIMAL.fullmatch(text):
        return Scalar([Quantity(Formula(Fraction(text)))])
    if _PROSE.search(text) or len(_COSTLY.findall(text)) > MAX_COSTLY or len(_SEPARATOR.findall(text)) > MAX_ITEMS:
        return Text(fold(text))
    if (label := _LABELLED.fullmatch(text)) and _name(label[1]) and (value := _several(label[2], 0)).kind == "number":
        return Named(label[1].replace(" ", ""), value)  # Area: 9
    if (point := _POINT.fullmatch(text)) and isinstance(value := _several(point[2], 0), Row):
        return Named(point[1], value) if point[1] else value  # P(1, 2) and (x, y) = (1, 2)
    return _several(text, 0)


def _split(text: str, pattern: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """The parts between the separators that lie outside all brackets, and those separators."""
    parts, separators, depth, start = [], [], 0, 0
    for match in pattern.finditer(text):
        depth += bool(match["open"]) - bool(match["close"])
        if depth == 0 and not match.lastgroup:
            parts.append(text[start : match.start()].strip())
            separators.append(match[0].strip())
            start = match.end()
    return [*parts, text[start:].strip()], separators


def _several(text: str, depth: int) -> Value:
    if spelled_number(text) is not None:  # one hundred and five
        return _term(text, depth)
    parts, separators = _split(text, _LIST)
    items = [_one(sign, depth) for part in parts for sign in _both_signs(part)]
    if len(items) == 1:
        return items[0]
    if any(separator.endswith("or") for separator in separators):
        # "oak or maple" is not "oak and maple", nor "B or D" "B and D", though two roots may be put either way.
        if any(isinstance(item, Text) for item in items) or any(map(str.isalpha, parts)):
            return Text(fold(text))
        if value := _agreed(items):  # 1/2 or 0.5
            return value
        if spans := _spans_of_one_variable(items):
            return Named(spans[0], Bag(r"\cup", [*spans[1]]))
        return Text(fold(text)) if by_name(items) else Bag(",", items)  # "x = 1 or y = 2" gives neither
    if separators == ["and"] and (spans := _spans_of_one_variable(items)):
        low, high = sorted(spans[1], key=lambda span: span.items[0] == _BELOW)
        if low.items[1] == _ABOVE and high.items[0] == _BELOW:
            return Named(spans[0], Row(low.brackets[0] + high.brackets[1], [low.items[0], high.items[1]]))
    return Bag(",", items, listed=not depth and len(items) == len(parts))


def _agreed(values: Sequence[Value]) -> Value | None:
    """The one value that all of these spell. One with a unit is the measure, or 5 would join 5 cm to 5 m."""
    measure = next((value for value in values if isinstance(value, Scalar) and value.readings[0].unit), values[0])
    return (
        measure if all(value is measure or same(value, measure) or same(measure, value) for value in values) else None
    )


def _both_signs(text: str) -> list[str]:
    if len(_PLUS_MINUS.findall(text)) != 1 or text.startswith(("\\{", "{")):  # a set expands its own items
        return [text]
    return [_PLUS_MINUS.sub(sign, text) for sign in "+-"]


def _spans_of_one_variable(items: list[Value]) -> tuple[str, list[Row]] | None:
    spans = [(item.name, item.value) for item in items if isinstance(item, Named) and isinstance(item.value, Row)]
    if len(spans) < len(items) or any(name != spans[0][0] or len(span.items) != 2 for name, span in spans):
        return None
    return spans[0][0], [span for _, span in spans]


def _one(text: str, depth: int) -> Value:
    sides, operators = _split(text, _RELATION)
    if not operators:
        return _term(text, depth)
    operators = [_OPERATORS.get(operator, operator) for operator in operators]
    equation = set(operators) <= {"=", r"\approx"} or operators == [r"\in"]
    return (_equation if equation else _inequality)(sides, operators, depth) or Text(fold(text))


def _name(text: str) -> str | None:
    if not _NAME.fullmatch(text) or DOUBT.search(text):
        return None
    return re.sub(r"^m ?(?=\\angle)|\\overline|[ {}]", "", text)


def _equation(sides: list[str], operators: list[str], depth: int) -> Value | None:
    if len(sides) == 2 and _name(sides[1]) and not re.search("[A-Za-z]", sides[0].replace("\\frac", "")):
        sides = sides[::-1]  # 5 = x
    name = _name(sides[0])
    relation = None if name and "(" in name else _relation(sides, "=")  # f(x) is no product
    first, *rest = values = [_step(side, depth) for side in (sides[1:] if name or not sides[0] else sides)]
    if not rest:
        if not name:
            return first
        if isinstance(first, Scalar) and name in first.formula.variables:
            return relation
        if len(sides) == 2 and _RANGE_OR_DATE.fullmatch(sides[1]):  # age = 18-34
            return Named(name, _term(sides[1], depth))
        return Named(name, first, relation)
    scalars = [value for value in values if isinstance(value, Scalar) and value.kind == "number"]
    if len(scalars) < len(values):
        return relation
    # Working shown, as in 2 + 3 = 5 or √2 ≈ 1.41: every step has to hold, and then any of them is the answer.
    *steps, last = scalars
    rounded = operators[-1] == r"\approx" and _rounds_to(steps[0], sides[-1], last)
    if not _agreed(steps if rounded else scalars):
        return None
    unit = next((step.readings[0].unit for step in scalars[::-1] if step.readings[0].unit), None)
    if rounded and len(re.findall(r"\d", sides[-1].lstrip("-0."))) < 2:  # 7/2 ≈ 4 would be a try at two answers
        scalars = steps
    value = Scalar([step.readings[0]._replace(unit=step.readings[0].unit or unit) for step in scalars[::-1]])
    return Named(name, value) if name else value


def _step(text: str, depth: int) -> Value:
    """One side of an equation, where 120 - 74 is a difference and no range."""
    formula = read_formula(text) if _RANGE_OR_DATE.fullmatch(text) else None
    return Scalar([Quantity(formula)]) if formula else _term(text, depth)


def _rounds_to(exact: Scalar, written: str, rounded: Scalar) -> bool:
    """Whether a value that is no decimal itself has the decimal `written` as its rounding."""
    places = re.fullmatch(r"-?[\d,]+(?:\.(\d+))?(?:[ %°a-zA-Z].*)?", written)
    error = exact.formula.apply("+", ("-", rounded.formula.tree)).constant
    if not places or error is None or (error and isinstance(exact.formula.tree, Fraction)):
        return False
    half = Fraction(1, 2 * 10 ** len(places[1] or ""))
    return -half <= error <= half


def _relation(sides: list[str], operator: str) -> Relation | None:
    if len(sides) != 2 or not (left := read_formula(sides[0])) or not (right := read_formula(sides[1])):
        return None
    difference = left.apply("+", ("-", right.tree))
    return Relation(operator, difference) if difference.variables else None


def _inequality(sides: list[str], operators: list[str], depth: int) -> Value | None:
    """One that is solved for its variable becomes an interval, so x > 3 is (3, ∞) and the unsolved 2x > 6 is not."""
    if set(operators) <= _MIRRORED.keys():
        sides, operators = sides[::-1], [_MIRRORED[operator] for operator in operators[::-1]]
    if not (set(operators) <= {"<", "≤"} or operators == ["≠"]) or len(sides) > 3:
        return None
    names = [(i, name) for i, side in enumerate(sides) if (name := _name(side))]
    if len(sides) == 3:
        names = [(i, name) for i, name in names if i == 1]
    bounds = [_term(side, depth) for i, side in enumerate(sides) if names and i != names[0][0]]
    if not bounds or (len(sides) == 2 and bounds[0].kind != "number" and bounds[0] not in (_BELOW, _ABOVE)):
        return _relation(sides, operators[0])
    position, name = names[0]
    relation = _relation(sides, operators[0])
    if operators == ["≠"]:
        return Named(name, Bag(r"\cup", [Row("()", [_BELOW, *bounds]), Row("()", [*bounds, _ABOVE])]))
    if len(sides) == 2:
        bounds = [*bounds, _ABOVE] if position else [_BELOW, *bounds]
        operators = [*operators, "<"] if position else ["<", *operators]
    return Named(name, Row("(["[operators[0] == "≤"] + ")]"[operators[1] == "≤"], bounds), relation)


def _term(text: str, depth: int) -> Value:
    parts, joints = _split(text, _SYMMETRIC)
    if len(set(joints)) == 1:
        if joints[0] in ("U", r"\cup"):
            return Bag(r"\cup", [_term(part, depth) for part in parts])
        return Bag(joints[0], [Text(fold(part)) for part in parts])
    if depth < MAX_DEPTH and (enclosed := _enclosed(text, depth + 1)):
        return enclosed
    if clock := _CLOCK.fullmatch(text):
        half = (clock[4] or clock[6] or "").lower()
        return Clock(int(clock[1] or clock[5]), (int(clock[2] or 0), int(clock[3] or 0)), half)
    if infinity := _INFINITY.fullmatch(text):
        return _BELOW if infinity[1] == "-" else _ABOVE
    if text.lower() in (r"\emptyset", "empty set", "the empty set"):
        return Bag(",", [])
    if text in (r"\mathbb{R}", "ℝ"):
        return Row("()", [_BELOW, _ABOVE])
    if restated := _RESTATED.fullmatch(text):  # 1/2 (0.5)
        value = _term(restated[1], depth)
        if value.kind == "number" and (agreed := _agreed([value, _step(restated[2], depth)])):
            return agreed
    parts, colons = _split(text, _COLON)
    if colons and len(terms := [term for part in parts if (term := read_formula(part))]) == len(parts):
        return Ratio(terms)
    readings = [] if _RANGE_OR_DATE.fullmatch(text) or _is_season(text) else read_quantities(text)
    # Letters alone are a word, however short: "no" is not "on".
    if not readings or (readings[0].formula.variables and len(text) > 1 and text.replace(" ", "").isalpha()):
        return Text(fold(text))
    return Scalar(readings)


def _is_season(text: str) -> bool:
    """2019/20 is no fraction."""
    years = _SEASON.fullmatch(text)
    return bool(years and str(int(years[1]) + 1).endswith(years[2]))


def _enclosed(text: str, depth: int) -> Value | None:
    """What lies in one pair of brackets round the whole text, unless they only group a formula."""
    if not (match := _ENCLOSED.fullmatch(text)) or not _is_balanced(inside := match[2].strip()):
        return None
    brackets = match[1][-1] + match[3][-1]
    # With no space after any comma, (1,234) is a pair and not a number.
    parts, _ = _split(inside, _LIST if ", " in inside or ";" in inside else _TIGHT_LIST)
    if brackets == "{}":
        if builder := _SET_BUILDER.fullmatch(inside):
            return _several(builder[1], depth)
        return _several(", ".join(parts), depth) if inside else Bag(",", [])
    if len(parts) > 1:
        return Row(brackets, [_one(part.strip("'\""), depth) for part in parts])
    return _one(inside.strip("'\""), depth) if brackets in ("()", "[]") else None


def _is_balanced(text: str) -> bool:
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return False
    return depth == 0
