"""Pictures are decoded and resized in threads, ahead of the prompt that needs them."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakValueDictionary

from PIL import Image

from ..data import PictureError, Problem, load_image
from ..data.images import pixel_hash
from ..data.problem import ImageSource
from ..rollout import Picture
from .vision import Preprocessor


class Pictures:
    def __init__(self, preprocessor: Preprocessor, budget: tuple[int, int]) -> None:
        self._preprocessor, self._budget = preprocessor, budget
        self._threads = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "pictures")
        self._ahead: dict[ImageSource, Future[Picture]] = {}
        self._live: WeakValueDictionary[str, Picture] = WeakValueDictionary()  # so that equal pixels are held once

    def read_ahead(self, problems: Sequence[Problem]) -> None:
        """Start on these problems' pictures, and let go of all others."""
        before, self._ahead = self._ahead, {}
        for source in dict.fromkeys(source for problem in problems for source in problem.images):
            self._ahead[source] = (
                before.pop(source) if source in before else self._threads.submit(self._read, source, "")
            )
        for unwanted in before.values():
            unwanted.cancel()

    def get(self, source: ImageSource, origin: str) -> Picture:
        ahead = self._ahead.get(source)
        if ahead is None or isinstance(ahead.exception(), PictureError):  # read again, for a message with this row
            return self._read(source, origin)
        return ahead.result()

    def of(self, image: Image.Image) -> Picture:
        key = pixel_hash(image, label=repr((image.size, self._budget))).hex()
        return self._live.get(key) or self._live.setdefault(key, self._preprocessor.picture(image, key))

    def _read(self, source: ImageSource, origin: str) -> Picture:
        return self.of(load_image(source, origin))
