"""What an architecture supplies beside the decoder: how an image becomes pixels, and how pixels become features."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor, nn

from ..rollout import Picture

_CACHE_BYTES = 512 << 20


class Preprocessor(ABC):
    processor: Any  # the PIL image processor of transformers, set to our pixel budget
    spatial_positions: ClassVar[bool]  # whether a picture's tokens take rope positions by row and column

    @abstractmethod
    def __init__(self, folder: Path, config: Any, min_pixels: int, max_pixels: int) -> None: ...

    @abstractmethod
    def picture(self, image: Image.Image, key: str) -> Picture: ...

    @abstractmethod
    def markup(self, picture: Picture, placeholder: str) -> str:
        """What the chat template's one placeholder expands to."""


class Tower(nn.Module, ABC):
    """The vision encoder and its projection into the decoder's width."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self._cache: OrderedDict[str, Tensor] = OrderedDict()
        self._cached_bytes = 0

    @abstractmethod
    def forward(self, pictures: Sequence[Picture]) -> list[Tensor]:
        """Per picture, [its tokens, width], and `width` more for each of the first layers that takes a part.

        These are not views, which could lose FSDP's hooks.
        """

    @abstractmethod
    def blank(self) -> Picture:
        """The smallest picture that the tower takes."""

    @property
    def trains(self) -> bool:
        return any(weight.requires_grad for weight in islice(self.parameters(), 1))

    @property
    def blocks(self) -> nn.ModuleList:
        """The encoder's layers."""
        return max((module for module in self.modules() if isinstance(module, nn.ModuleList)), key=len)

    def features(self, pictures: Sequence[Picture]) -> list[Tensor]:
        """Each distinct picture is encoded once: in one call if the tower trains, and otherwise once for good."""
        if not self.trains:
            return [self._cached(picture) for picture in pictures]
        distinct = {picture.key: picture for picture in pictures}
        encoded = dict(zip(distinct, self(list(distinct.values())), strict=True))
        return [encoded[picture.key] for picture in pictures]

    def forget(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0

    @torch.no_grad()
    def _cached(self, picture: Picture) -> Tensor:
        if picture.key not in self._cache:
            while self._cached_bytes > _CACHE_BYTES:
                self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
            # Alone, so that its features do not depend on which other pictures were cached when it came.
            (self._cache[picture.key],) = self([picture])
            self._cached_bytes += self._cache[picture.key].nbytes
        self._cache.move_to_end(picture.key)
        return self._cache[picture.key]
