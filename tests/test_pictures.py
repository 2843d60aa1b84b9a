"""Odd pictures, the limits, and pictures that are stored inside other files."""

import base64
import random
import struct
import tracemalloc
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from data_support import embedded, png, write
from PIL import Image

from care.data import DataError, PictureError, fingerprint, generate, image_bytes, load_image, load_problems
from care.data.images import MAX_BYTES

WHITE, GREY = (255, 255, 255), (64, 64, 64)


def palette():
    image = Image.new("P", (4, 4))
    image.putpalette([10, 20, 30])
    return image


def deep(value, dtype):
    return Image.fromarray(np.full((4, 4), value, dtype=dtype))


@pytest.mark.parametrize(
    ("image", "options", "colour"),
    [
        (palette(), {"format": "GIF"}, (10, 20, 30)),
        (palette(), {"format": "PNG", "transparency": 0}, WHITE),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), {"format": "PNG"}, WHITE),
        (Image.new("LA", (4, 4), (0, 191)), {"format": "PNG"}, GREY),
        (Image.new("RGB", (4, 4)), {"format": "PNG", "transparency": (0, 0, 0)}, WHITE),
        (Image.new("1", (4, 4), 1), {"format": "PNG"}, WHITE),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), {"format": "JPEG", "quality": 100}, (0, 255, 255)),
        (deep(0x4040, np.uint16), {"format": "PNG"}, GREY),
        (deep(7, np.uint16), {"format": "PNG", "transparency": 7}, WHITE),
        (deep(0x4040, ">u2"), {"format": "TIFF"}, GREY),
        (deep(0x4040, np.int32), {"format": "TIFF"}, GREY),
        (deep(0.25, np.float32), {"format": "TIFF"}, GREY),
    ],
    ids=lambda value: getattr(value, "mode", None),
)
def test_any_mode_gives_the_colour_that_a_person_sees(tmp_path, image, options, colour):
    image.save(tmp_path / "a.png", **options)  # whatever the name says
    loaded = load_image(tmp_path / "a.png")
    assert (loaded.mode, loaded.getpixel((0, 0))) == ("RGB", colour)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_a_rotated_picture_is_upright(tmp_path, format):
    image, exif = Image.new("L", (32, 16)), Image.Exif()
    image.paste(255, (0, 0, 16, 16))
    exif[0x0112] = 6  # turn right, so the left half is on top
    image.save(tmp_path / "a", format, exif=exif)
    loaded = load_image(tmp_path / "a")
    assert (loaded.size, loaded.getpixel((8, 4)), loaded.getpixel((8, 28))) == ((16, 32), WHITE, (0, 0, 0))


@pytest.mark.parametrize(("size", "padded"), [((1, 1), (1, 1)), ((1, 500), (10, 500)), ((10**6, 1), (16384, 328))])
def test_a_thin_picture_is_padded_within_bounds(size, padded):
    loaded = load_image(lambda: png(64, size))
    assert (loaded.size, loaded.getpixel((0, 0))) == (padded, GREY)


def claiming(side):
    """A PNG whose header promises pixels that it does not have, so that only an early refusal names the limit."""
    header = b"IHDR" + struct.pack(">II", side, side) + png()[24:29]
    return png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png()[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest drops the module's own filter
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (png(size=(99, 99))[:50], "truncated"),
        (b"", "no format that is known"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\n", "PostScript is a program"),
        (claiming(10_000), "over the limit of 80,000,000 pixels"),
        (claiming(100_000), "over the limit of 80,000,000 pixels"),
    ],
    ids=range(5),
)
def test_a_picture_that_will_not_decode_is_named(tmp_path, content, cause):
    with pytest.raises(PictureError, match=rf"line 1: cannot decode the picture .*a\.png: .*{cause}"):
        load_image(write(tmp_path / "a.png", content), "line 1")


def test_a_huge_file_is_refused_with_its_row(tmp_path):
    with write(tmp_path / "a.png", png()).open("ab") as file:
        file.truncate(MAX_BYTES + 1)
    rows = write(tmp_path / "a.jsonl", [{"question": "q", "answer": "a", "images": "a.png"}])
    with pytest.raises(DataError, match=r"line 1: the picture .*a\.png is over the limit of 128 MiB"):
        load_problems(str(rows), "train")


def stored(folder, how, shades):
    if how == "zip":
        with zipfile.ZipFile(folder / "images.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for index, shade in enumerate(shades):
                archive.writestr(f"images/{index}.png", png(shade))
    spell = {
        "struct": lambda index, shade: [embedded(shade)],
        "bytes": lambda index, shade: png(shade),
        "zip": lambda index, shade: f"images\\{index}.png",
        "base64": lambda index, shade: base64.b64encode(png(shade)).decode(),
        "url": lambda index, shade: "data:image/png;base64," + base64.b64encode(png(shade)).decode(),
    }[how]
    rows = [{"question": "q", "answer": "a", "images": spell(*entry)} for entry in enumerate(shades)]
    return load_problems(str(write(folder / "a.parquet", rows, row_group_size=25)), "train")


@pytest.mark.parametrize("how", ["struct", "bytes", "zip", "base64", "url"])
def test_stored_pictures_are_hashable_and_read_in_any_order_from_threads(tmp_path, how):
    shades = {problem.images[0]: shade for shade, problem in enumerate(stored(tmp_path, how, range(60)))}
    order = random.Random(0).choices(list(shades), k=300)
    with ThreadPoolExecutor(4) as pool:
        assert [image.getpixel((0, 0))[0] for image in pool.map(load_image, order)] == [shades[key] for key in order]
    assert len(shades) == 60 and image_bytes(order[0]) == png(shades[order[0]])


@pytest.mark.parametrize("how", ["struct", "zip", "base64"])
def test_a_stored_picture_counts_by_its_content(tmp_path, how):
    first, again, other = (fingerprint(stored(tmp_path, how, shades)) for shades in ([1, 2], [1, 2], [2, 1]))
    assert first == again != other


def test_a_file_in_the_caches_way_is_not_blamed_on_the_parquet(tmp_path, monkeypatch):
    file = write(tmp_path / "a.parquet", [{"question": "q", "answer": "a", "image": embedded()}])
    monkeypatch.setenv("HF_ASSETS_CACHE", str(write(tmp_path / "assets", "a file")))
    with pytest.raises(DataError, match=r"a\.parquet: cannot cache its pictures .*; set HF_ASSETS_CACHE"):
        load_problems(str(file), "train")


def test_parquet_pictures_are_neither_held_nor_read_from_the_parquet_again(tmp_path, monkeypatch):
    contents = [random.Random(index).randbytes(100_000) for index in range(200)]
    file = write(tmp_path / "a.parquet", [{"question": "q", "answer": "a", "image": one} for one in contents])
    stored(tmp_path / "imports", "bytes", [0])
    tracemalloc.start()
    problems = load_problems(str(file), "train")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(map(len, contents)) / 3
    monkeypatch.delattr(pq, "ParquetFile")
    assert [image_bytes(problem.images[0]) for problem in problems] == contents


def test_a_damaged_cache_is_noticed(tmp_path):
    source = stored(tmp_path, "bytes", [1])[0].images[0]
    source.file.write_bytes(png(2))
    with pytest.raises(PictureError, match="is damaged; delete that folder"):
        load_image(source)


def test_a_drawing_has_bytes_too():
    draw = generate("charts", "train", 1, 0)[0].images[0]
    assert load_image(lambda: image_bytes(draw)).tobytes() == load_image(draw).tobytes()
