"""Rows of JSON: one object a line, a list of objects, or a mapping from id to object. One row is held at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from .problem import DataError, RowError
from .row import MAX_ROW, Row, WrittenNumber, check_text, open_text, text_lines, too_long

DECODER = json.JSONDecoder(parse_float=WrittenNumber)
_MAX_DEPTH = 100  # the decoder goes far deeper than Python code that walks a row can
_CHUNK = 1 << 20
_SPACE = re.compile(r"\s*")
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_WRAPPERS = ("data", "rows")


def json_rows(path: Path) -> Iterator[Row | RowError]:
    """The layout is told from the content: lines are often saved as .json, and now and then a list as .jsonl."""
    with open_text(path) as file:
        document = _Document(file, path)
        opening = document.peek()
        if opening == "[":
            yield from _listed(document)
        elif opening == "{" and not {".jsonl", ".ndjson"} & set(path.suffixes) and not document.has_a_row_a_line():
            yield from _keyed(document)
        else:
            yield from _lines(path)
            return
        if document.peek():
            raise document.error("Extra data after the end")


def _lines(path: Path) -> Iterator[Row | RowError]:
    name, folder = str(path), path.parent
    for number, line in enumerate(text_lines(path), 1):
        if line.isspace() or not line:
            continue
        origin = f"{name}, line {number}"
        try:
            fields = DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            cause = _cause(error.msg, line, error.pos) if isinstance(error, json.JSONDecodeError) else _limit(error)
            yield RowError(f"{origin}: not valid JSON ({cause}); each line must be one whole object")
        else:
            yield _row(origin, fields, folder)


def _listed(document: "_Document") -> Iterator[Row | RowError]:
    name, folder = str(document.path), document.path.parent
    for number in document.items("[", "]"):
        yield _row(f"{name}, row {number}", document.value(), folder)


def _keyed(document: "_Document") -> Iterator[Row | RowError]:
    """A mapping whose first value is no object is itself the one row, unless it wraps a list of rows."""
    name, folder = str(document.path), document.path.parent
    single: dict[str, Any] = {}
    wraps = False
    for number in document.items("{", "}"):
        if document.peek() != '"':
            raise document.error("Expecting a name in double quotes")
        key = document.value()
        document.take(":")
        if key in _WRAPPERS and document.peek() == "[" and document.list_holds_objects():
            wraps = True
            yield from _listed(document)
            continue
        value = document.value()
        if number == 1 and _is_a_column(key, value):
            raise DataError(f"{name}: it holds columns, not rows; with pandas, save it with orient='records'")
        if single or wraps or (number == 1 and not isinstance(value, dict)):
            single[key] = value
        else:
            yield _row(f"{name}, row {key!r}", {"id": key} | value if isinstance(value, dict) else value, folder)
    if single and not wraps:
        yield _row(name, single, folder)


def _is_a_column(key: str, value: Any) -> bool:
    """As pandas writes a table unless it is told otherwise: {"question": {"0": ..., "1": ...}, ...}."""
    return isinstance(value, dict) and bool(value) and all(map(str.isdecimal, value)) and not key.isdecimal()


def _limit(error: Exception) -> str:
    """Which of Python's own limits the text broke."""
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _cause(fault: str, text: str, at: int) -> str:
    return f"{fault.removesuffix(' at')} at {text[max(0, at - 15) : at + 15].strip()!r}"


def _row(origin: str, fields: Any, folder: Path) -> Row | RowError:
    if not isinstance(fields, dict):
        return RowError(f"{origin}: each row must be one JSON object, not {json.dumps(fields)[:60]}")
    if _is_too_deep(fields):
        return RowError(f"{origin}: the row is nested more than {_MAX_DEPTH} deep")
    return Row(origin, fields, folder)


def _is_too_deep(fields: dict[str, Any]) -> bool:
    level: list[Any] = [fields]
    for _ in range(_MAX_DEPTH):
        inner = (value for each in level for value in (each.values() if isinstance(each, dict) else each))
        if not (level := [value for value in inner if isinstance(value, (list, dict))]):
            return False
    return True


class _Document:
    """A window on a JSON file, from which the values of its outermost list or mapping are decoded one by one."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self.file, self.path = file, path
        self.text, self.at = "", 0
        self.first_line = 1  # of the window

    def items(self, opening: str, closing: str) -> Iterator[int]:
        """Steps over the brackets and commas, and stops before each item for the caller to read it."""
        self.take(opening)
        number = 0
        while self.peek() != closing:
            if number:
                self.take(",")
            number += 1
            yield number
        self.take(closing)

    def peek(self) -> str:
        """The next character that is not space; none at the end of the file."""
        while True:
            self.at = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._read_on():
                return self.text[self.at : self.at + 1]

    def take(self, mark: str) -> None:
        if (found := self.peek()) != mark:
            raise self.error(f"Expecting {mark!r}" if found else "the file ends too soon")
        self.at += 1

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                if not (self._may_be_cut(error) and self._read_on()):
                    self.at = error.pos
                    raise self.error(error.msg) from None
            except (ValueError, RecursionError) as error:
                raise self.error(_limit(error)) from None
            else:
                if end < len(self.text) or not self._read_on():  # a number may go on past the window
                    self.at = end
                    return value

    def list_holds_objects(self) -> bool:
        if len(self.text) - self.at < _CHUNK:
            self._read_on()
        return bool(_LIST_OF_OBJECTS.match(self.text, self.at))

    def has_a_row_a_line(self) -> bool:
        """Whether the first line is a whole object, and another follows."""
        while "\n" not in (start := self.text[self.at :].rstrip()):
            if len(self.text) - self.at > MAX_ROW or not self._read_on():
                return False
        try:
            DECODER.decode(start[: start.index("\n")])
        except (ValueError, RecursionError):
            return False
        return True

    def error(self, cause: str) -> DataError:
        return DataError(f"{self._place()}: not valid JSON ({_cause(cause, self.text, self.at)})")

    def _may_be_cut(self, error: json.JSONDecodeError) -> bool:
        return error.msg.startswith("Unterminated string") or error.pos >= len(self.text) - len("-Infinity")

    def _read_on(self) -> bool:
        """Drops what has been decoded and doubles the rest, so a long row is decoded only a few times."""
        held = len(self.text) - self.at
        if held > MAX_ROW:
            raise too_long(self._place())
        if not (more := self.file.read(min(max(_CHUNK, held), MAX_ROW + 1 - held))):
            return False
        self.first_line += self.text.count("\n", 0, self.at)
        self.text, self.at = self.text[self.at :] + more, 0
        check_text(self.text, self.path, self.first_line)
        return True

    def _place(self) -> str:
        line = self.first_line + self.text.count("\n", 0, self.at)
        return f"{self.path}, line {line}"
