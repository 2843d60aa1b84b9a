"""Work out which option an answer names: by letter, by text, or by both if they agree.

Gold and reply go through the same reading. Where the options are themselves letters, a capital is the option's label,
as the prompt shows it, and a small letter is its text. A number is always text, never a position.
"""

import re
from collections.abc import Collection, Sequence

from .compare import compare
from .text import DOUBT, MAX_CHARS, clean, fold

_LABEL = r"(?i:(?:option|choice):? )?[(\[]? ?(?P<letter>[A-Za-z])(?: ?[)\]])?"
_BARE_LABEL = re.compile(_LABEL)
_LABEL_AND_TEXT = [
    re.compile(rf"{_LABEL} \((?P<text>.+)\)"),
    re.compile(rf"{_LABEL}(?: ?[.:,] ?| - | |(?<=\)))(?P<text>.+)"),
    re.compile(r"(?P<text>.+) \((?i:option )?(?P<letter>[A-Z])\)"),
]
_OWN_LABEL = re.compile(r"\(?([A-Z])[.:)] ?(.+)")
_BETWEEN_OPTIONS = re.compile(r" ?[,;&] ?(?:and )?| and |(?<=\))(?=\()")
_LETTERS = re.compile(r"(?i:options? |choices? )?[\[{\\]*((?:\(?[A-Z]\)?(?: ?[,;&] ?| )?(?:and )?){2,26})[\]}\\]*")
_MARKED_LABEL = re.compile(r"(?i:option |choice )?(?:\(([A-Z])\)[.:]?|([A-Z])(?:[.):]| -(?= )| (?=\())) ?(.+)")
_OTHER_LABEL = re.compile(r"(?<![\w°\\'])(?![AI] (?!or |and |is )[a-z])[A-J](?![\w'])")  # not the words "A", "I"
_TAKEN_BACK = re.compile(r"\Ais (?:not|wrong|incorrect)\b|\bor \(?[a-j]\)?\Z")


def bare_letter(answer: str) -> str | None:
    """The letter of an answer such as "B", "(B)" or "option B", in the case in which it was written."""
    match = _BARE_LABEL.fullmatch(clean(answer))
    return match["letter"] if match else None


def leading_letter(answer: str) -> str | None:
    """The capital of "B" or "B. any text", for when the options are unknown. The text may not name another."""
    if letter := bare_letter(answer):
        return letter.upper()
    if len(text := clean(answer)) > MAX_CHARS or not (match := _MARKED_LABEL.fullmatch(text)):
        return None
    letter = match[1] or match[2]
    return letter if set(_OTHER_LABEL.findall(match[3])) <= {letter} and not _TAKEN_BACK.search(match[3]) else None


def explained_option(answer: str, choices: Sequence[str]) -> set[int]:
    """The option of "C. It has five sides": a marked letter, then words that lean to no other option."""
    match = _MARKED_LABEL.fullmatch(clean(answer)) if len(answer) <= MAX_CHARS else None
    if not match or not (letter := leading_letter(answer)) or _index(letter) >= len(choices):
        return set()
    options, text = _without_labels(choices), match[3]
    words = _words(text)
    is_prose = sum(len(word) > 1 for word in words) >= 2 and not any(map(str.isdigit, text))
    if not is_prose or DOUBT.search(text):
        return set()
    shares = [len(words & other) / len(words | other) for other in map(_words, options)]
    own = shares.pop(_index(letter))
    leans_away = any(share and share >= own for share in shares) or _fitting(text, options)
    return set() if leans_away else {_index(letter)}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text[:MAX_CHARS].casefold()))


def several_letters(answer: str) -> list[str]:
    """The capitals of "B, D", "(B) and (D)" or "BD", in order; none unless that is the whole answer."""
    text = re.sub(r"(['\"])([A-Z])\1", r"\2", clean(answer)[:MAX_CHARS])
    if re.fullmatch(r"[a-z](?:(?:, ?| and )[a-z])+", text):
        text = text.upper().replace(" AND ", ",")
    match = _LETTERS.fullmatch(text)
    return re.findall("[A-Z]", match[1]) if match else []


def several_options(answer: str, choices: Sequence[str]) -> set[int]:
    """The indices in an answer that lists two or more options, each by its letter or its text."""
    parts = several_letters(answer) or _BETWEEN_OPTIONS.split(clean(answer), maxsplit=len(choices))
    if not 1 < len(parts) <= len(choices):
        return set()
    named = [named_options(part, choices) for part in parts]
    return set().union(*named) if all(len(options) == 1 for options in named) else set()


def named_options(answer: str, choices: Sequence[str], wanted: Collection[int] | None = None) -> set[int]:
    """The indices of the options that `answer` could mean: several only where its text fits them equally well.

    Comparing by value is the costly step. With `wanted`, an answer whose value is none of those is read no further.
    """
    if not choices:
        return set()
    letter = bare_letter(answer)
    if letter and letter.isupper() and _index(letter) < len(choices):
        return {_index(letter)}
    options = _without_labels(choices)
    if letter:
        if spelled := {i for i, option in enumerate(options) if bare_letter(option) == letter}:
            return spelled
        if _index(letter) < len(options):
            return {_index(letter)}
    # The whole text comes before a letter and text, for options such as "A cat" and "B and C".
    if by_text := _spelled_alike(answer, options):
        return by_text
    labelled = [(index, text) for index, text in _labelled(answer) if index < len(options)]
    if by_label := {index for index, text in labelled if index in _fitting(text, options, [index])}:
        return by_label
    return _equal_in_value(answer, options, wanted)


def _index(letter: str) -> int:
    return ord(letter.upper()) - ord("A")


def _labelled(answer: str) -> list[tuple[int, str]]:
    """Each way to read `answer` as a label and a text."""
    text = clean(answer)
    matches = (pattern.fullmatch(text) for pattern in _LABEL_AND_TEXT if len(text) <= MAX_CHARS)
    return [(_index(match["letter"]), match["text"]) for match in matches if match]


def _fitting(text: str, options: Sequence[str], wanted: Collection[int] | None = None) -> set[int]:
    """The options that `text` fits best. Options may differ only in case ("Aa", "AA") or in form ("1/2", "0.5")."""
    return _spelled_alike(text, options) or _equal_in_value(text, options, wanted)


def _spelled_alike(text: str, options: Sequence[str]) -> set[int]:
    key = fold(text)
    alike = {i for i, option in enumerate(options) if key and fold(option) == key}
    return {i for i in alike if clean(options[i]) == clean(text)} or alike


def _equal_in_value(text: str, options: Sequence[str], wanted: Collection[int] | None) -> set[int]:
    if wanted is not None and not any(compare(text, options[i])[0] for i in wanted):
        return set()
    return {i for i, option in enumerate(options) if compare(text, option)[0]}


def _without_labels(choices: Sequence[str]) -> Sequence[str]:
    """Some data sets write their options as "A. cat", "B. dog"."""
    texts = []
    for i, choice in enumerate(choices):
        if not (match := _OWN_LABEL.fullmatch(clean(choice))) or _index(match[1]) != i:
            return choices
        texts.append(match[2])
    return texts
