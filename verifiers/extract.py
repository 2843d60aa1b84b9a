"""Choose the one piece of a reply that is graded.

The choice never looks at the gold, so a reply that mentions several values still gets a single try.
In order: the marked answer, the last "answer is" statement, and an answer that stands on a line of its own.
"""

import re
from collections.abc import Sequence

from .reply import find_answer, outside_think
from .text import DOUBT, MAX_CHARS, fold

_REACH = 30_000  # how far from the end of a reply an unmarked answer is sought
_MAX_CUES = 20

_CUE = r"""
    (?=[abcfir答\#])  # the first letters of what follows, which makes the search much quicker
    (?: \b(?:answer(?:\ to\ (?:the|this|your)\ (?:question|problem))?|(?:correct|best|right)\ (?:option|choice))\**+
        (?: \s++(?:is|(?:would|should|must|will)\ be)\b\**+\s*+:? | \s*+[:：] | \ [-–—](?=\ [^\d]) )
      | \bfinal\ answer\**+(?=\ *+\r?\n) | \bI\ (?:choose|pick|select)\b:? | 答案[是为]?[:：]?
      | (?<![^\n])\#{4}(?=\ -?\d[\d.,]*+\s*+\Z) )
    (?:\*\*(?=\s))? \s*+ (?:(?:therefore|thus|indeed|exactly|approximately),?\ )?"""
_STATEMENT = re.compile(_CUE, re.IGNORECASE | re.VERBOSE)
_OPENING_STATEMENT = re.compile(rf"\**+(?:the\ )?(?:final\ |correct\ )?{_CUE}", re.IGNORECASE | re.VERBOSE)
_REMARK = re.compile(r"\b(?:this|that|wrong|incorrect|whose) \Z", re.IGNORECASE)  # "This answer is consistent"
_SUPPOSED = re.compile(r"(?:\bor|\bif|\bwhether|(?:\bnot|n't) (?:think|believe|sure)(?: that)?) (?:the )?\Z", re.I)
_END_OF_TURN = re.compile(r"(?:</s>|<\|\w+\|>|<end_of_\w+>)\Z")

# An explanation starts with a reason or a new sentence. The full stops of "St. Louis" and "U.S. Army" start none.
_EXPLANATION = re.compile(
    r",? (?:since|because|as (?=it|the|shown))|, (?:which|as|not) | — |; (?=the|it)"
    r"|\.(?<!\b(?:St|Mt|Dr|Mr|Ms)\.)(?<!\.[A-Z]\.)\** (?=[A-Z])"
)
_DISPLAY = re.compile(r"(?:\$\$|\\\[) *\n.+\n *(?:\$\$|\\\])")
_SECOND_THOUGHT = re.compile(
    r"(?i:or|maybe|perhaps|possibly|alternatively)\b|\(?[A-J]\)?\.?\s*\Z"
    r"|[^.\n]{0,60}\b(?:(?:could|might|may) (?:also|equally)|[Ii]t (?:could|might|may) be"
    r"|also (?:right|correct|possible|valid))\b"
)
_OPTION_LINE = re.compile(r"\**\(?[A-J](?:[.):]|\**\s*\Z)")
_LINE_OF_ITS_OWN = re.compile(r"[.:]\s*\n(\*\*[^*\n]+\*\*\.?|-?\d[\d.,/%]*)\Z")
_VERDICT_LAST = re.compile(r"(.+?) is (?:the )?(?:correct|right|best|answer)(?: answer| option| choice)?\.?")
_SENTENCE = re.compile(r"(?:[A-Z][a-z]+,? )(?:[\w'’-]+,? ){0,24}?(?:is|are|was|were|equals) (?:approximately )?(.+)")


def extract_answer(response: str, choices: Sequence[str] = ()) -> str | None:
    """The reply's answer as it was written, or None if it gives none."""
    if span := find_answer(response):
        marked = response[span[0] : span[1]]
        cue = _OPENING_STATEMENT.match(marked)  # "<answer>Final Answer: 4</answer>" is common in SFT traces
        return (marked[cue.end() :] if cue else marked) or None
    visible = "\n".join(response[start:end] for start, end in outside_think(response)).strip()
    if end := _END_OF_TURN.search(visible, max(0, len(visible) - 30)):
        visible = visible[: end.start()].rstrip()
    for cue in list(_STATEMENT.finditer(visible, max(0, len(visible) - _REACH)))[: -_MAX_CUES - 1 : -1]:
        before = max(0, cue.start() - 30), cue.start()
        if _SUPPOSED.search(visible, *before):
            return None
        if not _REMARK.search(visible, *before):
            return _statement(visible[cue.end() :], choices) or None
    return _unannounced(visible) or None


def stated_value(answer: str) -> str | None:
    """The 46 of "The total is 46" and the C of "C is correct": one sentence, with no doubt in the rest of it."""
    if len(answer) > MAX_CHARS or not (match := _VERDICT_LAST.fullmatch(answer) or _SENTENCE.fullmatch(answer)):
        return None
    return None if DOUBT.search(answer, 0, match.start(1)) else match[1]


def _unannounced(text: str) -> str | None:
    """A reply of one line, a value set below the working, or a letter set above its explanation."""
    first, _, rest = text.partition("\n")
    if not rest:
        return first
    if last := _LINE_OF_ITS_OWN.search(text, max(0, len(text) - 100)):
        return last[1]
    rest = rest.lstrip()
    opens_with_option = _OPTION_LINE.match(first) and not _SECOND_THOUGHT.match(rest)
    return first.strip() if opens_with_option and not _lists_options(rest) else None


def _lists_options(text: str) -> bool:
    return any(map(_OPTION_LINE.match, text[:_REACH].splitlines()))


def _statement(text: str, choices: Sequence[str]) -> str:
    """The answer at the start of what follows a cue: a displayed formula, or one line."""
    if display := _DISPLAY.match(text):
        return display[0]
    line, _, rest = text.partition("\n")
    if _SECOND_THOUGHT.match(rest.lstrip()) or (_OPTION_LINE.match(line) and _OPTION_LINE.match(rest)):
        return text
    return _drop_explanation(line.strip(), choices)


def _drop_explanation(line: str, choices: Sequence[str]) -> str:
    """Cut "C. Option A has too few sides" down to "C", unless what follows bears on the answer."""
    cut = _EXPLANATION.search(line, 0, MAX_CHARS)
    if cut is None:
        return line
    rest = line[cut.start() if cut[0] == ", not " else cut.end() :].lstrip()
    if _SECOND_THOUGHT.match(rest) or {fold(rest), fold(line)} & set(map(fold, choices)):
        return line
    return line[: cut.start()]
