"""MMMU and MMMU-Pro: a search for an option's letter or text, which officially ends in a random guess."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ..choices import leading_letter
from ..reply import find_answer
from ..verdict import NO_ANSWER, Verdict, decided
from .base import Item, Scorer
from .prose import stated_answer
from .reading import LETTERS, MAX_VALUE, as_float, gold_options, letter_index, readings, sole_option, unwrap

_DISCIPLINES = {
    "Art and Design": "Art Art_Theory Design Music",
    "Business": "Accounting Economics Finance Manage Marketing",
    "Science": "Biology Chemistry Geography Math Physics",
    "Health and Medicine": "Basic_Medical_Science Clinical_Medicine Diagnostics_and_Laboratory_Medicine Pharmacy "
    "Public_Health",
    "Humanities and Social Science": "History Literature Sociology Psychology",
    "Tech and Engineering": "Agriculture Architecture_and_Engineering Computer_Science Electronics Energy_and_Power "
    "Materials Mechanical_Engineering",
}
_DISCIPLINE_OF = {subject: name for name, subjects in _DISCIPLINES.items() for subject in subjects.split()}
_SUBJECT_IN_ID = re.compile(r"(?:dev|validation|test)_(\w+)_\d+")

_CUES = ("could be ", "so ", "is ", "thus ", "therefore ", "final ", "answer ", "result ")
_NUMBER = re.compile(r"-?(?<!\d)(?:\d{1,3}(?:,\d{3})++(?:\.\d++)?|\d*+\.\d++|\d++(?=e[+-]?\d|\b))(?:e[+-]?\d++)?")
_UNLISTED = tuple(f"option {letter}" for letter in "ABCDEFGHIJ")
_STAND_IN = "In place of its random guess, the option that the reply names exactly, or else wrong."


class MMMU(Scorer):
    rule = f"MMMU's search for a letter or an option's text, and its rule for open questions. {_STAND_IN}"
    categories = ("subject", "question_type", "topic_difficulty")
    reads_options = True

    def grade(self, item: Item) -> Verdict:
        text = unwrap(item.response)
        if not text:
            return NO_ANSWER
        if not item.choices and _is_open(item):
            return _grade_open(text, item.golds)
        choices = item.choices or _UNLISTED
        # The search would take a marked "J. A rise in prices" for A.
        index = sole_option(text, choices) if find_answer(item.response) else None
        for place in readings(item.response):
            for read in (self.search, _named_exactly):
                index = read(place, choices) if index is None else index
        if index is None:
            return Verdict(False, None, "names no option")
        return decided(index in gold_options(item.golds, choices), LETTERS[index], "option")

    def search(self, text: str, choices: Sequence[str]) -> int | None:
        return _search(text, choices, ("({})", " {} "))

    def extras(self, items: Sequence[Item], correct: Sequence[bool]) -> dict[str, Any]:
        scores = defaultdict(list)
        for item, right in zip(items, correct, strict=True):
            in_id = _SUBJECT_IN_ID.fullmatch(item.id)
            if discipline := _DISCIPLINE_OF.get(in_id[1] if in_id else str(item.fields.get("subject"))):
                scores[discipline].append(right)
        return {"disciplines": {name: fmean(each) for name, each in sorted(scores.items())}} if scores else {}


class MMMUPro(MMMU):
    rule = f"MMMU-Pro's rule: the only option letter after the last 'Answer:', or else its looser search. {_STAND_IN}"
    categories = ("subject", "setting", "topic_difficulty")

    def search(self, text: str, choices: Sequence[str]) -> int | None:
        _, cue, tail = text.rpartition("Answer:")
        found = [index for index, letter in enumerate(LETTERS[: len(choices)]) if letter in tail]
        return found[0] if cue and len(found) == 1 else _search(text, choices, ("({})", "{} ", "{}."))


def _is_open(item: Item) -> bool:
    """A saved reply may lack its options. The open rule would then find the gold's letter in almost any text."""
    lettered = any(letter_index(gold, len(_UNLISTED)) is not None for gold in item.golds)
    return not lettered or item.fields.get("question_type") in ("open", "short-answer")


def _search(text: str, choices: Sequence[str], forms: Sequence[str]) -> int | None:
    """The last letter in the first form that has any, or else, in a reply of over five words, the last option text."""
    for mark in ",.!?;:'":
        text = text.strip(mark)
    text, letters = f" {text} ", LETTERS[: len(choices)]
    for form in forms:
        if found := [letter for letter in letters if form.format(letter) in text]:
            # Officially a bare letter is placed only where it has a space on each side, whichever form found it.
            placed = form if form == "({})" else " {} "
            return letters.index(max(found, key=lambda letter: text.rfind(placed.format(letter))))
    if len(text.split()) <= 5:
        return None
    places = [text.lower().rfind(choice.lower()) for choice in choices[: len(letters)]]
    return places.index(max(places)) if max(places) >= 0 else None


def _named_exactly(text: str, choices: Sequence[str]) -> int | None:
    answer = stated_answer(text) or text
    index = sole_option(answer, choices)
    return letter_index(leading_letter(answer) or "", len(choices)) if index is None else index


def _grade_open(text: str, golds: Sequence[str]) -> Verdict:
    tails = _key_tails(text.strip(".").lower())
    numbers = {_rounded(number) for tail in tails for number in [tail, *_NUMBER.findall(tail)]}
    words = [form for tail in tails if _rounded(tail) is None for form in _padded(tail)]

    def found(gold: str) -> bool:
        if (number := _rounded(gold)) is not None:
            return number in numbers
        return any(form in tail for form in _padded(gold.lower()) for tail in words)

    return decided(any(found(gold.strip()) for gold in golds if gold.strip()), tails[-1][-MAX_VALUE:], "open answer")


def _key_tails(text: str) -> list[str]:
    """Of each line, the shortest tail that follows a cue; on the last line "=" is a cue too. Else the whole text."""
    lines, tails = text.split("\n"), []
    for number, line in enumerate(lines, 1):
        cues = (*_CUES, "=") if number == len(lines) else _CUES
        after = [tail for cue in cues if cue in line and (tail := line.rpartition(cue)[2].strip())]
        if (shortest := min(after, key=len, default="")).strip(":,.!?;'"):
            tails.append(shortest)
    return tails or [text]


def _rounded(text: str) -> float | None:
    value = as_float(text.replace(",", ""))
    return None if value is None else round(value, 2)


def _padded(text: str) -> list[str]:
    """A single character has to touch a space, or it would be found inside any word."""
    return [f" {text}", f"{text} "] if len(text) == 1 else [text]
