"""The words that may follow a number: a unit, each spelling of which has one name, or the noun that it counts."""

import re

from .syntax import FUNCTIONS, GREEK, is_word
from .words import NUMBER_WORDS, SCALES

PERCENT = "%"

# One unit per entry, its name first. A plural in -s needs no spelling of its own. Case matters in single letters.
_UNITS = """
    %, percent, per cent, pct | percentage point | °, deg, degree, 度 | rad, radian
    °c, ° c, celsius, degrees celsius, degrees c | °f, ° f, fahrenheit, degrees fahrenheit, degrees f
    $, usd, dollar, us dollar, u.s. dollar | €, eur, euro | £, gbp | ¥, yen, yuan, 元 | ₹, rupee | ¢, cent
    mm, millimeter, millimetre | cm, centimeter, centimetre, 厘米 | dm, decimeter, decimetre, 分米
    m, meter, metre, 米 | km, kilometer, kilometre, 千米 | in, inch, inches | ft, foot, feet | yd, yard
    mi, mile | unit | acre | ha, hectare
    mg, milligram | g, gram | kg, kilogram | ton | tonne, metric ton | oz, ounce | lb, pound
    ml, milliliter, millilitre | l, L, liter, litre | gal, gallon
    ms, millisecond | s, sec, second | min, minute | h, hr, hour | day | week | month | yr, year, years old
    N, newton | kn | J, joule | kj | ev | cal, calorie | kcal | W, watt | kw | mW | MW | kwh | hp | V, volt | kv | mV
    A, amp, ampere | mA | ohm, \\omega | hz, hertz | khz | mhz | ghz | pa, pascal | kpa | mpa | psi | atm | mol | db
    nm, nanometer, nanometre | \\mu m, micrometer, micrometre | kb | mb | gb | rpm | people, person | time
    K, kelvin | 个 | N·m, Nm, newton meter | kn·m | N·s | kg·m | kg·m^2 | \\mu F | \\mu C | btu | ksi | gpa | kip
"""
_SPELLINGS = [entry.strip().split(", ") for entry in re.split(r"[|\n]", _UNITS.strip())]
_NAMES = {spelling: spellings[0] for spellings in _SPELLINGS for spelling in spellings}
_RATES = {"mph": "mi/h", "kph": "km/h"}
_NEGATIVE_POWER = re.compile(r"[ ·]([a-zA-Z]+) ?\^ ?\{? ?-([123]) ?\}?$")  # m s^{-2}
_POWERS = {
    "^2": re.compile(r"(?:square|sq\.?) ?(.+)|(.+?) ?(?:squared|(?<=m)2|\^ ?(?:2|\{ ?2 ?\}))"),
    "^3": re.compile(r"(?:cubic|cu\.?) (.+)|(.+?) ?(?:cubed|(?<=m)3|\^ ?(?:3|\{ ?3 ?\}))"),
}

# Words that change a number, bound it or cast doubt on it. So do those in -ly, -ish and -th(s).
_QUALIFIERS = """
    half halve third quarter dozen score gross grand lac lakh crore mil mln mio bln bil sixes double triple twice thrice
    squared cubed factorial power root sqrt plus minus negative divided multiplied over per permille infinity eta
    more less fewer least most max maximum min minimum above below under up upward onward beyond before after
    older younger higher lower greater larger smaller bigger longer shorter than between
    and but nor not never except unless either otherwise else then instead versus wrong incorrect false
    about around approx circa odd maybe perhaps might could may guess unsure unknown excluded etc something
"""
_NOT_NOUNS = {*_QUALIFIERS.split(), *SCALES, *NUMBER_WORDS, *FUNCTIONS, *GREEK}
_NOUN = re.compile(r"[a-z]{3,}(?: [a-z]{3,}){0,2}")
_QUALIFYING_END = re.compile(r"(?<!fami)(?<!f)ly$|(?<![fd])ish$|(?:ur|f|x|[ei]n|igh|ie|d|on(?<!mon))ths?$")


def counted_noun(text: str) -> str | None:
    """The singular of a plain noun such as "red apples", or None for "or more", "fifths" and "pi"."""
    if not _NOUN.fullmatch(text):
        return None
    for word in text.split():
        if {word, word.removesuffix("s")} & _NOT_NOUNS or _QUALIFYING_END.search(word) or not is_word(word):
            return None
    return re.sub(r"(?:ie|e)?s$|[ey]$", "", text)


def unit_name(text: str) -> str | None:
    """The name of a unit, such as "ft^2" for "square feet", or None if it is not a unit."""
    text = re.sub(r" ?\\cdot ?", "·", text)
    if text in _NAMES:  # mW is not MW
        return _NAMES[text]
    text = _NEGATIVE_POWER.sub(lambda unit: f"/{unit[1]}^{unit[2]}".removesuffix("^1"), text)
    text = re.sub(r"[a-zA-Z]{2,}|(?<=°) ?[CF]|(?<=s )[CF]", lambda word: word[0].lower(), text)
    if name := _simple_unit(text) or _RATES.get(text):
        return name
    top, *bottoms = map(_raised_unit, re.split(r" ?/ ?| per ", text, maxsplit=1))
    if not bottoms:
        return top
    return f"{top}/{bottoms[0]}" if top and bottoms[0] else None


def _raised_unit(text: str) -> str | None:
    for power, pattern in _POWERS.items():
        if (match := pattern.fullmatch(text)) and (name := _simple_unit(match[1] or match[2])):
            return name + power
    return _simple_unit(text)


def _simple_unit(text: str) -> str | None:
    return _NAMES.get(text) or _NAMES.get(text.removesuffix("s"))
