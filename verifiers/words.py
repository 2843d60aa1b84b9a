"""Read a number that is spelled out in English: "forty-eight", "one hundred and five", "two thirds"."""

import re
from fractions import Fraction

SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: n for n, word in enumerate(_SMALL.split())}
NUMBER_WORDS |= {word: 20 + 10 * n for n, word in enumerate(_TENS.split())}

_ORDINALS = "half third fourth fifth sixth seventh eighth ninth tenth"
_PARTS = {word: n for n, word in enumerate(_ORDINALS.split(), start=2)} | {"quarter": 4}
_DIGIT = "|".join(_SMALL.split()[1:10])
_WHOLE = re.compile(rf"(?:({_DIGIT}) hundred(?: and)? )?(?:({_TENS.replace(' ', '|')}) (?:({_DIGIT}) )?|([a-z]+) )?")
_FRACTION = re.compile(rf"(?:({_DIGIT}) |a |(?=half))({'|'.join(_PARTS)})s? ")


def spelled_number(text: str) -> Fraction | None:
    """The value of a whole number below a thousand, or of a simple fraction."""
    if not text[:1].isalpha():
        return None
    words = re.sub(r"(?<=[a-z])-(?=[a-z])", " ", text.lower()) + " "
    if fraction := _FRACTION.fullmatch(words):
        return Fraction(NUMBER_WORDS[fraction[1] or "one"], _PARTS[fraction[2]])
    if not (whole := _WHOLE.fullmatch(words)) or (whole[4] and whole[4] not in NUMBER_WORDS):
        return None
    hundreds, *rest = (NUMBER_WORDS[word or "zero"] for word in whole.groups())
    return Fraction(100 * hundreds + sum(rest))
