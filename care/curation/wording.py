"""A problem's text without what copying changes: case, spacing, punctuation, picture markers, the options' layout."""

import re
import string
import unicodedata
from typing import NamedTuple

from ..data import Problem
from ..verifiers.listing import label_runs, texts_after

_MARKUP = re.compile(r"<image ?\d*>|\\(?:left|right|text|mathrm|boxed)\b|\\[()\[\]]")
_CJK = "\u3040-\u9fff"  # written without spaces, so each character is a word
# Signs and decimal points stay: "3 - 1.5" and "3 + 15" are different questions.
_WORD = re.compile(rf"\d*\.?\d+!?|[{_CJK}]|[^\W\d_{_CJK}]+|[^\w\s.,;:?!`\"“”‘’$\\{{}}。、]")
_LABEL = re.compile(r"(?<![^\s;])(?:\(([A-Z])\)[.:]?|([A-Z])[.:)])")
_HEADING = re.compile(r"(?:^| )(?:choices|options|选 项)$")


class Wording(NamedTuple):
    """Each text is its words, joined by single spaces."""

    stem: str  # the question without its options
    options: tuple[str, ...]
    answer: str  # the option's text, where the gold is its letter
    answers: frozenset[str]  # every way to give the answer: the letter, the text, the aliases

    def answers_as(self, other: "Wording") -> bool:
        """One letter for two different options is a coincidence."""
        return self.answer == other.answer if self.options and other.options else bool(self.answers & other.answers)


def wording(problem: Problem) -> Wording:
    stem, listed = (problem.question, problem.choices) if problem.choices else _split_options(problem.question)
    options = tuple(map(words, listed))
    by_letter = dict(zip(string.ascii_lowercase, options, strict=False))
    golds = [words(gold) for gold in problem.golds]
    texts = [gold if gold in options else by_letter.get(gold.strip("( )")) or gold for gold in golds]
    return Wording(_HEADING.sub("", words(stem)), options, texts[0], frozenset([*golds, *texts]) - {""})


def words(text: str) -> str:
    plain = _MARKUP.sub(" ", unicodedata.normalize("NFKC", text)).casefold().replace("−", "-").replace("’", "'")
    return " ".join(_WORD.findall(plain))


def _split_options(question: str) -> tuple[str, tuple[str, ...]]:
    """Options written into the question: the last run of at least two labels such as `A.`, `(B)` or `C:`."""
    runs = [run for run in label_runs(question, _LABEL) if len(run) > 1]
    return (question[: runs[-1][0].start()], tuple(texts_after(runs[-1]))) if runs else (question, ())
