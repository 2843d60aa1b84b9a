"""We-Math: a problem is asked whole and step by step, and is scored on all its rows together."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from ..choices import bare_letter, leading_letter
from ..verdict import NO_ANSWER, Verdict, decided
from .base import Item, Scorer
from .prose import stated_answer
from .reading import LETTERS, gold_options, readings, sole_option, unwrap

_LABEL = re.compile(r"(?:\A|;)\s*+([A-H])\s*+\.")
_KEY = re.compile(r"([2-9])steps_(\d|multi)")


class Problem(NamedTuple):
    whole: bool
    steps: list[bool]

    @property
    def strict(self) -> float:
        return (1.0 if self.whole else 0.5) if all(self.steps) else 0.0

    @property
    def loose(self) -> float:
        return 1.0 if self.whole and any(self.steps) else self.strict

    @property
    def diagnosis(self) -> str:
        if all(self.steps):
            return "complete_mastery" if self.whole else "inadequate_generalization"
        return "rote_memorization" if self.whole else "insufficient_knowledge"


class WeMath(Scorer):
    rule = (
        "We-Math's strict score, over the problems that have all their rows. The answer is the letter after the last "
        "'Answer'; beyond the official rule, an option's text or value counts as its letter."
    )
    categories = ("key",)
    reads_options = True

    def grade(self, item: Item) -> Verdict:
        options = dict(zip(LETTERS, item.choices, strict=False)) if item.choices else _options(item)
        letter = next(filter(None, (_letter(place, options) for place in readings(item.response))), None)
        if letter is None:
            return NO_ANSWER
        return decided(LETTERS.index(letter) in gold_options(item.golds, item.choices or ()), letter, "option")

    def units(self, items: Sequence[Item], correct: Sequence[bool]) -> list[float]:
        """The strict score of each complete problem. There may be none."""
        return [problem.strict for problem in _problems(items, correct)]

    def extras(self, items: Sequence[Item], correct: Sequence[bool]) -> dict[str, Any]:
        problems = _problems(items, correct)
        figures: dict[str, Any] = {
            "row_accuracy": fmean(correct) if correct else None,
            "problems": len(problems),
            "rows_in_incomplete_problems": len(items) - sum(1 + len(problem.steps) for problem in problems),
        }
        if not problems:
            return figures
        by_letter = _problems(items, [_official_letter(unwrap(item.response)) in item.golds for item in items])
        return figures | {
            "strict": fmean(problem.strict for problem in problems),
            "loose": fmean(problem.loose for problem in problems),
            "strict_by_letter_alone": fmean(problem.strict for problem in by_letter),
            "diagnoses": dict(sorted(Counter(problem.diagnosis for problem in problems).items())),
        }


def _options(item: Item) -> dict[str, str]:
    """The `option` column by label. Labels may skip a letter, and a text may hold a semicolon."""
    _, *parts = _LABEL.split(str(item.fields.get("option") or ""))
    return {label: text.strip() for label, text in zip(parts[::2], parts[1::2], strict=True)}


def _after_answer(text: str) -> str:
    return text.rpartition("Answer")[2]


def _official_letter(text: str) -> str | None:
    first = re.sub("[<>:.]", "", _after_answer(text)).strip()[:1]
    return first if first and first in "ABCDEFGH" else None


def _letter(text: str, options: dict[str, str]) -> str | None:
    """A label comes first, then an option's text, so that "Circle" is not read as C unless it is no option."""
    answer = _after_answer(text).lstrip(":*> \n").partition("\n")[0].strip("<> ")
    for candidate in (answer, stated_answer(text) or ""):
        if (letter := bare_letter(candidate)) and letter.isupper():
            return letter
        if (index := sole_option(candidate, list(options.values()))) is not None:
            return list(options)[index]
        if letter := leading_letter(candidate):
            return letter
    return _official_letter(text)


def _problems(items: Sequence[Item], correct: Sequence[bool]) -> list[Problem]:
    """The complete problems. A row that comes again, as another sample, belongs to another attempt."""
    seen: Counter[tuple[str, ...]] = Counter()
    attempts: dict[tuple[str, str, int, int], dict[str, bool]] = defaultdict(dict)
    for item, right in zip(items, correct, strict=True):
        name, _, role = item.id.partition("/")  # an id is `ID/key`, or the `ID` itself
        if key := _KEY.fullmatch(str(item.fields.get("key", role))):
            model, name = str(item.fields.get("model")), str(item.fields.get("ID", name))
            seen[model, name, key[0]] += 1
            attempts[model, name, int(key[1]), seen[model, name, key[0]]][key[2]] = right
    problems = []
    for (_, _, count, _), roles in attempts.items():
        steps = [str(step + 1) for step in range(count)]
        if roles.keys() == {*steps, "multi"}:
            problems.append(Problem(roles["multi"], [roles[step] for step in steps]))
    return problems
