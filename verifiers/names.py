"""Match names: a short answer with its gold, and a name or a phrase inside a longer text.

This is the exact match of open-domain QA, which ignores case, punctuation and articles. It departs from SQuAD's where
that would pay for a wrong answer: 5.1 is not 51, -5 is not 5, x<3 is not x>3, C++ is not C, and "A" is not
"the".
"""

import re
import unicodedata
from collections.abc import Iterable

from .text import AS_ASCII, MAX_CHARS, clean
from .words import spelled_number

_CJK = "\u3040-\u30fa\u3400-\u9fff"  # written without spaces, so each character is a word
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0eff"  # `\w` leaves out the vowel signs of Indic scripts and Thai
WORD = re.compile(rf"(?:(?<!\S)-)?\d++(?:\.\d++)*+|[{_CJK}]|(?:[^\W\d_{_CJK}]|[{_MARKS}])++(?:[+#]++(?!\w))?")
_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_FULL_WIDTH = str.maketrans(AS_ASCII)
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))")
_ARTICLES = ("a", "an", "the")
_OPERATORS = re.compile(r"[<>=≤≥≠^√]|(?<=[\w)]) ?[+*×](?= ?\d)")
_BARE_POINT = re.compile(r"^(-?)(?=\.\d+$)")
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")  # between digits a space matters: 1 12 is not 11 2


def words(text: str) -> list[str]:
    """In lower case, with no punctuation and no accents on Latin letters."""
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text.translate(_FULL_WIDTH))))
    return WORD.findall(_THOUSANDS.sub("", text))


def spaced(text: str) -> str:
    """Its words, each with a space on either side, so that `in` finds whole words."""
    return f" {' '.join(words(text))} "


def phrase(name: str) -> str:
    """What to look for in a `spaced` text: the name without a leading article. One with no words is never found."""
    return f" {' '.join(_without_article(words(name))) or '?'} "


def same_name(answer: str, golds: str | Iterable[str]) -> bool:
    """Whether the whole of `answer` is the gold, or one of several. Holding a gold is not enough."""
    golds = [golds] if isinstance(golds, str) else list(golds)
    if not answer.strip() or len(answer) > MAX_CHARS + max(map(len, golds), default=0):
        return False
    return any(_keys(answer) & _keys(gold) for gold in golds)


def _keys(text: str) -> set[str]:
    """With and without articles, since the first word of "A. A. Milne" only looks like one."""
    text = _BARE_POINT.sub(r"\g<1>0", clean(text))
    if not (found := words(text)):  # the band !!!
        return {text} - {""}
    bare = [word for word in found[:-1] if word not in _ARTICLES] + found[-1:]  # the last is none in "vitamin A"
    operators = "".join(map(str.strip, _OPERATORS.findall(text)))
    keys = {_IDLE_SPACE.sub("", " ".join(each)) + operators for each in (found, bare)}
    number = spelled_number(text)
    return keys | {str(number)} if number is not None and number.denominator == 1 else keys


def _without_article(found: list[str]) -> list[str]:
    return found[1:] if len(found) > 1 and found[0] in _ARTICLES else found
