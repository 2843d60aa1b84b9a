"""Decode a picture as a person sees it."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .problem import DataError, ImageSource
from .stored import Stored

MAX_BYTES = 128 << 20
MAX_PIXELS = 80_000_000
_MAX_ASPECT = 50  # thinner pictures are padded: resizing to whole patches would fail on them
_MAX_PADDED_SIDE = 16384  # and shrunk first, as the padding grows with the square of their length
_SCALE = "care_scale"

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # what it warns of, MAX_PIXELS refuses


class PictureError(DataError):
    """A picture that exists and will not decode."""


def load_image(source: ImageSource, origin: str = "") -> Image.Image:
    """RGB, upright, with transparency on white."""
    with _blamed(source, origin):
        content = _content(source)
        if isinstance(content, Image.Image):
            return content
        with Image.open(content if isinstance(content, Path) else io.BytesIO(content)) as image:  # reads the header
            if image.format == "EPS":
                raise ValueError("PostScript is a program, and is not run")
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return as_seen(image)


def as_seen(image: Image.Image) -> Image.Image:
    """A copy in 8-bit RGB, on white, and padded if it is very thin."""
    return _padded(_on_white(_eight_bit(image)))


def scale_of(image: Image.Image) -> float:
    """A loaded picture's pixels for each of its file's, along a side. It is 1 but for a very long and thin one."""
    return image.info.get(_SCALE, 1)


def as_file(image: Image.Image) -> bytes:
    """Lossless and quick. Pillow would otherwise compress it as its source was, such as a fax or a JPEG."""
    image.save(file := io.BytesIO(), "TIFF", compression="raw")
    return file.getvalue()


def image_bytes(source: ImageSource, origin: str = "") -> bytes:
    """The picture's file as it is stored, not decoded; a drawing comes as a PNG."""
    with _blamed(source, origin):
        content = _content(source)
        if isinstance(content, Image.Image):
            content.save(png := io.BytesIO(), "PNG")
            return png.getvalue()
        return content.read_bytes() if isinstance(content, Path) else content


def pixel_hash(image: Image.Image, label: str | None = None) -> bytes:
    """The same however the picture was stored. The label, by default its size, is hashed with the pixels."""
    return hashlib.sha256((repr(image.size) if label is None else label).encode() + image.tobytes()).digest()


def identity(source: ImageSource) -> str:
    """Enough to notice that a picture was changed, without reading it. A drawing is known by its problem's id."""
    if isinstance(source, Path):
        return f"{source.name}, {source.stat().st_size} bytes"
    return repr(source) if isinstance(source, Stored) else "drawn"


def _content(source: ImageSource) -> Path | bytes | Image.Image:
    size = source.stat().st_size if isinstance(source, Path) else getattr(source, "size", 0)
    if size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    return source if isinstance(source, Path) else source()


@contextmanager
def _blamed(source: ImageSource, origin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # on a damaged file, Pillow's and zlib's decoders raise errors of many kinds
        causes = {
            UnidentifiedImageError: "it is in no format that is known",
            Image.DecompressionBombError: f"it is over the limit of {MAX_PIXELS:,} pixels",
        }
        cause = causes.get(type(error), error)
        raise PictureError(f"{origin}: cannot decode the picture {source}: {cause}".removeprefix(": ")) from None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys to white, and floats from 0 to 1 to black."""
    if image.mode[0] not in "IF":
        return image
    values = np.nan_to_num(np.asarray(image))
    peak = float(values.max())
    ranges = [65535] if image.mode.startswith("I;16") else [1, 255, 65535]
    white = next((top for top in ranges if peak <= top), peak)
    grey = Image.fromarray((values.clip(0) * np.float32(255 / white)).round().astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.paste(255, mask=Image.fromarray(values == clear))
    return grey


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    canvas, image = Image.new("RGB", image.size, "white"), image.convert("RGBA")
    canvas.paste(image, mask=image)
    return canvas


def _padded(image: Image.Image) -> Image.Image:
    if max(image.size) <= _MAX_ASPECT * min(image.size):
        return image
    if (scale := _MAX_PADDED_SIDE / max(image.size)) < 1:
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    least = -(-max(image.size) // _MAX_ASPECT)
    canvas = Image.new("RGB", (max(image.width, least), max(image.height, least)), "white")
    canvas.paste(image)
    canvas.info[_SCALE] = min(scale, 1)
    return canvas
