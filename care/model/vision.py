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
        distinct = {picture.key: picture for picture in pictures}
        encoded = self._encoded(list(distinct.values())) if self.trains else self._cached(distinct)
        return [encoded[picture.key] for picture in pictures]

    def forget(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0

    def _encoded(self, pictures: list[Picture]) -> dict[str, Tensor]:
        return {picture.key: features for picture, features in zip(pictures, self(pictures), strict=True)}

    @torch.no_grad()
    def _cached(self, pictures: dict[str, Picture]) -> dict[str, Tensor]:
        new = [picture for key, picture in pictures.items() if key not in self._cache]
        # On a CPU each goes alone, so that its features do not depend on which others were cached when it came, and a
        # resumed run repeats bit for bit. A GPU promises no such thing, and one picture would leave most of it idle.
        together = len(new) > 1 and next(self.parameters()).is_cuda
        for batch in [new] if together else [[picture] for picture in new]:
            encoded = self._encoded(batch)
            self._cache.update(encoded)
            self._cached_bytes += sum(features.nbytes for features in encoded.values())
        wanted = {key: self._cache.pop(key) for key in pictures}
        while self._cache and self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        self._cache.update(wanted)  # as the newest
        return wanted
