"""Problems: read from a user's file or generated, with pictures that are decoded only when needed."""

from .generated import generate
from .images import PictureError, load_image
from .problem import DataError, Problem
from .sources import fingerprint, load_problems
from .stream import Stream

__all__ = ["DataError", "PictureError", "Problem", "Stream", "fingerprint", "generate", "load_image", "load_problems"]
