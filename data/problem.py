from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

ImageSource = Path | Callable[[], Image.Image]


class DataError(Exception):
    """The message names the file, the row and the cause."""


@dataclass(frozen=True, slots=True)
class Problem:
    id: str
    question: str
    answer: str
    images: tuple[ImageSource, ...] = ()
    choices: tuple[str, ...] | None = None

    # For SFT: either `reasoning`, which is wrapped in the run's answer style, or a whole `response`, used as it is.
    reasoning: str | None = None
    response: str | None = None
    mistake: str | None = None  # a wrong attempt at `reasoning`, from which SFT teaches a repair

    extra: Mapping[str, Any] = field(default_factory=dict)  # the row's other fields
    origin: str = ""  # where it came from, for messages
    order: int = 0  # its place among the problems that all ranks drew in this step
