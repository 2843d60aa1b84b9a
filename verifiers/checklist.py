"""Grade the answers to a numbered list of questions, given as `<a1>…</a1><a2>…</a2>`.

An answer is paired with its gold by its number, never by its place, and is matched as a final answer is. The score is
over all the questions, so that leaving one out gains nothing, and a number has one try.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from .reply import ANSWER_CLOSE, ANSWER_OPEN, outside_think, tagged
from .verdict import Gold, Verdict, verify

_TAG = re.compile(r"<(/?)a([0-9]{1,4})>")


@dataclass(frozen=True)
class ChecklistVerdict:
    items: tuple[Verdict, ...]  # one for each question
    well_formed: bool  # whether each question has one answer, and there are no others

    @property
    def score(self) -> float:
        """The share of the questions that are answered rightly."""
        return sum(item.correct for item in self.items) / max(len(self.items), 1)


def verify_checklist(response: str, golds: Sequence[Gold]) -> ChecklistVerdict:
    """The first gold is that of `<a1>`. Reasoning, and other text outside the tags, is not read."""
    answers, numbers = _answers(response), range(1, len(golds) + 1)
    items = tuple(_grade(answers.get(number, set()), gold) for number, gold in zip(numbers, golds, strict=True))
    has_one_each = all(len(given) == 1 and all(given) for given in answers.values())
    return ChecklistVerdict(items, has_one_each and answers.keys() == set(numbers))


def numbered(letter: str, texts: Iterable[str]) -> str:
    """Questions in `<q1>…</q1><q2>…</q2>`, or with the letter "a", their answers."""
    return "".join(f"<{letter}{number}>{text}</{letter}{number}>" for number, text in enumerate(texts, 1))


@lru_cache(maxsize=4096)
def is_checkable(answer: str) -> bool:
    """Whether a reply that copies a checklist's answer earns its credit."""
    return verify_checklist(numbered("a", [answer]), [answer]).score == 1


def _answers(response: str) -> dict[int, set[str]]:
    """What is offered under each number. A tag that the next one does not close offers an empty answer."""
    answers = defaultdict(set)
    for span in outside_think(response):
        for tag, following in pairwise([*_TAG.finditer(response, *span), None]):
            if tag and not tag[1]:
                is_closed = following and following.groups() == ("/", tag[2])
                text = response[tag.end() : following.start()] if following and is_closed else ""
                answers[int(tag[2])].add(text.strip())
    return answers


def _grade(given: set[str], gold: Gold) -> Verdict:
    answer = "".join(given).removeprefix(ANSWER_OPEN).removesuffix(ANSWER_CLOSE)
    if len(given) > 1 or ANSWER_OPEN in answer or ANSWER_CLOSE in answer:  # such a tag would hide what lies beyond it
        return Verdict(False, None, "several answers")
    return verify(tagged(answer), gold)
