"""A local corpus: passages by their place, and pages by their URL. A large one stays on disk, where ranks share it."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from ..data import DataError
from ..data.fields import Fields
from ..data.locations import data_files
from ..data.rows import read_files
from ..files import file_hash
from .disk import cached
from .documents import Document, canonical, document_of, joined

LARGE = 4 << 20  # bytes of files, from which a corpus and its index are cached
_FILE = "corpus.sqlite"
_BATCH = 1000


class Corpus:
    def __init__(self, database: sqlite3.Connection, is_large: bool = False) -> None:
        self._database, self._lock, self.is_large = database, threading.Lock(), is_large
        # The fingerprint is of the documents and their order, however their file was saved and whatever it is called.
        [(self._count, self.fingerprint)] = self._rows("SELECT count, fingerprint FROM summary")

    @classmethod
    def of(cls, documents: Iterable[Document]) -> Self:
        database = sqlite3.connect(":memory:", check_same_thread=False)
        _fill(database, documents)
        return cls(database)

    @classmethod
    def read(cls, location: str | Path) -> Self:
        """A file, a folder or a hub id."""
        files = data_files(str(location), None, None)
        documents = (document_of(Fields(row)) for row in read_files(files))
        if (key := _contents_if_large(files)) is None:
            return cls.of(documents)

        def build(folder: Path) -> None:
            with closing(sqlite3.connect(folder / _FILE)) as database:
                _fill(database, documents)
            if _contents_if_large(files) != key:
                raise DataError(f"{location}: it changed while it was being read")

        file = cached("corpus", key, build).absolute() / _FILE
        # As it is immutable, SQLite takes no locks, which network file systems often lack.
        database = sqlite3.connect(f"{file.as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False)
        return cls(database, is_large=True)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: int) -> Document:
        return self._documents("place = ?", place)[0]

    def __iter__(self) -> Iterator[Document]:
        for start in range(0, len(self), _BATCH):
            yield from self._documents("place >= ? AND place < ?", start, start + _BATCH)

    def page(self, url: str) -> Document | None:
        """All the passages with this URL, in their order."""
        return joined(self._documents("url = ?", canonical(url)))

    def _documents(self, condition: str, *values: object) -> list[Document]:
        rows = self._rows(f"SELECT title, text, url FROM passages WHERE {condition} ORDER BY place", *values)
        return [Document(*row) for row in rows]

    def _rows(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(statement, values).fetchall()


def _fill(database: sqlite3.Connection, documents: Iterable[Document]) -> None:
    digest = hashlib.sha256()

    def rows() -> Iterator[tuple[int, str, str, str]]:
        for place, document in enumerate(documents):
            digest.update(bytes(document))
            yield place, document.title, document.text, document.url

    database.execute("PRAGMA journal_mode = OFF")  # a build that fails is thrown away whole
    with database:
        database.execute("CREATE TABLE passages (place INTEGER PRIMARY KEY, title TEXT, text TEXT, url TEXT)")
        count = database.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", rows()).rowcount
        database.execute("CREATE INDEX by_url ON passages (url)")
        database.execute("CREATE TABLE summary AS SELECT ? AS count, ? AS fingerprint", (count, digest.hexdigest()))


def _contents_if_large(files: list[Path]) -> list[tuple[list[str], str]] | None:
    """By hash, since a copy or an edit may keep a file's size and date. The suffixes decide how it is read."""
    try:
        if sum(file.stat().st_size for file in files) < LARGE:
            return None
        return [(file.suffixes, file_hash(file)) for file in files]
    except OSError as error:
        raise DataError(f"{error.filename}: cannot be read: {error.strerror}") from None
