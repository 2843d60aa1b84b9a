"""Choose the one piece of a reply that is graded.

The choice never looks at the gold, so a reply that mentions several values still gets a single try.
In order: the marked answer, the last "answer is" statement, and a reply that is nothing but its answer.
"""

import re
from collections.abc import Sequence

from .reply import find_answer, outside_think
from .text import MAX_CHARS, fold

_CUE = r"\b(?:answer|correct (?:option|choice))\**+(?:\s++is\b\**+\s*+:?|\s*+:)(?:\*\*(?=\s))?\s*+"
_STATEMENT = re.compile(_CUE, re.IGNORECASE)
_OPENING_STATEMENT = re.compile(rf"\**+(?:the )?(?:final |correct )?{_CUE}", re.IGNORECASE)

# An explanation starts with a reason or a new sentence. The full stops of "St. Louis" and "U.S. Army" start none.
_EXPLANATION = re.compile(r",? (?:since|because) |(?<!\b(?:St|Mt|Dr|Mr|Ms))(?<!\.[A-Z])\.\** (?=[A-Z])")
_DISPLAY = re.compile(r"(?:\$\$|\\\[) *\n.+\n *(?:\$\$|\\\])")
_SECOND_THOUGHT = re.compile(r"(?:or|maybe|perhaps|possibly|alternatively)\b", re.IGNORECASE)


def extract_answer(response: str, choices: Sequence[str] = ()) -> str | None:
    """The reply's answer as it was written, or None if it gives none."""
    if span := find_answer(response):
        marked = response[span[0] : span[1]]
        cue = _OPENING_STATEMENT.match(marked)  # "<answer>Final Answer: 4</answer>" is common in SFT traces
        return (marked[cue.end() :] if cue else marked) or None
    visible = "\n".join(response[start:end] for start, end in outside_think(response)).strip()
    if cues := list(_STATEMENT.finditer(visible)):
        return _statement(visible[cues[-1].end() :], choices) or None
    return visible if visible and "\n" not in visible else None


def _statement(text: str, choices: Sequence[str]) -> str:
    """The answer at the start of what follows a cue: a displayed formula, or one line."""
    if display := _DISPLAY.match(text):
        return display[0]
    line, _, rest = text.partition("\n")
    if _SECOND_THOUGHT.match(rest.lstrip()):
        return text
    return _drop_explanation(line.strip(), choices)


def _drop_explanation(line: str, choices: Sequence[str]) -> str:
    """Cut "C. Option A has too few sides" down to "C", unless what follows bears on the answer."""
    cut = _EXPLANATION.search(line, 0, MAX_CHARS)
    if cut is None:
        return line
    rest = line[cut.end() :]
    if _SECOND_THOUGHT.match(rest) or fold(rest) in map(fold, choices):
        return line
    return line[: cut.start()]
