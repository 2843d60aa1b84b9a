"""Tools of your own. The model is told each one's name, docstring and parameters; those after `*` are config keys.

care-train --config FILE method.name=grpo agent.tools=examples/my_tools.py:calculate,zoom agent.digits=3
"""

from operator import add, mul, sub, truediv
from typing import Literal

from PIL import Image

from care.data import load_image
from care.errors import ToolError
from care.record import Episode


def calculate(a: float, operator: Literal["+", "-", "*", "/"], b: float, *, digits: int = 6) -> str:
    """One step of arithmetic."""
    if operator == "/" and b == 0:
        raise ToolError("nothing can be divided by zero")
    return f"{ {'+': add, '-': sub, '*': mul, '/': truediv}[operator](a, b):.{digits}g}"


def zoom(episode: Episode, box: tuple[float, float, float, float]) -> Image.Image:
    """Look closely at [left, top, right, bottom] of the picture, each from 0 to 1."""
    left, top, right, bottom = box
    if not episode.problem.images:
        raise ToolError("there is no picture")
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ToolError("the box must lie within the picture")
    image = load_image(episode.problem.images[0])
    return image.crop((left * image.width, top * image.height, right * image.width, bottom * image.height))
