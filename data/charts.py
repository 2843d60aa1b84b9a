"""Bar charts with their values printed, and sixteen kinds of question that read a few of them and do a sum."""

import operator
import random
from functools import partial

from PIL import Image

from .problem import Check
from .scene import COLOURS, SIDE, Question, Scene, ask, canvas, write

_TOPICS = {
    "Fruit sold": ["Apple", "Pear", "Plum", "Lime", "Mango", "Peach", "Fig"],
    "Pets seen": ["Cat", "Dog", "Fish", "Bird", "Frog", "Horse", "Duck"],
    "Medals won": ["Spain", "Peru", "Italy", "Japan", "Kenya", "India", "Chile"],
    "Books read": ["Anna", "Ben", "Carl", "Dana", "Eve", "Fred", "Gina"],
}

# Each kind's question, and its steps. In both, a, b and c are bars and k is a small number; r is the step before.
_KINDS = {
    "count": ("How many bars would there be with {k} more?", "count + k"),
    "sum": ("What is the sum of {a} and {b}?", "a + b"),
    "difference": ("How much larger is {a} than {b}?", "a - b"),
    "fall": ("What would {a} be if it fell by {k}?", "a - k"),
    "shortfall": ("How far is {c} from reaching 10?", "10 - c"),
    "range": ("What is the gap between the highest and the lowest value?", "highest - lowest"),
    "extremes": ("What is the product of the highest and the lowest value?", "highest * lowest"),
    "behind": ("How far is {b} below the highest value?", "highest - b"),
    "ahead": ("How far is {a} above the lowest value?", "a - lowest"),
    "ends": ("What do the first and the last bar add up to?", "first + last"),
    "catch_up": ("How much must the first bar grow to match the highest?", "highest - first"),
    "worth": ("At {k} points each, what is the last bar worth?", "last * k"),
    "double": ("What do you get if you double {c} and add {k}?", "c * 2, r + k"),
    "together": ("How far are {b} and {c} together from 20?", "b + c, 20 - r"),
    "three": ("What is the total of {b}, {c} and {a}?", "b + c, r + a"),
    "scaled": ("What is {k} times the gap between {a} and {b}?", "a - b, r * k"),
}
_CHECKS = {
    "count": "How many bars are there?",
    "first": "What is the value of the first bar?",
    "last": "What is the value of the last bar?",
    "highest": "What is the highest value?",
    "lowest": "What is the lowest value?",
}
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def scene(rng: random.Random) -> Scene:
    title = rng.choice(list(_TOPICS))
    count = rng.randint(3, 5)
    bars = dict(zip(rng.sample(_TOPICS[title], count), rng.sample(range(1, 10), count), strict=True))
    return partial(_draw, title, bars, rng.sample(COLOURS, count)), [_question(kind, bars, rng) for kind in _KINDS]


def _question(kind: str, bars: dict[str, int], rng: random.Random) -> Question:
    """The trace states what it reads from the chart, and then does the steps. The mistake misreads the last number."""
    text, formula = _KINDS[kind]
    *pair, c = rng.sample(list(bars), 3)
    b, a = sorted(pair, key=bars.__getitem__)  # so that no answer is negative
    k, values = rng.randint(2, min(bars[a], 4)), list(bars.values())
    names = {"a": a, "b": b, "c": c}
    facts = {key: bars[name] for key, name in names.items()}
    facts |= {"count": len(bars), "first": values[0], "last": values[-1], "highest": max(values), "lowest": min(values)}
    steps = [step.split() for step in formula.split(",")]
    read = [word for step in steps for word in step if word in facts]

    def work(last_reading: int) -> tuple[int, str]:
        known = facts | {"k": k, read[-1]: last_reading}
        readings = " and ".join(f"{names.get(key, f'the {key}')} is {known[key]}" for key in read)
        reasoning = f"{readings[0].upper()}{readings[1:]}."
        for left, sign, right in steps:
            x, y = (known[word] if word in known else int(word) for word in (left, right))
            known["r"] = _OPERATIONS[sign](x, y)
            reasoning += f" {x} {sign} {y} = {known['r']}."
        return known["r"], reasoning

    checks = _CHECKS | {key: f"What is the value of {name}?" for key, name in names.items()}
    checklist, truth = (Check(checks[key], str(facts[key])) for key in read), facts[read[-1]]
    return ask(kind, text.format(k=k, **names), work, truth, truth - 1 if truth > 1 else truth + 1, checklist)


def _draw(title: str, bars: dict[str, int], colours: list[str]) -> Image.Image:
    image, pen = canvas()
    left, right, floor, unit = 30, SIDE - 20, SIDE - 60, 36
    write(pen, (SIDE / 2, 34), title, 32)
    pitch = (right - left) / len(bars)
    for index, ((name, value), colour) in enumerate(zip(bars.items(), colours, strict=True)):
        middle, top = left + (index + 0.5) * pitch, floor - value * unit
        pen.rectangle((middle - 0.33 * pitch, top, middle + 0.33 * pitch, floor), fill=colour)
        write(pen, (middle, top - 20), str(value), 30)
        write(pen, (middle, floor + 24), name, 26)
    pen.line([(left, 70), (left, floor), (right, floor)], fill="black", width=2)
    return image
