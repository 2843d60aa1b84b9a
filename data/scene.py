"""What the generated tasks share."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from .problem import Check

SIDE = 512
COLOURS = ["#d62728", "#1f77b4", "#2ca02c", "#ff7f0e", "#9467bd", "#8c564b", "#17becf"]


class Question(NamedTuple):
    kind: str
    text: str
    answer: str
    reasoning: str
    mistake: str  # the same reasoning with one slip in it
    checklist: tuple[Check, ...]  # what the reasoning reads from the picture, and no more


type Scene = tuple[Callable[[], Image.Image], list[Question]]  # drawn only when its pixels are needed


def ask[T](
    kind: str, text: str, work: Callable[[T], tuple[object, str]], reading: T, misreading: T, checklist: Iterable[Check]
) -> Question:
    """`work` takes something read from the picture to the answer and the reasoning."""
    answer, reasoning = work(reading)
    return Question(kind, text, str(answer), reasoning, work(misreading)[1], tuple(checklist))


def canvas() -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (SIDE, SIDE), "white")
    return image, ImageDraw.Draw(image)


def write(pen: ImageDraw.ImageDraw, centre: tuple[float, float], text: str, size: int, ink: int = 0) -> None:
    pen.text(centre, text, fill=(ink, ink, ink), font=_font(size), anchor="mm")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)  # ships with Pillow, so pictures are the same on every machine
