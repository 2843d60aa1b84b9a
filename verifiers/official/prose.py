"""Find the answer in free prose: the deterministic stand-in for a benchmark's extracting LLM.

It is lenient where the training reward is not, but like that it never sees the gold, so a reply gets one try.
The places to look, best first: a statement such as "the answer is", bold type, a conclusion, and the reply's two ends.
"""

import re
from collections.abc import Iterator, Sequence

from ..text import clean
from ..words import NUMBER_WORDS
from .reading import LETTERS, as_float, letter_index, quantity_value, sole_option

_CUE = re.compile(
    r"\b(?:answer|(?:correct|best|right) (?:option|choice)|option letter)\b(?: (?:to|for|of) [^.\n:]{1,80}?)?\**"
    r"(?: (?:is|are|would be|should be|will be|must be)\b\**+ ?:?| ?:)"
    r"|答案(?:是|为|应该是)?[:：]?|(?:故|应|所以)选|选项[是为]",
    re.IGNORECASE,
)
_CONCLUSION = re.compile(r"\W*+(?:therefore|thus|hence|so|in conclusion|in summary|finally)\b|因此|所以", re.IGNORECASE)
_BOLD = re.compile(r"\*\*([^*\n]{1,100})\*\*")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)\s+(?=[A-Z*])|[\n。]")
_REFUSAL = re.compile(
    r"\b(?:sorry|unfortunately|unable to|impossible to|not possible to|insufficient"
    r"|(?:not|n't)(?: have| provide)? (?:enough|sufficient)|(?:need|provide)(?: me with)? (?:more|additional)"
    r"|(?:can ?not|can't)(?: be)?(?: \w+ly)? "
    r"(?:determine|answer|provide|help|see|tell|calculate|solve|process)(?:e?d)?"
    r"|(?:not|n't) (?:provide|specify|give|include) (?:\w+ )?(?:information|details)"
    r"|(?:none of|not (?:available |listed )?(?:in|among)) the (?:\w+ )?(?:options|choices)|not an option"
    r"|please provide)\b|n't have enough|无法",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"\b(?:not|no|never|neither|cannot|false|incorrect)\b|n't\b", re.IGNORECASE)
_PREMISE = re.compile(r"\A(?:based on [^,]*+, )?(?:if|when|given|since) [^,]*+,")
_ASKS_YEAR = re.compile(r"\b(?:which|what) year\b|\Awhen\b", re.IGNORECASE)
_YEAR = re.compile(r"[12]\d{3}")

_OPENING_LETTER = re.compile(r"[\s*\"'$]*+(?i:(?:option|choice) )?(?:\(([A-Za-z])\)|([A-Z])(?![\w'°]| [a-z]|-\w| ?=))")
_MARKED_LETTER = re.compile(r"(?<![A-Za-z])\(([A-Z])\)|(?:\b(?i:option|choice|letter) |选项 ?)([A-Z])(?![A-Za-z])")
_RUN_OF_LETTERS = re.compile(r"(?<!\w)[A-Z]\)?(?:,? (?:or|and) |, |/)\(?[A-Z](?![\w'])")
_LONE_LETTER = re.compile(r"(?<= )[A-Z](?![\w'])")
_CLOSING_LETTER = re.compile(r"(?:\b(?:is|be):?|:) \**([A-Z])\**(?:\.?$|[.:,] )")

_DIGITS = r"(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?+|\.\d++"
_NUMBER = re.compile(
    rf"(?<![A-Za-z\d_^.])(?<![_^]\{{)(?:(?<![)\]])[-−]\$?)?(?:\\d?frac\{{\d++\}}\{{\d++\}}|(?:{_DIGITS})(?:/\d++)?+)"
    rf"|\b(?i:{'|'.join(NUMBER_WORDS)})\b(?!-| of\b)"
)
_BEFORE_RESULT = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals?|equal to)|[=≈:是为]|\\approx)"
    r"(?: (?:approximately|about|around|roughly|only|a total of))?[\s*$\"(\\]*$"
)


def stated_answer(text: str) -> str | None:
    """The sentence after the last "the answer is" or its like."""
    return next(_statements(text), None)


def chosen_option(text: str, choices: Sequence[str]) -> int | None:
    """The option that a reply settles on, by its letter or its text."""
    choices = choices[: len(LETTERS)]
    if (whole := sole_option(text, choices)) is not None:
        return whole
    for statement in _statements(text):
        if (index := _option_in(statement, choices)) is not None:
            return index
    if (index := _opening_letter(text, choices)) is not None and len(_marked_letters(text, choices)) < len(choices):
        return index
    if len(marked := _marked_letters(text, choices)) == 1:
        return min(marked)
    places = list(_places(text))
    if sorted(choice.lower() for choice in choices) == ["no", "yes"] and places:
        return [choice.lower() for choice in choices].index(_yes_or_no(text, places))
    return next((index for place in places if (index := _option_in(place, choices)) is not None), None)


