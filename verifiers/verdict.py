"""The strict training reward.

A policy learns whatever its reward lets through, so in doubt the answer is wrong: there is no guess, no tolerance and
no search for the gold inside a longer answer. Text is never executed, and the work is bounded by its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from .choices import bare_letter, explained_option, leading_letter, named_options, several_letters, several_options
from .compare import compare
from .extract import extract_answer, stated_value

Gold = str | int | float


@dataclass(frozen=True)
class Verdict:
    """The outcome for one reply."""

    correct: bool
    extracted: str | None  # the answer as the reply wrote it
    reason: str  # for people who read rollouts, such as "different number"


NO_ANSWER = Verdict(False, None, "no answer")


def decided(correct: bool, extracted: str, kind: str) -> Verdict:
    return Verdict(correct, extracted, f"{'same' if correct else 'different'} {kind}")


def verify(response: str, gold: Gold | Sequence[Gold], choices: Sequence[str] | None = None) -> Verdict:
    """Grade a reply. Of several golds, any may match. With `choices`, a gold is an option's letter or its text."""
    choices = [str(choice) for choice in choices or ()]
    answer = extract_answer(response, choices)
    if answer is None:
        return NO_ANSWER
    aliases = [gold] if isinstance(gold, Gold) else gold
    verdicts = [_grade(answer, str(alias), choices) for alias in aliases] or [Verdict(False, answer, "no gold")]
    if right := next((verdict for verdict in verdicts if verdict.correct), None):
        return right
    if value := stated_value(answer, choices):  # prose is taken whole first: a gold or an option may be a sentence
        for alias in aliases:
            if (verdict := _grade(value, str(alias), choices)).correct and not named_options(answer, choices):
                return verdict
    return verdicts[0]


def _grade(answer: str, gold: str, choices: Sequence[str]) -> Verdict:
    if expected := named_options(gold, choices):
        if not (given := named_options(answer, choices, expected) or explained_option(answer, choices)):
            return Verdict(False, answer, "does not name the right option alone")
        correct, kind = given <= expected, "option"
    elif choices and len(expected := several_options(gold, choices)) > 1:
        correct, kind = several_options(answer, choices) == expected, "options"
    elif (letter := bare_letter(gold)) and letter.isupper():  # the options are written in the question
        correct, kind = leading_letter(answer) == letter, "option"
    elif (letters := several_letters(gold)) and (given_letters := several_letters(answer)):
        # Options are listed in order. Other letters, such as "C, A, B" and "UK", are a sequence or a name.
        unordered = letters == sorted(set(letters)) and letters[-1] <= "J"
        correct, kind = (sorted(given_letters) if unordered else given_letters) == letters, "letters"
    else:
        correct, kind = compare(answer, gold)
    return decided(correct, answer, kind)
