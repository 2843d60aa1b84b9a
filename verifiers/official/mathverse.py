"""MathVerse: one LLM call extracts the answer, and a second says whether it agrees with the gold."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from ..choices import bare_letter, several_letters
from ..compare import compare
from ..text import clean
from ..verdict import NO_ANSWER, Verdict, decided, verify
from .base import Ask, Item, Scorer
from .judging import NONE, ask_round, full_question, prompt
from .prose import chosen_option, final_number, stated_answer
from .reading import LETTERS, MAX_VALUE, letter_index, quantity_value, unwrap, written_options

_EXTRACT = "Copy out the final answer of this reply to a maths question. Do not solve anything or correct the reply."
_EXTRACT_FORM = f"Write only that answer (for an option, its letter), with all its parts, or {NONE} if it gives none."
_COMPARE = (
    "Decide whether the given answer to the question agrees in full with the reference answer. Another way to write "
    "the same thing agrees, such as an option's text for its letter, or the same length in other units. "
    "A part of the answer, or a value that is only close, does not."
)
_COMPARE_FORM = "Write only 1 if they agree, or 0 if they do not."
_WORD = re.compile(r"(?<![\\a-z])[a-z]{2,} ")
_SECOND_NUMBER = re.compile(r"\d\D{0,12} or \D{0,12}\d")
_VERDICTS = {"1": True, "yes": True, "0": False, "no": False}


class MathVerse(Scorer):
    rule = "Deterministic extraction and the strict verifier's comparison stand in for MathVerse's two LLM calls."
    judged_rule = "MathVerse's protocol: the judge extracts the answer, then says whether it agrees with the gold."
    categories = ("problem_version", "subject", "subfield", "question_type")

    def grade(self, item: Item) -> Verdict:
        text = unwrap(item.response)
        if not text:
            return NO_ANSWER
        verdicts = [_grade(item, text, gold) for gold in item.golds]
        return max(verdicts, key=lambda verdict: verdict.correct, default=Verdict(False, None, "no gold"))

    def judge(self, items: Sequence[Item], ask: Ask) -> list[Verdict | None]:
        texts = {row: text for row, item in enumerate(items) if (text := unwrap(item.response))}
        answers = ask_round(ask, {row: prompt(_EXTRACT, {"Reply": text}, _EXTRACT_FORM) for row, text in texts.items()})
        found = {row: answer for row, answer in answers.items() if answer and answer != NONE}
        rulings = ask_round(ask, {row: _comparison(items[row], answer) for row, answer in found.items()})
        verdicts: list[Verdict | None] = []
        for row in range(len(items)):
            if answers.get(row, NONE) == NONE:
                verdicts.append(NO_ANSWER)
            elif (agrees := _VERDICTS.get((rulings.get(row) or "").lower())) is None:
                verdicts.append(None)
            else:
                verdicts.append(decided(agrees, found[row], "answer, by the judge"))
        return verdicts

    def units(self, items: Sequence[Item], correct: Sequence[bool]) -> list[float]:
        """One score for each problem, since its versions are not independent. Text Only is not in the headline."""
        rows = list(zip(items, correct, strict=True))
        rows = [(item, right) for item, right in rows if item.fields.get("problem_version") != "Text Only"] or rows
        problems = defaultdict(list)
        for item, right in rows:
            problems[str(item.fields.get("model")), str(item.fields.get("problem_index") or item.id)].append(right)
        if len({len(versions) for versions in problems.values()}) > 1:  # their mean would not be the official one
            return [float(right) for _, right in rows]
        return [fmean(versions) for versions in problems.values()]


def _comparison(item: Item, answer: str) -> str:
    texts = {"Question": full_question(item), "Reference answer": " or ".join(item.golds), "Given answer": answer}
    return prompt(_COMPARE, texts, _COMPARE_FORM)


def _grade(item: Item, text: str, gold: str) -> Verdict:
    choices = item.choices or written_options(str(item.fields.get("question_for_eval") or item.question))
    answer = stated_answer(text) or text
    if len(letters := several_letters(gold)) > 1 and re.search(r"[\s,]", gold.strip()):
        return decided(sorted(several_letters(answer)) == sorted(letters), answer[-MAX_VALUE:], "options")
    if (right := letter_index(bare_letter(gold) or "", len(LETTERS))) is not None:
        index = (
            None
            if several_letters(answer) and answer not in choices
            else chosen_option(text, choices or tuple("ABCDEF"))
        )
        return NO_ANSWER if index is None else decided(index == right, LETTERS[index], "option")
    if choices and (verdict := verify(item.response, gold, choices)).correct:
        return verdict
    correct, kind = compare(answer, gold)
    # Prose round a plain number is read for that number. Any other answer has to be stated.
    is_prose = len(_WORD.findall(clean(answer))) > 1 and not _SECOND_NUMBER.search(answer)
    if not correct and kind == "number" and is_prose and (number := final_number(text, item.question)) is not None:
        return decided(number == quantity_value(gold), f"{number:g}", kind)
    return decided(correct, answer[-MAX_VALUE:], kind)
