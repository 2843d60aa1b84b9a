"""ChartQA: relaxed accuracy, as the harnesses compute it. Nothing is extracted, and a year is just a number."""

from ..text import clean
from ..verdict import NO_ANSWER, Verdict, decided
from .base import Item, Scorer
from .reading import MAX_VALUE, as_float, unwrap

TOLERANCE = 0.05


class ChartQA(Scorer):
    rule = "ChartQA's relaxed accuracy: a number within 5% of the gold, or the same text in any case."
    categories = ("split", "type", "human_or_machine")  # each source's name for human against generated questions

    def grade(self, item: Item) -> Verdict:
        answer = unwrap(item.response)
        if "\\" in answer and "\\boxed" in item.response:  # the \% that a box forces is part of the wrapping
            answer = clean(answer)
        if not answer:
            return NO_ANSWER
        kind = "text" if _number(answer) is None else "number, to within 5%"
        return decided(any(_close(answer, gold) for gold in item.golds), answer[-MAX_VALUE:], kind)


def _close(answer: str, gold: str) -> bool:
    given, expected = _number(answer), _number(gold)
    if given is None or not expected:
        return answer.lower() == gold.lower()
    return abs(given - expected) / abs(expected) <= TOLERANCE


def _number(text: str) -> float | None:
    value = as_float(text.rstrip("%"))
    return value / 100 if value is not None and text.endswith("%") else value
