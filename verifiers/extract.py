"""Choose the one piece of a reply that is graded.

The choice never looks at the gold, so a reply that mentions several values still gets a single try.
In order: the marked answer, the last "answer is" statement, and an answer that stands on a line of its own.
"""

import re
from collections.abc import Sequence

from .reply import ANSWER_CLOSE, ANSWER_OPEN, find_answer, without_thinking
from .text import DOUBT, MAX_CHARS, fold

_REACH = 30_000  # how far from the end of a reply an unmarked answer is sought
_MAX_CUES = 20
_NEAR = 150  # the end of a reply, where the last line or cue mostly lies

_STRAY_MARK = re.compile(
    r"<(?:(?i:(?P<closes>/)?answer)|\|(?:begin|(?P<ends>end))_of_box\|)>|\\boxed (?P<bare>[^\s${]+)"
)

_CUE = r"""
    (?=[abcfir答\#])  # the first letters of what follows, which makes the search much quicker
    (?: \b(?:answer(?:\ to\ (?:the|this|your)\ (?:question|problem))?
           |(?:correct|best|right|closest)\ (?:option|choice))\**+
        (?: \s++(?:is|(?:would|should|must|will)\ be)\b\**+\s*+:? | \s*+[:：] | \ [-–—](?=\ [^\d]) )
      | \b(?:final\ |(?<=\*\*)|(?<=\#\ ))answer\**+(?=\ *+\r?\n) | \bI\ (?:would\ )?(?:choose|pick|select|go\ with)\b:?
      | 答案[是为]?[:：]? | (?<![^\n])\#{4}(?=\ -?\d[\d.,]*+\s*+\Z) )
    (?:\*\*(?=\s))? \s*+ (?:(?:therefore|thus|indeed|exactly|approximately|definitely|clearly),?\ )?"""
_STATEMENT = re.compile(_CUE, re.IGNORECASE | re.VERBOSE)
_OPENING_STATEMENT = re.compile(rf"\**+(?:the\ )?(?:final\ |correct\ )?{_CUE}", re.IGNORECASE | re.VERBOSE)
_REMARK = re.compile(r"\b(?:this|that|wrong|incorrect|whose) \Z", re.IGNORECASE)  # "This answer is consistent"
_SUPPOSED = re.compile(
    r"(?i)(?:\b(?:or|if|whether|alternatively,?)|(?:\bnot|n't) (?:think|believe|sure)(?: that)?) "
    r"(?:the )?(?:final |correct )?\Z"
)
_END_OF_TURN = re.compile(r"(?:</s>|<\|\w+\|>|<end_of_\w+>)\Z")

# An explanation starts with a reason or a new clause. The full stops of "St. Louis" and "U.S. Army" start none.
_REASON = r",? (?:since|because) "
_EXPLANATION = re.compile(
    rf"{_REASON}|,? as (?=it|the|shown)|, (?:which|as(?! is)|not|while|whereas) | — "
    r"|; (?=the|it|\S+ [a-z]+ [a-z])"
    r"|(?:[,;]? (?:and |as |\()|[,;] )(?=I (?!or |and )[a-z]|I')|(?<=[\dA-J*)$])(?:,|:| -) (?=(?:the|it|an?) [a-z]+ )"
    r"|\.(?<!\b(?:St|Mt|Dr|Mr|Ms)\.)(?<!\.[A-Z]\.)\** (?=[A-Z])"
)
_EXCLAIMED = re.compile(r"\**(?:-?[\d.,]+%?|\(?[A-J]\)?)\**(!+\**(?: (?=[A-Z])|\Z))")  # in prose, "46!" is no factorial
_DISPLAY = re.compile(r"(?:\$\$|\\\[) *\n.+\n *(?:\$\$|\\\])")
_BARE_VALUE = r"\**(?:\(?[A-J]\)?|(?:- ?)?\d[\d.,/%]*+)\**"
_ADDING = r"(?:(?i:and|also|well as|no|wait|sorry|actually|could be|might be),? ){1,3}(?:it(?:'s| is| should be) )?"
_SECOND_THOUGHT = re.compile(
    r"(?i:or|maybe|perhaps|possibly|alternatively)\b"
    rf"|(?:{_ADDING})?(?P<values>{_BARE_VALUE}(?:[.,]? {_BARE_VALUE}){{0,9}})\.?[ \t\r]*+(?:\n|\Z)"
    r"|[^.\n]{0,60}\b(?:(?:could|might|may) (?:also|equally)|[Ii]t (?:could|might|may) be"
    r"|also (?:right|correct|possible|valid|works))\b"
)
_OPTION_LINE = re.compile(r"\**\(?[A-J](?:[.):]|\**\s*\Z)")
_FIRST_LINE = re.compile(r"\**(?:(?i:yes|no)\**\.?|-?\d+(?:[.,]\d+){0,9}%?)\**\s*\Z")
_LAST_LINE = re.compile(
    r"[.:]\s*\n *(\*\*[^*\n]+\*\*\.?|-?\d[\d.,/%]*|\(?[A-J](?:[.)].*)?)\Z|\n((?:Therefore|Thus|Hence|So),? .+)\Z"
)
_IS_RIGHT = r" is (?:the )?(?:correct|right|best|answer)"
_VERDICT = re.compile(rf"(.+?){_IS_RIGHT}(?: answer| option| choice)?\.?")
_SENTENCE = re.compile(
    r"(?:I|[A-Z][a-z]+),? (?:[\w'’-]+,? ){0,24}?(?:is|it's|are|was|were|equals) (?:approximately )?(.+)"
)


