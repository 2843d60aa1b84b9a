"""Bar charts with their values printed, and eight kinds of question about each."""

import random
from collections.abc import Callable
from functools import partial

from PIL import Image

from .scene import COLOURS, SIDE, Question, Scene, ask, canvas, write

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
    """Each trace reaches its answer inside the think span, and its mistake misreads one bar."""
    lowest, second_lowest, *_ = ranked = sorted(bars, key=bars.__getitem__)
    *_, third, second, highest = ranked
    amount = rng.randint(2, 5)

    def of_two(kind: str, text: str, step: Callable[[str, str, int, int], tuple[object, str]]) -> Question:
        a, b, other = rng.sample(ranked, 3)
        if kind == "difference":
            a, b, other = sorted((a, b, other), key=bars.__getitem__, reverse=True)
            b, other = rng.sample((b, other), 2)

        def work(y: int) -> tuple[object, str]:
            answer, conclusion = step(a, b, bars[a], y)
            return answer, f"{a} is {bars[a]} and {b} is {y}. {conclusion}."

        return ask(kind, text.format(a, b), work, bars[b], bars[other])

    grown, other = rng.sample(ranked, 2)
    top = bars[highest]
    return [
        ask("count", "How many bars are there?", lambda n: (n, f"I count {n} bars."), len(bars), len(bars) - 1),
        ask(
            "second",
            "Which one has the second highest value?",
            lambda name: (name, f"The highest is {highest} at {top}. Next is {bars[name]}, for {name}."),
            second,
            third,
        ),
        ask(
            "range",
            "What is the gap between the highest and the lowest value?",
            lambda low: (top - low, f"The highest is {top} and the lowest is {low}. {top} - {low} = {top - low}."),
            bars[lowest],
            bars[second_lowest],
        ),
        ask(
            "growth",
            f"What would {grown} be if it grew by {amount}?",
            lambda x: (x + amount, f"{grown} is {x}. {x} + {amount} = {x + amount}."),
            bars[grown],
            bars[other],
        ),
        of_two("compare", "Which is larger, {} or {}?", _larger),
        of_two("sum", "What is the sum of {} and {}?", lambda a, b, x, y: (x + y, f"{x} + {y} = {x + y}")),
        of_two("difference", "How much larger is {} than {}?", lambda a, b, x, y: (x - y, f"{x} - {y} = {x - y}")),
        of_two("product", "What is the product of {} and {}?", lambda a, b, x, y: (x * y, f"{x} * {y} = {x * y}")),
    ]


def _larger(a: str, b: str, x: int, y: int) -> tuple[str, str]:
    name = a if x > y else b
    return name, f"The larger is {max(x, y)}, for {name}"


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
