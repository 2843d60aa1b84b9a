"""What every format's reader yields, and the text that two of them read it from."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from .problem import DataError

MAX_ROW = 32 << 20  # characters of a text file, or bytes of parquet apart from its pictures


class Row(NamedTuple):
    origin: str  # the file and the row, for messages
    fields: dict[str, Any]
    folder: Path  # where its pictures' paths start


class WrittenNumber(float):
    """A number that remembers its spelling, so that an answer of 0.10 or 1e3 stays as it was given."""

    __slots__ = ("written",)

    def __init__(self, written: str) -> None:
        self.written = written


class Doubtful(str):
    """A cell that may not mean what it says. It is refused if it is used, and passed on if it is an extra column."""

    why: str

    @classmethod
    def because(cls, cell: str, why: str) -> "Doubtful":
        doubtful = cls(cell)
        doubtful.why = why
        return doubtful


class Label(int):
    """A class label of the `datasets` library, which is stored as its number and means its name."""

    name: str

    @classmethod
    def among(cls, number: int, names: list[str]) -> "Label":
        label = cls(number)
        label.name = names[number] if 0 <= number < len(names) else ""  # -1 is for a label that is withheld
        return label


def too_long(origin: str) -> DataError:
    return DataError(f"{origin}: the row is over the limit of {MAX_ROW >> 20} MiB")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Any line end reads as \\n. A byte that is not UTF-8 is let through, for `check_text` to say where it is."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def check_text(text: str, path: Path, first_line: int) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise DataError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def text_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        number = 0
        while line := file.readline(MAX_ROW + 1):
            number += 1
            if len(line) > MAX_ROW:
                raise too_long(f"{path}, line {number}")
            if not line.isascii():
                check_text(line, path, number)
                line = line.removeprefix("\ufeff")  # files that were joined keep their marks
            yield line