def extract_answer(response: str, choices: Sequence[str] = ()) -> str | None:
    """The reply's answer as it was written, or None if it gives none."""
    if (marked := _marked(response)) is not None:
        return marked or None
    visible = without_thinking(response).strip()
    mended, strays = _STRAY_MARK.subn(_as_tags, visible[-_REACH:])
    if strays and (marked := _marked(mended)):
        return marked
    if end := _END_OF_TURN.search(visible, max(0, len(visible) - 30)):
        visible = visible[: end.start()].rstrip()
    announced = _announced(visible, choices)
    return (_unannounced(visible) if announced is None else announced) or None


def stated_value(answer: str, choices: Sequence[str] = ()) -> str | None:
    """The value in an answer that is prose: "So the answer is 46", "C is correct", "The total is 46", "C, since"."""
    if len(answer) > MAX_CHARS or " " not in answer:
        return None
    if (announced := _announced(answer, choices)) is not None:
        return announced or None
    claim = _statement(answer, choices)
    verdict = _VERDICT.fullmatch(claim) if len(re.findall(_IS_RIGHT, answer)) == 1 else None
    if match := verdict or _SENTENCE.fullmatch(answer):
        return None if DOUBT.search(answer, 0, match.start(1)) else match[1]
    return claim if re.match(_REASON, answer[len(claim) :]) and not DOUBT.search(answer, len(claim)) else None


def _marked(text: str) -> str | None:
    if not (span := find_answer(text)):
        return None
    marked = text[span[0] : span[1]]
    cue = _OPENING_STATEMENT.match(marked)  # "<answer>Final Answer: 4</answer>" is common in SFT traces
    return marked[cue.end() :] if cue else marked


def _as_tags(mark: re.Match[str]) -> str:
    """`<ANSWER>`, `<|begin_of_box|>` and `\\boxed 4` break the format, and still say which words are the answer."""
    if mark["bare"]:
        return f"\\boxed{{{mark['bare']}}}"
    return ANSWER_CLOSE if mark["closes"] or mark["ends"] else ANSWER_OPEN


def _announced(text: str, choices: Sequence[str]) -> str | None:
    """What follows the last cue: nothing if it is only supposed, and None if there is no cue."""
    for reach in (_NEAR, _REACH) if len(text) > _NEAR else (_NEAR,):
        for cue in list(_STATEMENT.finditer(text, max(0, len(text) - reach)))[: -_MAX_CUES - 1 : -1]:
            before = max(0, cue.start() - 30), cue.start()
            if _SUPPOSED.search(text, *before):
                return ""
            if not _REMARK.search(text, *before):
                return _statement(text[cue.end() :], choices)
    return None


def _unannounced(text: str) -> str | None:
    """A reply of one line, a value or conclusion set below the working, or a value set above its explanation."""
    first, _, rest = text.partition("\n")
    if not rest:
        return first
    last = _LAST_LINE.search(text, max(0, len(text) - _NEAR))
    if last and last[1] and not (_OPTION_LINE.match(last[1]) and _lists_options(text[: last.start(1)])):
        return last[1]
    rest = rest.lstrip()
    if (_OPTION_LINE.match(first) or _FIRST_LINE.match(first[:MAX_CHARS])) and not _wavers(first, rest):
        return None if _lists_options(rest) else first.strip()
    return last[2] if last else None


def _wavers(claim: str, rest: str) -> bool:
    """Whether `rest` opens with a doubt about `claim` or with another value. To repeat the claim is no wavering."""
    doubt = _SECOND_THOUGHT.match(rest, 0, MAX_CHARS)
    return bool(doubt and not (doubt["values"] and fold(doubt["values"]) == fold(claim)))


def _lists_options(text: str) -> bool:
    return any(map(_OPTION_LINE.match, text[:_REACH].splitlines()))


def _statement(text: str, choices: Sequence[str]) -> str:
    """The answer at the start of what follows a cue: a displayed formula, or one line."""
    if display := _DISPLAY.match(text):
        return display[0]
    line, _, rest = text.partition("\n")
    if _wavers(line, rest.lstrip()) or (_OPTION_LINE.match(line) and _OPTION_LINE.match(rest)):
        return text
    return _drop_explanation(line.strip(), choices)


def _drop_explanation(line: str, choices: Sequence[str]) -> str:
    """Cut "C. Option A has too few sides" down to "C", unless what follows bears on the answer."""
    if exclaimed := _EXCLAIMED.match(line):
        start, end = exclaimed.span(1)
    elif cut := _EXPLANATION.search(line, 0, MAX_CHARS):
        start, end = cut.start(), cut.start() if cut[0] == ", not " else cut.end()
    else:
        return line
    rest = line[end:].lstrip()
    if _wavers(line[:start], rest) or {fold(rest), fold(line)} & set(map(fold, choices)):
        return line
    return line[:start]
