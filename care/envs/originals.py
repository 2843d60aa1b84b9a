"""The picture of each row at its full size, to crop from. A box is in the pixels of the picture's file."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock

from PIL import Image

from ..data import Problem, load_image
from ..data.images import as_file, scale_of
from ..data.problem import ImageSource
from ..verifiers.boxes import Box, Size

_KEPT_DECODED = 16


@dataclass
class _Original:
    source: ImageSource
    image: Image.Image | None = None
    lock: Lock = field(default_factory=Lock)


class Originals:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._lock, self._kept = Lock(), lru_cache(_KEPT_DECODED)(_Original)
        self._sizes: dict[ImageSource, Size] = {}

    def picture(self, problem: Problem) -> Image.Image:
        with self._lock:
            original = self._kept(problem.images[0])
        with original.lock:  # a group's calls come at once, and one of them decodes
            original.image = image = original.image or load_image(original.source, problem.origin)
        self._sizes[original.source] = round(image.width / scale_of(image)), round(image.height / scale_of(image))
        return image

    def size(self, problem: Problem) -> Size:
        """With the padding of a thin picture, which is at the right or below, and which the model sees too."""
        if problem.images[0] not in self._sizes:
            self.picture(problem)
        return self._sizes[problem.images[0]]

    def crop(self, problem: Problem, box: Box) -> Image.Image:
        picture = self.picture(problem)
        return picture.crop(whole_pixels(Box(*(value * scale_of(picture) for value in box))))

    def crop_file(self, problem: Problem, box: Box) -> bytes:
        """For another model. Read as a file, a very thin crop is padded, where a processor might refuse it."""
        return as_file(self.crop(problem, box))


def whole_pixels(box: Box) -> tuple[int, int, int, int]:
    """All that the box touches."""
    return math.floor(box.x1), math.floor(box.y1), math.ceil(box.x2), math.ceil(box.y2)
