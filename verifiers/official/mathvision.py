"""MATH-Vision: rules alone. They are narrow, and are followed as they are so that scores stay comparable."""

import re

from ..latex import find_groups
from ..reply import ANSWER_CLOSE
from ..text import clean
from ..verdict import NO_ANSWER, Verdict, decided
from .base import Item, Scorer
from .reading import LETTERS, MAX_VALUE, as_float, formula_value, gold_options, readings, sole_option

_LETTER_AT_AN_END = re.compile(r"\A(?:([A-E])|\(([A-E])\)(?: \2)?)\n| (?:([A-E])|\(([A-E])\))\.\Z")
_PHRASES = ("final answer is", "answer is", "correct answer is", "answer should be")
_DROPPED = re.compile(
    r"\\(?:text|mbox|left|right|[,!%$])|\^\{\\circ\}|\^\\circ|(?:\{m\}|m)\^3|\{(?:units|km)\}|units|km|\+(?=\\infty)|\$"
)
_ENCLOSED_LETTER = re.compile(r"\{\(([a-e])\)\}|\(([a-e])\)|\{([a-e])\}")


class MathVision(Scorer):
    rule = (
        "MATH-Vision's rules: the answer equals the gold or its option's text, as a string or rounded to two decimals. "
        "Formulas are evaluated by our own parser."
    )
    categories = ("subject", "level")
    reads_options = True

    def grade(self, item: Item) -> Verdict:
        places = readings(item.response)
        choices = item.choices or ()
        # In our tags a model may repeat an option's line, "B. 12". A box is the benchmark's own form.
        named = sole_option(places[0], choices) if choices and ANSWER_CLOSE in item.response else None
        if named is not None and clean(places[0]).lstrip("(").startswith(LETTERS[named]):
            places = [LETTERS[named]]
        letter = _LETTER_AT_AN_END.search(places[-1]) if choices or len(places) == 1 else None
        answer = _normalise(next(filter(None, letter.groups())) if letter else _extract(places[0]))
        if not answer:
            return NO_ANSWER
        right = [index for index in gold_options(item.golds, choices) if index < len(choices)]
        golds = [*item.golds, *(form for index in right for form in (LETTERS[index], choices[index]))]
        return decided(any(_equal(answer, gold.lower().strip()) for gold in golds), answer[-MAX_VALUE:], "answer")


def _extract(text: str) -> str:
    if as_float(tail := text.rpartition("is ")[2].rstrip(".")) is not None:
        return tail
    if boxes := list(find_groups(text, {"boxed"})):  # several offered together, or one amid prose in answer tags
        return text[boxes[-1].start : boxes[-1].end]
    if "boxed{" in text:  # cut off inside it
        return text.rpartition("boxed{")[2]
    for phrase in (f"{article} {words}" for words in _PHRASES for article in ("the", "The")):
        if phrase in text:
            text = text.rpartition(phrase)[2].strip().partition("\n")[0].partition(". ")[0]
    return text


def _normalise(text: str) -> str:
    text = re.split(r"=|\\approx", text.lower().replace("{}", ""))[-1]
    text = re.sub("[ \n]", "", text).replace("∞", r"\infty").replace("\\\\", "\\").replace("bmatrix", "pmatrix")
    text = re.sub("[dt]frac", "frac", _DROPPED.sub("", text))
    text = re.sub(r"(?<=\\sqrt)[^{\[]", r"{\g<0>}", text)
    text = re.sub(r"\A(-?\d+)/(\d+)\Z", r"\\frac{\1}{\2}", text)
    return _ENCLOSED_LETTER.sub(lambda letter: "".join(letter.groups("")), text).rstrip(".").lstrip(":").strip()


def _equal(answer: str, gold: str) -> bool:
    if answer == gold:
        return True
    if answer[0] + answer[-1] == gold[:1] + gold[-1:] in ("()", "[]") and answer.count(",") == gold.count(",") > 0:
        pairs = zip(answer[1:-1].split(","), gold[1:-1].split(","), strict=True)
        return all(a == b.strip() or _same_value(a, b) for a, b in pairs)
    return _same_value(answer, gold)


def _same_value(answer: str, gold: str) -> bool:
    expected = _value(gold.replace("$", "").replace(r"\displaystyle", "").strip())
    given = None if expected is None else _value(answer)
    return expected is not None and given is not None and round(given, 2) == round(expected, 2)


def _value(text: str) -> float | None:
    return formula_value(text.replace(":", "/"))  # officially a ratio is a quotient
