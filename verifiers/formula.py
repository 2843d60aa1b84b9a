"""Compare formulas by their values: once if they have no variables, else at a few fixed points."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from zlib import crc32

from .arithmetic import OPERATIONS, Real, divide, equal
from .syntax import NotFormula, Tree, parse

_POINTS = range(5)


@dataclass(frozen=True)
class Formula:
    tree: Tree

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(node for node in _nodes(self.tree) if isinstance(node, str))

    @cached_property
    def values(self) -> list[Real | None]:
        """The value at each point, or None where it is undefined or past the limits."""
        if self.variables:
            return [_value_or_none(self.tree, point) for point in _POINTS]
        return [_value_or_none(self.tree, 0)] * len(_POINTS)

    @property
    def constant(self) -> Real | None:
        return None if self.variables else self.values[0]

    @property
    def is_numeral(self) -> bool:
        """Whether it is a number or a simple fraction, written out."""
        return _is_numeral(self.tree)

    @property
    def has_working(self) -> bool:
        """Whether it adds, subtracts or multiplies two numerals, as 120 - 74 does."""
        operations = (node for node in _nodes(self.tree) if isinstance(node, tuple))
        return any(node[0] in ("+", "*") and all(map(_is_numeral, node[1:])) for node in operations)

    def apply(self, operation: str, other: Tree) -> "Formula":
        return Formula((operation, self.tree, other))

    def equals(self, other: "Formula") -> bool:
        if self.tree == other.tree:
            return True
        if (isinstance(self.tree, Fraction) and isinstance(other.tree, Fraction)) or self.variables != other.variables:
            return False
        pairs = self._pairs(other)
        return bool(pairs) and all(equal(a, b) for a, b in pairs)

    def factor_over(self, other: "Formula") -> Real | None:
        """The constant, other than zero, by which this is a multiple of `other`."""
        pairs = self._pairs(other) if self.variables == other.variables else []
        if len(pairs) < 2 or not all(a and b for a, b in pairs):
            return None
        try:
            first, *rest = (divide(a, b) for a, b in pairs)
        except ArithmeticError:
            return None
        return first if all(equal(first, factor) for factor in rest) else None

    def _pairs(self, other: "Formula") -> list[tuple[Real, Real]]:
        pairs = [(a, b) for a, b in zip(self.values, other.values, strict=True) if a is not None and b is not None]
        return pairs if self.variables else pairs[:1]


def read_formula(text: str) -> Formula | None:
    try:
        return Formula(parse(text))
    except NotFormula:
        return None


def _nodes(tree: Tree) -> Iterator[Tree]:
    stack = [tree]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, tuple):
            stack += node[1:]


def _is_numeral(tree: Tree) -> bool:
    return isinstance(tree, Fraction) or (
        isinstance(tree, tuple) and tree[0] in ("-", "/") and all(map(_is_numeral, tree[1:]))
    )


def _value_or_none(tree: Tree, point: int) -> Real | None:
    try:
        return _value(tree, point)
    except ArithmeticError:
        return None


def _value(tree: Tree, point: int) -> Real:
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]](*[_value(operand, point) for operand in tree[1:]])
    return _coordinate(tree, point) if isinstance(tree, str) else tree


def _coordinate(name: str, point: int) -> Decimal:
    """A variable's value. Sizes, order and signs vary, so that |x|, |x - y| and |xy| differ from what is inside."""
    share = Decimal(crc32(name.encode()) ** 3 % 1_000_000_007) / 1_000_000_007
    code = sum(name.encode())
    scale = Decimal(["0.4", "40", "-3", "2" if code & 1 else "-2", "7" if code & 2 else "-7"][point])
    return scale * (2 - share if point % 2 else 1 + share * share)
