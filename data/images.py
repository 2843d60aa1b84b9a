"""Decode a picture as a person sees it."""

import numpy as np
from PIL import Image, ImageOps

from .problem import DataError, ImageSource

_MAX_ASPECT = 50  # thinner pictures are padded: resizing to whole patches would fail on them


class PictureError(DataError):
    """A file that exists and will not decode."""


def load_image(source: ImageSource, origin: str = "") -> Image.Image:
    """RGB, upright, with transparency on white."""
    if callable(source):
        return source()
    try:
        with Image.open(source) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # converting would clip these to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise PictureError(f"{origin}: cannot decode the picture {source}: {error}") from None
    least = -(-max(image.size) // _MAX_ASPECT)
    canvas = Image.new("RGB", (max(image.width, least), max(image.height, least)), "white")
    canvas.paste(image, mask=image)
    return canvas
