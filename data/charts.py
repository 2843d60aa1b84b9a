"""Bar charts with their values printed, and six kinds of question about each."""

import random
from functools import partial

from PIL import Image

from .scene import COLOURS, SIDE, Question, Scene, canvas, write

_TOPICS = {
    "Fruit sold": ["Apple", "Pear", "Plum", "Lime", "Mango", "Peach", "Fig"],
    "Pets seen": ["Cat", "Dog", "Fish", "Bird", "Frog", "Horse", "Duck"],
    "Medals won": ["Spain", "Peru", "Italy", "Japan", "Kenya", "India", "Chile"],
    "Books read": ["Anna", "Ben", "Carl", "Dana", "Eve", "Fred", "Gina"],
}


def scene(rng: random.Random) -> Scene:
    title = rng.choice(list(_TOPICS))
    count = rng.randint(3, 5)
    bars = dict(zip(rng.sample(_TOPICS[title], count), rng.sample(range(1, 10), count), strict=True))
    return partial(_draw, title, bars, rng.sample(COLOURS, count)), _questions(bars, rng)


def _questions(bars: dict[str, int], rng: random.Random) -> list[Question]:
    ranked = sorted(bars, key=bars.__getitem__)

    def value() -> Question:
        name, other = rng.sample(ranked, 2)
        right, wrong = (f"The bar for {name} shows {bars[read]}." for read in (name, other))
        return Question("value", f"What is the value of {name}?", str(bars[name]), right, wrong)

    def extreme(kind: str, bar: str, first: str, second: str) -> Question:
        right, wrong = (f"The {bar} bar shows {bars[name]}, for {name}." for name in (first, second))
        return Question(kind, f"Which one has the {kind} value?", first, right, wrong)

    def count() -> Question:
        names = list(bars)
        right, wrong = (f"The bars are {', '.join(seen)}." for seen in (names, names[:-1]))
        return Question("count", "How many bars are there?", str(len(names)), right, wrong)

    def pair(kind: str) -> Question:
        a, b, other = rng.sample(ranked, 3)
        if kind == "difference" and bars[a] < bars[b]:
            a, b = b, a

        def work(x: int, y: int) -> tuple[str, str]:
            answer, step = {
                "compare": (a if x > y else b, f"{max(x, y)} is larger"),
                "sum": (str(x + y), f"{x} + {y} = {x + y}"),
                "difference": (str(x - y), f"{x} - {y} = {x - y}"),
            }[kind]
            return answer, f"{a} is {x} and {b} is {y}. {step}."

        text = {
            "compare": f"Which is larger, {a} or {b}?",
            "sum": f"What is the sum of {a} and {b}?",
            "difference": f"How much larger is {a} than {b}?",
        }[kind]
        return Question(kind, text, *work(bars[a], bars[b]), mistake=work(bars[a], bars[other])[1])

    return [
        value(),
        extreme("highest", "tallest", ranked[-1], ranked[-2]),
        extreme("lowest", "shortest", ranked[0], ranked[1]),
        count(),
        pair("compare"),
        pair("sum"),
        pair("difference"),
    ]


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
