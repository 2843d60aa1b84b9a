"""A row's columns as the types that we need, or a message that says what is wrong with one."""

import ast
import math
import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from .images import MAX_BYTES
from .json_rows import DECODER
from .picture_paths import find_picture
from .problem import ImageSource, RowError
from .row import Doubtful, Label, Row, WrittenNumber
from .stored import Base64, Stored

MAX_CHOICES = 26  # they are lettered
MAX_TEXT = 1_000_000  # characters
_PICTURE_KEYS = ("bytes", "path", "image", "image_url", "url")  # of the hub's struct, and of verl's
_MAX_ITEMS = 10_000  # of a list written as Python, whose parser needs a kilobyte for each
_QUOTED = r"'(?:[^'\\]|\\.)*+'?|" r'"(?:[^"\\]|\\.)*+"?'
_ITEM_END = re.compile(rf"(?P<item>{_QUOTED}|[\d.\]}}])(?P<gap>\s++(?![,:\]}}]))?")
_ABSENT = object()


class Fields:
    """A name matches a column in any case, and `a.b` or `a.0` reaches into a nested one."""

    __slots__ = ("_names", "origin", "row", "unread")

    def __init__(self, row: Row) -> None:
        self.row, self.origin = row, row.origin
        self.unread = dict(row.fields)  # the columns that nothing has asked for, or only a part of
        self._names: dict[str, str] = {}  # looked up when a name is first missed

    def error(self, cause: str) -> RowError:
        return RowError(f"{self.origin}: {cause}")

    def has(self, name: str) -> bool:
        """Whether the column is there, even if empty."""
        return _find(self.row.fields, name) is not _ABSENT

    def need(self, name: str, hint: str = "") -> None:
        if not self.has(name):
            raise self.missing(name, hint)

    def missing(self, name: str, hint: str = "") -> RowError:
        names = ", ".join(column[:40] for column in list(self.row.fields)[:30]) or "none"
        return self.error(f"the field {name!r} is missing (the row has {names}){hint}")

    def value(self, name: str) -> Any:
        """As it is stored; None if it is absent."""
        fields = self.row.fields
        if name not in fields and not self._names:
            self._names = column_names(tuple(fields))
        if (column := name if name in fields else self._names.get(fold(name))) is None:
            return None if "." not in name or (value := _find(fields, name)) is _ABSENT else value
        self.unread.pop(column, None)
        return fields[column]

    def text(self, name: str, may_be_empty: bool = False) -> str:
        value = self.value(name)
        if value is None:
            self.need(name)
        text = "" if value is None else self.as_text(name, value)
        if not may_be_empty and (not text or text.isspace()):
            raise self.error(f"{name!r} is empty")
        return text

    def optional(self, name: str) -> str | None:
        value = self.value(name)
        return None if is_empty(value) else self.as_text(name, value)

    def items(self, name: str) -> list[Any]:
        """A list, one written out in a cell as JSON, Python or NumPy would, or a single value."""
        value = self.value(name)
        if is_empty(value):
            return []
        if isinstance(value, str) and value[0] + value[-1] in ("[]", "{}"):
            value = literal(value)
        return value if isinstance(value, list) else [value]

    def texts(self, name: str) -> list[str]:
        return [self.as_text(name, item) for item in self.items(name)]

    def choices(self, name: str = "choices") -> tuple[str, ...] | None:
        items = self.items(name)
        if len(items) == 1 and isinstance(items[0], list):  # MMMU-Pro has some nested once
            items = items[0]
        elif len(items) == 1 and isinstance(lettered := items[0], dict) and all(len(key) == 1 for key in lettered):
            items = [lettered[letter] for letter in sorted(lettered) if lettered[letter] is not None]
        if items and not 2 <= len(items) <= MAX_CHOICES:
            raise self.error(f'{name!r} must be a list of 2 to {MAX_CHOICES} options, such as ["red", "blue"]')
        return tuple([self.as_text(name, item) for item in items]) or None

    def images(self, name: str = "images", folders: Sequence[Path] = ()) -> tuple[ImageSource, ...]:
        """Pictures that are seen to exist, and not read.

        A path is sought in each of `folders`, by default the file's own, and then in an images.zip there.
        """
        folders = folders or (self.row.folder,)
        return tuple([source for item in self.items(name) if (source := self._image(name, item, folders))])

    def as_text(self, name: str, value: Any) -> str:
        if type(value) is str:
            if len(value) > MAX_TEXT:
                raise self.error(f"{name!r} is over the limit of {MAX_TEXT:,} characters")
            try:
                return value if value.isascii() else value.encode().decode()
            except UnicodeError:
                raise self.error(f"{name!r} holds half of a surrogate pair, which is no character") from None
        if isinstance(value, Doubtful):
            raise self.error(f"{name!r} is {value}, {value.why}")
        if isinstance(value, Label):
            return value.name
        if isinstance(value, WrittenNumber):
            return value.written
        if isinstance(value, int | Decimal | date) or (isinstance(value, float) and math.isfinite(value)):
            return str(value)
        raise self.error(f"{name!r} must be text or a number, not {repr(value)[:60]}")

    def _image(self, name: str, item: Any, folders: Sequence[Path]) -> ImageSource | None:
        while isinstance(item, dict) and (keys := [key for key in _PICTURE_KEYS if key in item]):
            item = next((item[key] for key in keys if not is_empty(item[key])), None)
        if is_empty(item):
            return None
        if not isinstance(item, str | Stored):
            raise self.error(f"{name!r} must hold a picture's path, bytes or base64, not {repr(item)[:60]}")
        source = item if isinstance(item, Stored) else Base64.spelled_by(item.strip())
        found = (source, source.size) if source else find_picture(str(item).strip().removeprefix("file://"), folders)
        if not found:
            if str(item).startswith(("http://", "https://")):
                raise self.error(f"the picture {item!s:.300} is a URL; download it, and give its path")
            raise self.error(f"the picture {folders[0] / str(item)!s:.300} does not exist")
        if found[1] > MAX_BYTES:
            raise self.error(f"the picture {found[0]} is over the limit of {MAX_BYTES >> 20} MiB")
        return found[0]


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    return name.strip().lower().replace(" ", "_").replace("-", "_")


@lru_cache(maxsize=256)
def column_names(columns: tuple[str, ...]) -> dict[str, str]:
    """From the folded name to the one in the file. Most rows have the same columns, so this is worked out once."""
    return {fold(column): column for column in reversed(columns)} | {c: c for c in columns if c == fold(c)}


def is_empty(value: Any) -> bool:
    """pandas writes NaN where there is nothing."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def _find(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        column = name if name in value else column_names(tuple(value)).get(fold(name))
        if column is not None:
            return value[column]
    elif isinstance(value, list) and name.isdecimal() and int(name) < len(value):
        return value[int(name)]
    outer, dot, inner = name.partition(".")
    if not dot or (value := _find(value, outer)) is _ABSENT:
        return _ABSENT
    if isinstance(value, str) and value.startswith(("{", "[")):
        value = literal(value)
    return _find(value, inner)


def literal(text: str) -> Any:
    """The list or mapping that a cell spells, or else its text. `literal_eval` builds values and runs nothing."""
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError):
        # NumPy, and so `datasets.to_csv`, leaves out the commas, and Python would read ['a' 'b'] as ['ab'].
        python = _ITEM_END.sub(lambda end: end["item"] + "," if end["gap"] else end[0], text)
        try:
            value = ast.literal_eval(python) if python.count(",") <= _MAX_ITEMS else None
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return text
        return value if isinstance(value, list | dict) else text
