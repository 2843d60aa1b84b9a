"""MathVista: an LLM extracts the answer, which is normalised by the question's type and must equal the gold."""

import re
from collections.abc import Sequence

from ..verdict import NO_ANSWER, Verdict, decided
from .base import Ask, Item, Scorer
from .judging import NONE, ask_round, full_question, prompt
from .prose import chosen_option, final_number, refuses, stated_answer
from .reading import LETTERS, MAX_VALUE, as_float, gold_options, letter_index, quantity_value, readings, unwrap

_TASK = "Say which final answer the reply gives to the question. Do not solve the question or correct the reply."
_FORMS = {
    "choice": "the letter of the option that it chooses",
    "integer": "its number, in digits and with no unit",
    "float": "its number, as a decimal with no unit",
    "list": "its list, written like [1, 2, 3]",
    "text": "its answer",
}
_LIST = re.compile(r"\[[^\[\]]*+\]")
_PARENTHESISED = re.compile(r"\(([a-zA-Z])\)")
_NO_OPTION = "N/A"  # what the official extractor mostly says of a refusal; it still goes to the nearest option


class MathVista(Scorer):
    rule = (
        "MathVista's normalisation and equality (nearest option by edit distance, integers truncated, decimals "
        "rounded). Deterministic rules stand in for its extracting LLM."
    )
    judged_rule = "MathVista's protocol: the judge extracts the answer, then the official normalisation and equality."
    categories = ("task", "skills", "question_type", "answer_type", "grade", "context", "language")
    reads_options = True

    def grade(self, item: Item) -> Verdict:
        text = unwrap(item.response)
        if not text:
            return NO_ANSWER
        return _compare(item, text if _needs_no_extraction(item, text) else _extract(item, text))

    def judge(self, items: Sequence[Item], ask: Ask) -> list[Verdict | None]:
        texts = [unwrap(item.response) for item in items]
        prompts = {
            row: prompt(
                _TASK,
                {"Question": full_question(item), "Reply": text},
                f"Write only {_FORMS[_kind(item)]}, or {NONE} if it gives no answer.",
            )
            for row, (item, text) in enumerate(zip(items, texts, strict=True))
            if text and not _needs_no_extraction(item, text)
        }
        extracted = ask_round(ask, prompts)
        return [
            _judged(item, texts[row], extracted[row]) if row in extracted else self.grade(item)
            for row, item in enumerate(items)
        ]


def _kind(item: Item) -> str:
    """The row's answer type. Where the column is absent, the form of the gold tells it."""
    if item.choices:
        return "choice"
    if (stated := item.fields.get("answer_type")) in ("integer", "float", "list"):
        return str(stated)
    gold = item.golds[0] if item.golds else ""
    if as_float(gold) is None:
        return "list" if _LIST.fullmatch(gold) else "text"
    return "float" if "." in gold else "integer"


def _needs_no_extraction(item: Item, text: str) -> bool:
    if item.choices:
        return text in item.choices
    return _kind(item) in ("integer", "float") and as_float(text) is not None


def _extract(item: Item, text: str) -> str:
    if item.choices:
        for place in readings(item.response):
            if (index := chosen_option(place, item.choices)) is not None:
                return LETTERS[index]
        if refuses(text):
            return _NO_OPTION
        number = final_number(text, item.question)
        return stated_answer(text) or (text if number is None else f"{number:g}")
    if _kind(item) in ("integer", "float"):
        number = final_number(text, item.question)
        return "" if number is None else repr(number).removesuffix(".0")
    if _kind(item) == "list" and (lists := _LIST.findall(text)):
        return ", ".join(part.strip() for part in lists[-1].split(","))
    return (stated_answer(text) or text).removesuffix(".")


def _judged(item: Item, text: str, extracted: str | None) -> Verdict | None:
    """Rubbish from the judge must not be sent to the nearest option: it has to fit the type, or quote the reply."""
    if extracted is None:
        return None
    if extracted == NONE:
        return _compare(item, _NO_OPTION if item.choices else "")
    if item.choices:
        fits = extracted in item.choices or _lettered(extracted, item.choices) is not None
    else:
        fits = _kind(item) == "text" or bool(_LIST.fullmatch(extracted)) or quantity_value(extracted) is not None
    return _compare(item, extracted) if fits or extracted in text else None


def _compare(item: Item, extracted: str) -> Verdict:
    if not extracted:
        return NO_ANSWER
    if item.choices:
        return _compare_options(item, extracted, item.choices)
    if (kind := _kind(item)) in ("list", "text"):
        return decided(extracted in item.golds, extracted, kind)
    if (value := as_float(extracted)) is None:
        return Verdict(False, extracted, "not a number")
    if kind == "integer":
        return decided(int(value) in map(as_float, item.golds), extracted, "integer")
    correct = any(round(value, _precision(item, gold)) == as_float(gold) for gold in item.golds)
    return decided(correct, extracted, "rounded number")


def _precision(item: Item, gold: str) -> int:
    stated = as_float(str(item.fields.get("precision")))  # a float on the hub, an integer in the repository
    return len(gold.partition(".")[2]) if stated is None else int(stated)


def _lettered(extracted: str, choices: Sequence[str]) -> int | None:
    letter = _PARENTHESISED.search(extracted)
    return letter_index(letter[1].upper() if letter else extracted, len(choices))


def _compare_options(item: Item, extracted: str, choices: Sequence[str]) -> Verdict:
    index, kind = _lettered(extracted, choices), "option"
    if index is None:
        distances = [_edit_distance(extracted[:MAX_VALUE], choice[:MAX_VALUE]) for choice in choices]
        index = choices.index(extracted) if extracted in choices else distances.index(min(distances))
        kind = "option" if extracted in choices else "option, the nearest by edit distance"
    # The gold is the option's text, and some questions list the same text twice.
    by_text = any(gold in choices for gold in item.golds)
    correct = choices[index] in item.golds if by_text else index in gold_options(item.golds, choices)
    return decided(correct, extracted, kind)


def _edit_distance(a: str, b: str) -> int:
    above = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        row = [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
        above = row
    return above[-1]
