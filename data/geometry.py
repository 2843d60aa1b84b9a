"""Triangles with two angles marked and rectangles with two sides marked, drawn to scale. Four questions about each."""

import math
import random
import string
from collections.abc import Callable
from functools import partial

from PIL import Image

from .problem import Check
from .scene import COLOURS, SIDE, Question, Scene, ask, canvas, write

type Point = complex  # x + iy, with y upward


def scene(rng: random.Random) -> Scene:
    names = rng.sample(string.ascii_uppercase, 4)
    corners, marks, questions = rng.choice([_triangle, _rectangle])(names, rng)
    return partial(_draw, corners, marks, rng.choice(COLOURS), rng.uniform(280, 360)), questions


def _triangle(names: list[str], rng: random.Random) -> tuple[dict[str, Point], list[tuple[Point, str]], list[Question]]:
    p, q, r = names[:3]
    x, y = rng.sample(range(35, 75, 5), 2)
    reach = math.sin(math.radians(y)) / math.sin(math.radians(x + y))
    corners = {p: 0j, q: 1 + 0j, r: reach * _direction(x)}
    marks = [(0.26 * _direction(x / 2), f"{x}°"), (1 + 0.26 * _direction(180 - y / 2), f"{y}°")]
    question = partial(_ask, x, y, 10, [f"How many degrees are marked at {corner}?" for corner in (p, q)])
    given = f"Angle {p} is {{}} and angle {q} is {{}}."
    questions = [
        question("angle", f"How many degrees is angle {q}?", lambda x, y: (y, f"Angle {q} is marked {y}.")),
        question("angle_sum", f"What is the sum of angles {p} and {q}?", _steps(given, "{} + {}", lambda x, y: x + y)),
        question("third", f"How many degrees is angle {r}?", _steps(given, "180 - {} - {}", lambda x, y: 180 - x - y)),
        question(
            "exterior",
            f"How many degrees is the exterior angle at {q}?",
            lambda x, y: (180 - y, f"Angle {q} is {y}. 180 - {y} = {180 - y}."),
        ),
    ]
    return corners, marks, questions


def _rectangle(
    names: list[str], rng: random.Random
) -> tuple[dict[str, Point], list[tuple[Point, str]], list[Question]]:
    p, q, r, s = names
    x, y = rng.sample(range(3, 10), 2)
    corners = {p: 0j, q: complex(x, 0), r: complex(x, y), s: complex(0, y)}
    gap = 0.09 * max(x, y)
    marks = [(complex(x / 2, -gap), str(x)), (complex(x + gap, y / 2), str(y))]
    question = partial(_ask, x, y, 1, [f"What length is marked on {side}?" for side in (p + q, q + r)])
    given = f"{p}{q} is {{}} and {q}{r} is {{}}."
    questions = [
        question("side", f"How long is {q}{r}?", lambda x, y: (y, f"{q}{r} is marked {y}.")),
        question("opposite", f"How long is {s}{p}?", lambda x, y: (y, f"{s}{p} is opposite {q}{r}, which is {y}.")),
        question(
            "perimeter", "What is the rectangle's perimeter?", _steps(given, "2 * ({} + {})", lambda x, y: 2 * (x + y))
        ),
        question("area", "What is the rectangle's area?", _steps(given, "{} * {}", lambda x, y: x * y)),
    ]
    return corners, marks, questions


type Work = Callable[[int, int], tuple[int, str]]  # the two marked numbers -> the answer and the reasoning


def _ask(x: int, y: int, slip: int, checks: list[str], kind: str, text: str, work: Work) -> Question:
    """The mistake misreads the second number. The checklist asks for the first too, if the reasoning uses it."""
    first, second = Check(checks[0], str(x)), Check(checks[1], str(y))
    return ask(kind, text, partial(work, x), y, y + slip, [second] if work(x, y) == work(0, y) else [first, second])


def _steps(given: str, formula: str, value: Callable[[int, int], int]) -> Work:
    return lambda x, y: (value(x, y), f"{given.format(x, y)} {formula.format(x, y)} = {value(x, y)}.")


def _direction(degrees: float) -> Point:
    return complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))


def _draw(corners: dict[str, Point], marks: list[tuple[Point, str]], colour: str, size: float) -> Image.Image:
    image, pen = canvas()
    xs, ys = [point.real for point in corners.values()], [point.imag for point in corners.values()]
    middle, scale = complex(max(xs), max(ys)) / 2, size / max(*xs, *ys)  # one corner is the origin

    def pixel(point: Point) -> tuple[float, float]:
        offset = (point - middle) * scale
        return SIDE / 2 + offset.real, SIDE / 2 - offset.imag

    pen.polygon([pixel(point) for point in corners.values()], outline=colour, width=4)
    for name, point in corners.items():
        write(pen, pixel(point + 28 / scale * (point - middle) / abs(point - middle)), name, 30)
    for point, text in marks:
        write(pen, pixel(point), text, 28)
    return image
