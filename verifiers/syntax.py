"""Parse a formula, in LaTeX or as people type it, into a tree.

The whole text must be the formula: nothing is fished out of something longer. What is ambiguous is refused.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from .arithmetic import PI, E

# A number, a variable's name, or an operation of `arithmetic.OPERATIONS` followed by its operands.
type Tree = Fraction | Decimal | str | tuple

MAX_DEPTH = 30
MAX_TOKENS = 250

_TRIG = {"sin", "cos", "tan", "cot", "sec", "csc"}
FUNCTIONS = _TRIG | {"arcsin", "arccos", "arctan", "ln", "log", "lg", "exp", "abs"}
GREEK = {"alpha", "beta", "gamma", "delta", "epsilon", "theta", "lambda", "mu", "rho", "sigma", "tau", "phi", "omega"}
KEYWORDS = FUNCTIONS | GREEK | {"pi", "sqrt"}  # these may come without a backslash
_SYNONYMS = {"cdot": "*", "times": "*", "div": "/", "**": "^", "lvert": "|", "rvert": "|", "vert": "|"}
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_ROUNDERS = {"lfloor": "rfloor", "lceil": "rceil"}
_CONSTANTS = {"pi": PI, "e": E}

_TOKEN = re.compile(
    r"""(?P<number> \d*\.\d*\\overline\{\d+\}
                  | (?:(?:[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\ \d{3})+(?!/))(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)? )
      | \\(?P<command>[a-zA-Z]+) | (?P<letters>[a-zA-Z]+) | \*\* | \S""",
    re.VERBOSE | re.ASCII,
)
_TIMES_TEN = re.compile(r"(?<=\d) ?[xX] ?(?=10 ?\^)")


class NotFormula(ValueError):
    """The text is something else, or is past the limits."""


def parse(text: str) -> Tree:
    parser = _Parser(_tokens(_TIMES_TEN.sub("*", text)))
    tree = parser.sum()
    if parser.tokens:
        raise NotFormula
    return tree


def is_word(letters: str) -> bool:
    """Whether a run of letters is a word, not a product such as xy, abc or mgh. Anagrams must not be equal."""
    if len(letters) == 3 and list(letters) == sorted(set(letters)) and letters[0] == "a":
        return False
    return len(letters) > 4 or (len(letters) > 2 and bool(set(letters.lower()) & set("aeiou")))


def _tokens(text: str) -> list[str]:
    tokens = []
    for match in _TOKEN.finditer(text):
        letters = match["letters"]
        if not letters or letters in KEYWORDS or (letters.isupper() and len(letters) == 2):  # AB is one length
            token = match["command"] or match[0]
            tokens.append(_SYNONYMS.get(token, token))
        elif letters[:-1] in FUNCTIONS:  # sinx
            tokens += [letters[:-1], letters[-1]]
        elif is_word(letters):
            raise NotFormula
        else:
            tokens += letters
    if len(tokens) > MAX_TOKENS:
        raise NotFormula
    return tokens


def _is_number(token: str) -> bool:
    return token.isascii() and (token[:1].isdigit() or (token[:1] == "." and len(token) > 1))


def _is_name(token: str) -> bool:
    return token.lower() in GREEK or (token.isascii() and token.isalpha() and (len(token) == 1 or token.isupper()))


def _number(token: str) -> Fraction:
    digits, _, cycle = token.replace(",", "").replace(" ", "").lower().partition("\\overline{")
    if len(digits.partition("e")[2].lstrip("+-0")) > 3:
        raise NotFormula
    if not cycle:
        return Fraction(digits)
    cycle, places = cycle.removesuffix("}"), len(digits.partition(".")[2])
    return Fraction(f"0{digits}0") + Fraction(int(cycle), 10**places * (10 ** len(cycle) - 1))


class _Parser:
    """Recursive descent, from the loosest binding to the tightest. It never backtracks."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens[::-1]  # the next one is last
        self.depth = 0
        self.in_angle = self.in_bars = False

    def peek(self) -> str:
        return self.tokens[-1] if self.tokens else ""

    def take(self, *wanted: str) -> str:
        return self.tokens.pop() if self.peek() in wanted else ""

    def sum(self) -> Tree:
        tree = self.signed(self.product)
        while sign := self.take("+", "-"):
            term = self.signed(self.product) if self.peek() != sign else self.product()
            tree = ("+", tree, term if sign == "+" else ("-", term))
        return tree

    def signed(self, rule: Callable[[], Tree]) -> Tree:
        return ("-", rule()) if self.take("+", "-") == "-" else rule()

    def product(self) -> Tree:
        tree = self.power()
        while True:
            if operator := self.take("*", "/"):
                tree = (operator, tree, self.signed(self.power))
            elif self.factor_follows():
                tree = ("*", tree, self.power())
            else:
                return tree

    def factor_follows(self) -> bool:
        """A number is never an unmarked factor: R2 and "1 2" are not products."""
        token = self.peek()
        opens = token in _CLOSERS or token in _ROUNDERS or (token == "|" and not self.in_bars)
        return opens or token in KEYWORDS or token in ("frac", "binom") or _is_name(token)

    def power(self) -> Tree:
        tree = self.mixed_number() if self.peek().isdecimal() else self.operand()
        if self.take("!"):
            tree = ("!", tree)
        if self.in_angle and self.take("°"):
            tree = ("*", tree, ("/", PI, Fraction(180)))
        return ("^", tree, self.exponent()) if self.take("^") else tree

    def exponent(self) -> Tree:
        negative = self.take("+", "-") == "-"
        tree = self.operand()
        if self.take("^"):
            tree = ("^", tree, self.nested(self.exponent))
        return ("-", tree) if negative else tree

    def mixed_number(self) -> Tree:
        """A whole number, and the fraction that follows it in 3 3/4 or 3\\frac{3}{4}."""
        whole = self.operand()
        if self.peek() == "frac":
            part = self.power()
        elif self.peek().isdecimal() and self.tokens[-2:-1] == ["/"]:
            part = ("/", self.operand(), self.take("/") and self.operand())
        else:
            return whole
        match part:
            case ("/", Fraction() as top, Fraction() as bottom):
                if isinstance(whole, Fraction) and top < bottom and top.denominator == bottom.denominator == 1:
                    return whole + top / bottom
                raise NotFormula  # 2\frac{3}{2} may as well be a product
        return ("*", whole, part)

    def operand(self) -> Tree:
        return self.nested(self.atom)

    def nested(self, rule: Callable[[], Tree]) -> Tree:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise NotFormula
        tree = rule()
        self.depth -= 1
        return tree

    def atom(self) -> Tree:
        token = self.tokens.pop() if self.tokens else ""
        if _is_number(token):
            return _number(token)
        if token in _CLOSERS:
            return self.closed_by(_CLOSERS[token])
        if token in _ROUNDERS:
            return (token[1:], self.closed_by(_ROUNDERS[token]))
        if token == "|" and not self.in_bars:
            self.in_bars = True
            tree = ("abs", self.closed_by("|"))
            self.in_bars = False
            return tree
        if token in ("frac", "binom"):
            return ("/" if token == "frac" else token, self.argument(), self.argument())
        if token == "sqrt":
            index = self.closed_by("]") if self.take("[") else Fraction(2)
            return ("^", self.operand(), ("/", Fraction(1), index))
        if token in FUNCTIONS:
            return self.function(token)
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if _is_name(token):
            return f"{token}_{self.argument()}" if self.take("_") else token
        raise NotFormula

    def closed_by(self, closer: str) -> Tree:
        tree = self.sum()
        if not self.take(closer):
            raise NotFormula
        return tree

    def argument(self) -> Tree:
        """LaTeX takes one digit where there are no braces: \\frac12."""
        if len(token := self.peek()) > 1 and token.isdecimal():
            self.tokens[-1:] = [token[1:], token[0]]
        return self.operand()

    def function(self, name: str) -> Tree:
        base = self.operand() if name == "log" and self.take("_") else Fraction(10)
        exponent = self.signed(self.operand) if self.take("^") else None
        if exponent == ("-", Fraction(1)):
            name, exponent = f"arc{name}", None
            if name not in FUNCTIONS:
                raise NotFormula
        outer, self.in_angle = self.in_angle, name in _TRIG
        if self.peek() in ("(", "{"):
            tree = self.operand()
        else:  # \sin 2x \cos x
            tree = self.signed(self.power)
            while self.factor_follows() and self.peek() not in FUNCTIONS and self.peek() != "(":
                tree = ("*", tree, self.power())
        self.in_angle = outer
        if name in ("log", "lg"):
            tree = ("/", ("ln", tree), ("ln", base))
        else:
            tree = ("^", E, tree) if name == "exp" else (name, tree)
        return tree if exponent is None else ("^", tree, exponent)
