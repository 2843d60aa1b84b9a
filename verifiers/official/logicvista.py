"""LogicVista: an LLM lists the options that a reply chooses, and they must be exactly the gold's."""

import re
from collections.abc import Sequence

from ..choices import bare_letter, several_letters
from ..verdict import NO_ANSWER, Verdict, decided
from .base import Ask, Item, Scorer
from .judging import NONE, ask_round, full_question, prompt
from .prose import chosen_option, stated_answer
from .reading import LETTERS, unwrap, written_options

_TASK = (
    "Say which options the reply chooses. If it names no letter, match what it says to the question's options. "
    "Do not solve the question."
)
_FORM = f"Write only the letters (or numbers) of those options, with commas between, or {NONE} if it chooses none."
_UNLISTED = tuple("ABCDEFGHI")  # most questions draw their options in the picture


class LogicVista(Scorer):
    rule = "LogicVista's rule: the chosen letters are exactly the gold's. Deterministic rules stand in for its LLM."
    judged_rule = "LogicVista's protocol: the judge lists the chosen letters, which must be exactly the gold's."
    categories = ("skill", "broad_capability")

    def grade(self, item: Item) -> Verdict:
        text = unwrap(item.response)
        labels = _labels(text) or _labels(stated_answer(text) or "")
        choices = item.choices or written_options(item.question) or _UNLISTED
        # A number is a label only where the options have no text, and "AB" may be one option's text.
        if not labels or (choices != _UNLISTED and (text in choices or labels[0].isdigit())):
            index = chosen_option(text, choices)
            labels = [] if index is None else [LETTERS[index]]
        return _compare(item, labels)

    def judge(self, items: Sequence[Item], ask: Ask) -> list[Verdict | None]:
        prompts = {
            row: prompt(_TASK, {"Question": full_question(item), "Reply": text}, _FORM)
            for row, item in enumerate(items)
            if (text := unwrap(item.response)) and not bare_letter(text)
        }
        listed = ask_round(ask, prompts)
        return [_judged(item, listed[row]) if row in listed else self.grade(item) for row, item in enumerate(items)]


def _labels(text: str) -> list[str]:
    """The labels in a text that is nothing else: "b", "(B) and (D)" or "3"."""
    if letter := bare_letter(text):
        return [letter.upper()]
    if number := re.fullmatch(r"\(?(\d)\)?\.?", text):
        return [number[1]]
    letters = several_letters(text)
    return letters if set(letters) <= set(_UNLISTED) else []


def _judged(item: Item, listed: str | None) -> Verdict | None:
    if listed == NONE:
        return NO_ANSWER
    labels = _labels(listed or "")
    return _compare(item, labels) if labels else None


def _compare(item: Item, labels: list[str]) -> Verdict:
    if not labels:
        return NO_ANSWER
    labels = sorted(set(labels))
    return decided(any(labels == sorted(_labels(gold)) for gold in item.golds), ", ".join(labels), "letters")
