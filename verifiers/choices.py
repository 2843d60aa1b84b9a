"""Work out which option an answer names: by letter, by text, or by both if they agree.

Gold and reply go through the same reading. Where the options are themselves letters, a capital is the option's label,
as the prompt shows it, and a small letter is its text. A number is always text, never a position.
"""

import re
from collections.abc import Sequence

from .compare import compare
from .text import clean, fold

_LABEL = r"(?i:(?:option|choice):? )?[(\[]? ?(?P<letter>[A-Za-z])(?: ?[)\]])?"
_BARE_LABEL = re.compile(_LABEL)
_LABEL_AND_TEXT = [
    re.compile(rf"{_LABEL} \((?P<text>.+)\)"),
    re.compile(rf"{_LABEL}(?: ?[.:,] ?| - | |(?<=\)))(?P<text>.+)"),
    re.compile(r"(?P<text>.+) \((?i:option )?(?P<letter>[A-Z])\)"),
]


def bare_letter(answer: str) -> str | None:
    """The letter of an answer such as "B", "(B)" or "option B", in the case in which it was written."""
    match = _BARE_LABEL.fullmatch(clean(answer))
    return match["letter"] if match else None


def named_options(answer: str, choices: Sequence[str]) -> set[int]:
    """The indices of the options that `answer` could mean: several only where its text fits them equally well."""
    options = _without_labels(choices)
    if letter := bare_letter(answer):
        spelled = {i for i, option in enumerate(options) if bare_letter(option) == letter}
        if _index(letter) < len(options) and (letter.isupper() or not spelled):
            return {_index(letter)}
        if spelled:
            return spelled
    # The whole text comes before a letter and text, for options such as "A cat" and "B and C".
    if by_text := _fitting(answer, options):
        return by_text
    return {index for index, text in _labelled(answer) if index in _fitting(text, options)}


def _index(letter: str) -> int:
    return ord(letter.upper()) - ord("A")


def _labelled(answer: str) -> list[tuple[int, str]]:
    """Each way to read `answer` as a label and a text."""
    matches = (pattern.fullmatch(clean(answer)) for pattern in _LABEL_AND_TEXT)
    return [(_index(match["letter"]), match["text"]) for match in matches if match]


def _fitting(text: str, options: Sequence[str]) -> set[int]:
    """The options that `text` fits best. Options may differ only in case ("Aa", "AA") or in form ("1/2", "0.5")."""
    for key in (clean, fold):
        wanted = key(text)
        if found := {i for i, option in enumerate(options) if wanted and key(option) == wanted}:
            return found
    return {i for i, option in enumerate(options) if compare(text, option)[0]}


def _without_labels(choices: Sequence[str]) -> Sequence[str]:
    """Some data sets write their options as "A. cat", "B. dog"."""
    matches = [
        re.fullmatch(rf"\(?{chr(ord('A') + i)}[.:)] ?(.+)", clean(choice)) for i, choice in enumerate(choices[:26])
    ]
    texts = [match[1] for match in matches if match]
    return texts if len(texts) == len(choices) else choices
