"""Pictures that lie inside another file. Calling one reads its bytes, from any thread; until then it is an address."""

import base64
import re
import threading
import zipfile
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from .problem import DataError

# A data URL, or how PNG, JPEG, GIF, WebP, BMP and TIFF begin in base64, with no full stop as a file's name would have.
_BASE64 = re.compile(r"data:image/[\w.+-]+;base64,|(?=(iVBOR|/9j/|R0lGOD|UklGR|Qk|SUkq|TU0A)[^.]{40}[^.]*\Z)")


class Stored(ABC):
    __slots__ = ()

    @abstractmethod
    def __call__(self) -> bytes: ...

    @abstractmethod
    def checksum(self) -> int:
        """CRC-32, known without decoding the picture."""

    size: int  # in bytes

    def __repr__(self) -> str:
        """By content and not by place, since fingerprints are made of it."""
        return f"<{self.size} bytes, CRC {self.checksum():08x}>"


@dataclass(frozen=True, slots=True, repr=False)
class Span(Stored):
    file: Path
    start: int
    size: int
    crc: int

    def __call__(self) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.start)
            content = file.read(self.size)
        if zlib.crc32(content) != self.crc:
            raise OSError(f"its copy in {self.file} is damaged; delete that folder")
        return content

    def checksum(self) -> int:
        return self.crc


@dataclass(frozen=True, slots=True, repr=False)
class Base64(Stored):
    text: str

    @classmethod
    def spelled_by(cls, text: str) -> "Base64 | None":
        return cls(text[match.end() :]) if (match := _BASE64.match(text)) else None

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.text) * 3 // 4

    def __call__(self) -> bytes:
        return base64.b64decode(self.text + "==")  # some writers leave the padding off

    def checksum(self) -> int:
        return zlib.crc32(self.text.encode(errors="replace"))


@dataclass(frozen=True, slots=True, repr=False)
class Member(Stored):
    archive: "Archive"
    name: str
    size: int
    crc: int

    def __call__(self) -> bytes:
        with self.archive.lock:
            return self.archive.zip.read(self.name)

    def checksum(self) -> int:
        return self.crc

    def __str__(self) -> str:
        return f"{self.name} in {self.archive.zip.filename}"


class Archive:
    """A zip file, which is read in place and never unpacked."""

    def __init__(self, path: str) -> None:
        self._folder = Path(path).stem + "/"
        try:
            self.zip, self.lock = zipfile.ZipFile(path), threading.Lock()
        except (OSError, zipfile.BadZipFile) as error:
            raise DataError(f"{path}: cannot be read: {error}") from None

    def member(self, name: str) -> Member | None:
        """An archive of a folder may or may not hold the folder's own name."""
        for spelling in (name, self._folder + name, name.removeprefix(self._folder)):
            if info := self.zip.NameToInfo.get(spelling):
                return Member(self, spelling, info.file_size, info.CRC)
        return None


@lru_cache(maxsize=16)
def open_archive(path: str, modified: int) -> Archive:
    """`modified` is in the key so that a file that was replaced is opened again."""
    return Archive(path)
