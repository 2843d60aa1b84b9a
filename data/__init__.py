"""Problems: read from files or the hub, or generated, with pictures that are decoded only when needed."""

from .generated import generate
from .hashing import fingerprint
from .images import PictureError, image_bytes, load_image
from .loading import load_problems
from .problem import Check, DataError, Entry, Problem, RowError
from .stream import Stream

__all__ = [
    "Check",
    "DataError",
    "Entry",
    "PictureError",
    "Problem",
    "RowError",
    "Stream",
    "fingerprint",
    "generate",
    "image_bytes",
    "load_image",
    "load_problems",
]
