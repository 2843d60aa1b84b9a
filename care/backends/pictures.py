"""Image search in a local collection, by the cosine of features that the caller computes."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..console import progress
from ..data import DataError, image_bytes, load_image
from ..data.fields import Fields
from ..data.images import pixel_hash
from ..data.problem import ImageSource
from ..data.rows import read_rows
from ..data.stored import Stored
from ..errors import BackendDown, ToolError
from .disk import cached
from .documents import Document, Hit, best, document_of

type Features = Callable[[list[Image.Image]], ArrayLike]  # [pictures, width]
_BATCH = 16
_FILE = "features.npy"


def read_pictures(location: str | Path) -> Iterator[tuple[Document, ImageSource]]:
    """A corpus's rows, with `image` or `images`. A title is text enough, and a row with no picture is passed over."""
    for row in read_rows(location):
        fields = Fields(row)
        column = "images" if fields.has("images") else "image"
        if images := fields.images(column):
            has_text = fields.has("text") or fields.has("contents")
            document = (
                document_of(fields) if has_text else Document(fields.text("title"), "", fields.optional("url") or "")
            )
            yield from ((document, image) for image in images)


class PictureSearch:
    """It is made, and has its fingerprint, before any model loads. `index` then makes it ready to search."""

    def __init__(self, pictures: Iterable[tuple[Document, ImageSource]], origin: str = "the pictures") -> None:
        places: dict[Document, int] = {}
        self._sources, self._origin, owners, digest = [], origin, [], hashlib.sha256()
        for document, source in pictures:
            self._sources.append(source)
            owners.append(places.setdefault(document, len(places)))
            digest.update(bytes(document) + _hash(source, origin))
        if not places:
            raise DataError(f"{origin}: no row has a picture under `image` or `images`")
        self.documents, self.fingerprint, self._owners = list(places), digest.hexdigest(), np.array(owners)
        self._lock = threading.Lock()
        self._indexed: tuple[Features, np.ndarray] | None = None

    def index(self, features: Features, key: str | None = None) -> None:
        """`key` names all that the features depend on (weights, precision, pixel budget); with one, they are cached."""
        if key is None:
            vectors = self._all_vectors(features)
        else:
            folder = cached(
                "features", (self.fingerprint, key), lambda draft: np.save(draft / _FILE, self._all_vectors(features))
            )
            vectors = np.load(folder / _FILE, mmap_mode="r", allow_pickle=False)
        self._indexed = features, vectors

    def search(self, image: Image.Image, count: int) -> list[Hit]:
        """Each document once, by the nearest of its pictures."""
        if self._indexed is None:
            raise BackendDown("image search has no features yet; call its `index` first")
        if 0 in image.size:
            raise ToolError("the picture is empty")
        features, vectors = self._indexed
        # Not a matrix product, whose rounding depends on the row and so would break ties at random.
        cosines = np.einsum("pw,w->p", vectors, self._vectors(features, [image])[0])
        scores = np.full(len(self.documents), -np.inf, np.float32)
        np.maximum.at(scores, self._owners, cosines)
        return [self.documents[place].hit(float(scores[place])) for place in best(scores, count)]

    def _all_vectors(self, features: Features) -> np.ndarray:
        batches = []
        with progress("indexing", len(self._sources), "picture", delay=1) as bar:
            for sources in batched(self._sources, _BATCH):
                images = [load_image(source, self._origin) for source in sources]
                batches.append(self._vectors(features, images))
                bar.update(len(images))
        return np.concatenate(batches)

    def _vectors(self, features: Features, images: list[Image.Image]) -> np.ndarray:
        with self._lock:  # a model need not be safe for threads
            vectors = np.asarray(features(images), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(images) or not np.isfinite(vectors).all():
            raise BackendDown(
                f"image search needs one finite vector for each picture, and got {vectors.shape} for {len(images)}"
            )
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))


def _hash(source: ImageSource, origin: str) -> bytes:
    """A drawing is known by its pixels, since a PNG's bytes depend on the version of zlib."""
    if isinstance(source, Path | Stored):
        return hashlib.sha256(image_bytes(source, origin)).digest()
    return pixel_hash(load_image(source, origin))
