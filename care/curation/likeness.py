"""Whether two pictures are the same one, perhaps saved again or resized.

No short hash can tell: two bar charts from one template are nearer each other than a chart is to its own JPEG. So a
thumbnail only finds suspects, and the pictures themselves decide, by their largest local difference. Compression
spreads a small error everywhere, and a changed digit makes a large one in one place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from ..data import load_image
from ..data.images import pixel_hash
from ..data.problem import ImageSource

# Differences are in levels of 255.
_THUMBNAIL, _THUMBNAIL_GAP = 32, 24
_OUTLINE, _PREVIEW = 16, 160  # sides of the pictures by which neighbours are found, and ranked if they are many
_DETAIL, _DETAIL_GAP = 1024, 26  # re-encoding was seen to leave up to 20, and one changed digit at least 47
_NEIGHBOURS, _SUSPECTS = 256, 4  # thumbnails and whole pictures compared for each picture, which bounds the work
_WINDOW = 512  # rows of about the same brightness that each row of a group is compared with
_LEGIBLE = 128  # a picture shrunk to less than this, and to less than half, could be any of many


@dataclass(frozen=True, slots=True)
class Sketch:
    source: ImageSource
    size: tuple[int, int]
    digest: bytes  # of the pixels
    thumbnail: np.ndarray  # [32, 32], grey
    is_blank: bool

    @property
    def outline(self) -> np.ndarray:
        """[256], with a mean of 0."""
        cell = _THUMBNAIL // _OUTLINE
        means = self.thumbnail.reshape(_OUTLINE, cell, _OUTLINE, cell).mean(axis=(1, 3), dtype=np.float32).ravel()
        return means - means.mean()


def sketch(source: ImageSource) -> Sketch:
    image = load_image(source)
    grey = image.convert("L")
    levels = np.flatnonzero(grey.histogram())
    thumbnail = _grey(grey, _THUMBNAIL)
    digest = pixel_hash(image)
    return Sketch(source, image.size, digest, thumbnail, is_blank=bool(levels[-1] - levels[0] <= _DETAIL_GAP))


def are_same(one: Sketch, other: Sketch) -> bool:
    if one.digest == other.digest:
        return True
    return _gap(one.thumbnail, other.thumbnail) <= _THUMBNAIL_GAP and _agree_in_detail(one, other)


def suspects(rows: Sequence[Sequence[Sketch]]) -> Iterator[tuple[int, list[int]]]:
    """A row, and those whose pictures may all be its own, likeliest first. All have as many pictures, at least one."""
    thumbnails = np.array([[each.thumbnail for each in row] for row in rows], dtype=np.int16).reshape(len(rows), -1)
    order = np.argsort(thumbnails.sum(axis=1), kind="stable")
    thumbnails = thumbnails[order]
    for place in range(1, len(rows)):
        start = max(0, place - _WINDOW)
        gaps = np.abs(thumbnails[start:place] - thumbnails[place]).max(axis=1)
        nearest = np.argsort(gaps, kind="stable")[:_SUSPECTS]
        yield int(order[place]), order[start + nearest[gaps[nearest] <= _THUMBNAIL_GAP]].tolist()


class Gallery:
    """Pictures among which to look for another, from any thread."""

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        self._sketches = sketches
        self._by_digest = {each.digest: index for index, each in reversed(list(enumerate(sketches)))}
        self._indices = np.array(sorted(self._by_digest.values()), dtype=int)
        distinct = [sketches[index] for index in self._indices]
        self._thumbnails = np.array([each.thumbnail for each in distinct]).reshape(-1, _THUMBNAIL**2)
        self._outlines = np.array([each.outline for each in distinct]).reshape(-1, _OUTLINE**2)
        self._half_squares = (self._outlines**2).sum(axis=1) / 2
        self._preview = cache(lambda index: _grey(load_image(sketches[index].source), _PREVIEW))

    def find(self, wanted: Sketch) -> int | None:
        if wanted.digest in self._by_digest:
            return self._by_digest[wanted.digest]
        # Not `@`, whose own threads would fight with the callers'.
        distances = self._half_squares - np.einsum("ij,j->i", self._outlines, wanted.outline)
        nearest = np.argpartition(distances, min(_NEIGHBOURS, len(distances) - 1))[:_NEIGHBOURS]
        gaps = np.abs(self._thumbnails[nearest].astype(np.int16) - wanted.thumbnail.ravel()).max(axis=1)
        close = sorted(self._indices[nearest[gaps <= _THUMBNAIL_GAP]].tolist())
        if len(close) > _SUSPECTS:  # tables of one layout, say, whose thumbnails differ by less than JPEG's noise
            preview = _grey(load_image(wanted.source), _PREVIEW)
            close.sort(key=lambda index: _gap(preview, self._preview(index)))
        return next((index for index in close[:_SUSPECTS] if are_same(wanted, self._sketches[index])), None)


def _grey(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(image.convert("L").resize((side, side), Image.Resampling.BILINEAR))


def _agree_in_detail(one: Sketch, other: Sketch) -> bool:
    images = [load_image(each.source).convert("YCbCr") for each in (one, other)]
    shared = np.minimum(images[0].size, images[1].size)
    if shared.max() < min(_LEGIBLE, max(max(image.size) for image in images) // 2):
        return False
    size = np.ceil(shared * min(1, _DETAIL / shared.max())).astype(int)

    def agree(resample: Image.Resampling) -> bool:
        left, right = (image.resize(tuple(size), resample).split() for image in images)
        # JPEG keeps less of the colour than of the brightness, so colour is compared more coarsely.
        bands = zip(left, right, (2, 8, 8), strict=True)
        return all(_gap(_shrunk(a, factor), _shrunk(b, factor)) <= _DETAIL_GAP for a, b, factor in bands)

    # Resizing by dropping pixels leaves jagged lines, which only the same resizing makes again.
    return agree(Image.Resampling.LANCZOS) or (images[0].size != images[1].size and agree(Image.Resampling.NEAREST))


def _shrunk(band: Image.Image, factor: int) -> np.ndarray:
    return np.asarray(band.resize((-(-band.width // factor), -(-band.height // factor)), Image.Resampling.BILINEAR))


def _gap(one: np.ndarray, other: np.ndarray) -> int:
    return int(np.abs(one.astype(np.int16) - other).max())
