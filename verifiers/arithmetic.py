"""Arithmetic that is exact while it can be, and otherwise keeps far more digits than it compares.

Whatever would be too large, or would lose a term to rounding, raises ArithmeticError. So each operation has a bounded
cost, and two values are never equal merely because their difference fell off the end.
"""

import math
from collections.abc import Callable
from decimal import Context, Decimal, DivisionByZero, InvalidOperation, Overflow, Underflow
from fractions import Fraction

type Real = Fraction | Decimal

CONTEXT = Context(prec=80, Emin=-9999, Emax=9999, traps=[DivisionByZero, InvalidOperation, Overflow, Underflow])
TOLERANCE = Decimal("1e-65")  # relative
PI = Decimal("3.1415926535897932384626433832795028841971693993751058209749445923078164062862090")
E = CONTEXT.exp(1)

_MAX_BITS = 10_000  # of an exact value: about 3,000 digits
_MAX_SPREAD = 55  # digits that an inexact calculation may span, safely inside the tolerance
_MAX_ANGLE = 10**6


def equal(a: Real, b: Real) -> bool:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return a == b
    try:
        a, b = inexact(a), inexact(b)
        return abs(a - b) <= TOLERANCE * abs(a)
    except ArithmeticError:
        return False


def inexact(a: Real) -> Decimal:
    if isinstance(a, Decimal):
        return a
    if sum(len(str(part).rstrip("0")) for part in a.as_integer_ratio()) > _MAX_SPREAD:
        raise ArithmeticError("too many digits to round")
    return Decimal(a.numerator) / a.denominator


def add(a: Real, b: Real) -> Real:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return _bounded(a + b)
    a, b = inexact(a), inexact(b)
    if a and b and abs(a.adjusted() - b.adjusted()) > _MAX_SPREAD:
        raise ArithmeticError("the smaller term would be lost")
    return Fraction(0) if equal(a, -b) else a + b


def multiply(a: Real, b: Real) -> Real:
    return _bounded(a * b) if isinstance(a, Fraction) and isinstance(b, Fraction) else inexact(a) * inexact(b)


def divide(a: Real, b: Real) -> Real:
    return multiply(a, 1 / b)


def power(base: Real, exponent: Real) -> Real:
    if isinstance(exponent, Fraction) and exponent.denominator == 1:
        if abs(exponent) * (max(1, _bits(base) - 1) if isinstance(base, Fraction) else 1) > _MAX_BITS:
            raise OverflowError
        result = base**exponent.numerator
        return _bounded(result) if isinstance(result, Fraction) else result
    if base < 0 and isinstance(exponent, Fraction) and exponent.denominator % 2:  # an odd root is real
        size = power(-base, exponent)
        return -size if exponent.numerator % 2 else size
    if exponent == Fraction(1, 2) or (base == 0 and exponent > 0):
        return inexact(base).sqrt()
    return _argument(multiply(exponent, _ln(base))).exp()


def _bits(a: Fraction) -> int:
    return max(a.numerator.bit_length(), a.denominator.bit_length())


def _bounded(a: Fraction) -> Fraction:
    if _bits(a) > _MAX_BITS:
        raise OverflowError
    return a


def _argument(a: Real) -> Decimal:
    """An argument that is neither so small that cos or exp would round to 1, nor too large to reduce."""
    a = inexact(a)
    if a and (2 * a.adjusted() < -_MAX_SPREAD or abs(a) > _MAX_ANGLE):
        raise ArithmeticError("argument out of range")
    return a


def _ln(a: Real) -> Real:
    if a <= 0:
        raise ArithmeticError("no real logarithm")
    return Fraction(0) if equal(a, Fraction(1)) else inexact(a).ln()


def _sin(a: Real, quarter_turns: int = 0) -> Real:
    x = (_argument(a) + quarter_turns * PI / 2).remainder_near(2 * PI)
    total = term = x
    factor = -x * x
    for n in range(2, 90, 2):
        term *= factor / (n * (n + 1))
        total += term
    return total if abs(total) > TOLERANCE else Fraction(0)


def _cos(a: Real) -> Real:
    return _sin(a, quarter_turns=1)


def _arctan(a: Real) -> Decimal:
    x = _argument(a)
    for _ in range(4):  # halve the angle, so that the series is short
        x /= 1 + (1 + x * x).sqrt()
    return 16 * sum((x ** (2 * n + 1) * (-1) ** n / (2 * n + 1) for n in range(40)), Decimal(0))


def _arcsin(a: Real) -> Decimal:
    x = inexact(a)
    return 2 * _arctan(x / (1 + inexact(add(Fraction(1), -x * x)).sqrt()))


def _floor(a: Real) -> Fraction:
    """An inexact value that equals a whole number is that number, whichever side of it rounding left it."""
    if isinstance(a, Decimal) and equal(_argument(a), a.to_integral_value()):
        return Fraction(round(a))
    return Fraction(math.floor(a))


def _count(a: Real) -> int:
    if not (isinstance(a, Fraction) and a.denominator == 1 and 0 <= a <= 1000):
        raise ArithmeticError("not a small whole number")
    return int(a)


OPERATIONS: dict[str, Callable[..., Real]] = {
    "+": add,
    "*": multiply,
    "/": divide,
    "^": power,
    "-": lambda a: -a,
    "abs": abs,
    "!": lambda a: Fraction(math.factorial(_count(a))),
    "binom": lambda n, k: Fraction(math.comb(_count(n), _count(k))),
    "floor": _floor,
    "ceil": lambda a: -_floor(-a),
    "ln": _ln,
    "sin": _sin,
    "cos": _cos,
    "tan": lambda a: divide(_sin(a), _cos(a)),
    "cot": lambda a: divide(_cos(a), _sin(a)),
    "sec": lambda a: 1 / _cos(a),
    "csc": lambda a: 1 / _sin(a),
    "arcsin": _arcsin,
    "arccos": lambda a: add(PI / 2, -_arcsin(a)),
    "arctan": _arctan,
}
