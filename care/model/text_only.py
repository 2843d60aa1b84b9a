"""Llama, Qwen2 and Qwen3: a decoder with no tower."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from PIL import Image

from ..rollout import Picture
from . import vision

PREFIXES = {"decoder": ["model."], "head": ["lm_head."]}


class Preprocessor(vision.Preprocessor):
    """`Chat` refuses a picture before it gets here."""

    spatial_positions = False

    def __init__(self, folder: Path, config: Any, min_pixels: int, max_pixels: int) -> None:
        self.processor = None

    def picture(self, image: Image.Image, key: str) -> NoReturn:
        raise TypeError("this model reads no pictures")

    def markup(self, picture: Picture, placeholder: str) -> NoReturn:
        raise TypeError("this model reads no pictures")


class Tower(vision.Tower):
    """It has no weights, so it never trains and is never run."""

    def forward(self, pictures: Sequence[Picture]) -> NoReturn:
        raise TypeError("this model reads no pictures")

    def blank(self) -> NoReturn:
        raise TypeError("this model reads no pictures")
