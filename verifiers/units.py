"""Give each spelling of a unit one name. Nothing is converted.

The list is closed on purpose. If any word could be a unit, "2 pi", "5 or more" and "3 fifths" would equal 2, 5 and 3.
"""

import re

PERCENT = "%"

# One unit per entry, its name first. A plural in -s needs no spelling of its own.
_UNITS = """
    %, percent, per cent | percentage point | °, deg, degree | rad, radian
    °c, ° c, celsius, degrees celsius, degrees c | °f, ° f, fahrenheit, degrees fahrenheit, degrees f
    $, usd, dollar, us dollar, u.s. dollar | €, eur, euro | £, gbp | ¥, yen, yuan | ₹, rupee | ¢, cent
    mm, millimeter, millimetre | cm, centimeter, centimetre | dm, decimeter, decimetre | m, meter, metre
    km, kilometer, kilometre | in, inch, inches | ft, foot, feet | yd, yard | mi, mile | unit | acre | ha, hectare
    mg, milligram | g, gram | kg, kilogram | ton | tonne, metric ton | oz, ounce | lb, pound
    ml, milliliter, millilitre | l, liter, litre | gal, gallon
    ms, millisecond | s, sec, second | min, minute | h, hr, hour | day | week | month | yr, year, years old
    n, newton | j, joule | kj | w, watt | kw | kwh | v, volt | amp, ampere | ohm | hz, hertz | pa, pascal | kpa | mol
    people, person | point | time | piece | item
"""
_SPELLINGS = [entry.strip().split(", ") for entry in re.split(r"[|\n]", _UNITS.strip())]
_NAMES = {spelling: spellings[0] for spellings in _SPELLINGS for spelling in spellings}
_RATES = {"mph": "mi/h", "kph": "km/h"}
_POWERS = {
    "^2": re.compile(r"(?:square|sq\.?) (.+)|(.+?) ?(?:squared|\^ ?(?:2|\{ ?2 ?\}))"),
    "^3": re.compile(r"(?:cubic|cu\.?) (.+)|(.+?) ?(?:cubed|\^ ?(?:3|\{ ?3 ?\}))"),
}


def unit_name(text: str) -> str | None:
    """The name of a lower-case unit, such as "ft^2" for "square feet", or None if it is not a unit."""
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