def final_number(text: str, question: str = "") -> float | None:
    """The number that a reply settles on. One that merely repeats the question comes last."""
    if (whole := quantity_value(text)) is not None:
        return whole
    given = {_value(number[0]) for number in _NUMBER.finditer(question)}
    for statement in _statements(text):
        if first := _NUMBER.search(statement.rpartition("=")[2]):
            return _value(first[0])
    results = []
    for place in _places(text, ending_first=True):
        numbers = _numbers(place)
        if _ASKS_YEAR.search(question):
            numbers = [number for number in numbers if _YEAR.fullmatch(number[0])] or numbers
        if numbers:
            results.append(max(numbers, key=lambda number: _standing(number, given)))
    new = (number for number in results if _announced(number) or _value(number[0]) not in given)
    return _value(next(new, results[0])[0]) if results else None


def refuses(text: str) -> bool:
    return bool(_REFUSAL.search(text))


def _sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


def _statements(text: str) -> Iterator[str]:
    """What follows each of the last few cues, the last first."""
    for cue in list(_CUE.finditer(text))[:-6:-1]:
        yield from _sentences(text[cue.end() : cue.end() + 400].lstrip(" \n*`"))[:1]


def _places(text: str, ending_first: bool = False) -> Iterator[str]:
    """The stretches that may hold an answer which is not announced. A refusal has none but its conclusion."""
    sentences = _sentences(text)
    conclusions = [sentence for sentence in sentences if _CONCLUSION.match(sentence) and not refuses(sentence)]
    yield from [bold for bold in _BOLD.findall(text) if not bold.endswith(":")][-1:]
    yield from conclusions[-1:]
    if not refuses(text):
        # Working ends in its result. A reply with no working opens with its answer, and goes on to explain it.
        worked = ending_first and ("=" in text or text.startswith(("To ", "First", "Let", "Step")))
        if not worked:
            yield from sentences[:1]
        yield from sentences[:-9:-1]


def _opening_letter(text: str, choices: Sequence[str]) -> int | None:
    match = _OPENING_LETTER.match(text)
    if not match or _RUN_OF_LETTERS.match(text, match.start(match.lastindex or 0)):  # "A or B" chooses neither
        return None
    return letter_index((match[1] or match[2]).upper(), len(choices))


def _marked_letters(text: str, choices: Sequence[str]) -> set[int]:
    letters = {match[1] or match[2] for match in _MARKED_LETTER.finditer(text)}
    return {index for letter in letters if (index := letter_index(letter, len(choices))) is not None}


def _option_in(sentence: str, choices: Sequence[str]) -> int | None:
    if len(marked := _marked_letters(sentence, choices)) > 1:
        return None if len(marked) == len(choices) else _opening_letter(sentence, choices)
    if marked:
        return min(marked)
    if (index := _opening_letter(sentence, choices)) is not None:
        return index
    if not _RUN_OF_LETTERS.search(sentence):
        if (closing := _CLOSING_LETTER.search(sentence)) and closing[1] in LETTERS[: len(choices)]:
            return LETTERS.index(closing[1])
        # Options that are only labels in the picture are spoken of as "shape C".
        if len(lone := set(_LONE_LETTER.findall(sentence)) - {"I"}) == 1 and min(lone) in choices:
            return choices.index(min(lone))
    return index if (index := sole_option(sentence, choices)) is not None else _mentioned(sentence, choices)


def _mentioned(sentence: str, choices: Sequence[str]) -> int | None:
    """The option whose words or value a sentence gives. Of "30" and "30√3", the longer wins where both start."""
    sentence = _PREMISE.sub("", clean(sentence).lower())
    found = []
    for index, choice in enumerate(choices):
        words = clean(choice).lower()
        if len(words) > 1 and as_float(words) is None and words in sentence:  # a lone letter is too common a word
            pattern = rf"(?<![a-z\d.]){re.escape(words)}(?:e?[sd])?(?![a-z\d])"
            found += [(match, index) for match in re.finditer(pattern, sentence)]
    if numbers := _numbers(sentence):
        result = max(numbers, key=lambda number: _standing(number, set()))
        values = [quantity_value(choice) for choice in choices]
        is_part = any(match.start() <= result.start() < match.end() for match, _ in found)
        if not is_part and (value := _value(result[0])) is not None and value in values:
            return values.index(value)
    ranked = [(_announced(match), -match.start(), match.end(), index) for match, index in found]
    return max(ranked)[-1] if ranked else None


def _yes_or_no(text: str, places: list[str]) -> str:
    """The word itself, or else whether the reply affirms or denies what it was asked."""
    for place in [text, *places]:
        if word := re.match(r"\W*+(yes|no)\b", place, re.IGNORECASE):
            return word[1].lower()
    return "no" if _NEGATION.search(places[0]) else "yes"


def _numbers(text: str) -> list[re.Match[str]]:
    return list(_NUMBER.finditer(text))[-20:]


def _announced(match: re.Match[str]) -> bool:
    return bool(_BEFORE_RESULT.search(match.string, max(0, match.start() - 30), match.start()))


def _standing(number: re.Match[str], given: set[float | None]) -> tuple[bool, bool, bool, int]:
    """Of a sentence's numbers, the result follows "is" or "=", is new, is in digits, and comes late."""
    return _announced(number), _value(number[0]) not in given, not number[0].isalpha(), number.start()


def _value(number: str) -> float | None:
    plain = as_float(number.replace(",", ""))
    return quantity_value(number) if plain is None else plain
