"""Read a user's problems from JSON Lines. Every row is checked, and every picture is seen to exist."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .problem import DataError, Problem

MAX_CHOICES = 26  # they are lettered
_PICTURE_FIELDS = {
    "image",
    "images",
    "image_path",
    "image_paths",
    "image_file",
    "img",
    "img_path",
    "imgname",
    "picture",
}


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """(line number, object). Numbers remember how they were written, so that 0.10 or 1e3 is not respelled."""
    empty = True
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if text := _decode(line, f"{path}, line {number}").strip():
                    empty = False
                    yield number, _parse(text, f"{path}, line {number}")
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}") from None
    if empty:
        raise DataError(f"{path}: there are no rows")


def read_problems(path: Path) -> list[Problem]:
    problems: dict[str, Problem] = {}
    for number, row in read_rows(path):
        problem = to_problem(row, path, number, default_id=str(len(problems)))
        if problem.id in problems:
            raise DataError(f"{problem.origin}: the id {problem.id!r} is already used at {problems[problem.id].origin}")
        problems[problem.id] = problem
    return list(problems.values())


def read_responses(path: Path) -> list[tuple[list[Problem], str]]:
    """Saved replies, each with what scoring needs of its problem: one for each gold, as `answer` may list several."""
    pairs: list[tuple[list[Problem], str]] = []
    for number, row in read_rows(path):
        if isinstance(choices := row.get("choices"), list) and len(choices) == 1:  # MMMU-Pro has some nested once
            row["choices"] = choices[0]
        fields = Fields(row, f"{path}, line {number}")
        id, response = fields.optional("id") or str(len(pairs)), fields.required("response", may_be_empty=True)
        golds = fields.texts("answer") or [fields.required("answer", may_be_empty=True)]
        choices = fields.choices()
        pairs.append(([Problem(id, "", gold, choices=choices) for gold in golds], response))
    return pairs


def to_problem(row: dict[str, Any], path: Path, line: int, default_id: str) -> Problem:
    origin = f"{path}, line {line}"
    fields = Fields(row, origin)
    for name, value in row.items():  # ignoring one of these would train on the question without its picture
        if value and not row.get("images") and name.lower() in _PICTURE_FIELDS:
            raise DataError(f"{origin}: the field for pictures is 'images', not {name!r}")
    images = tuple(path.parent / name for name in fields.texts("images"))
    for image in images:
        if not os.path.isfile(image):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            raise DataError(f"{origin}: the picture {str(image)[:300]} does not exist")
    return Problem(
        id=fields.optional("id") or default_id,
        question=fields.required("question"),
        answer=fields.required("answer"),
        images=images,
        choices=fields.choices(),
        reasoning=fields.optional("reasoning"),
        response=fields.optional("response"),
        mistake=fields.optional("mistake"),
        extra=fields.unread,
        origin=origin,
    )


class Fields:
    """A row's fields as text, or a message that says what is wrong with one."""

    def __init__(self, row: dict[str, Any], origin: str) -> None:
        self.names, self.unread, self.origin = list(row), dict(row), origin

    def required(self, name: str, may_be_empty: bool = False) -> str:
        if name not in self.names:
            raise DataError(
                f"{self.origin}: the field {name!r} is missing (the row has {', '.join(self.names) or 'none'})"
            )
        if (text := self.optional(name)) is None and not may_be_empty:
            raise DataError(f"{self.origin}: {name!r} is empty")
        return text or ""

    def optional(self, name: str) -> str | None:
        value = self.unread.pop(name, None)
        text = "" if value is None else self._text(name, value)
        return text if text.strip() else None

    def texts(self, name: str) -> list[str]:
        value = self.unread.pop(name, None)
        if value is None or value == "":
            return []
        return [self._text(name, item) for item in (value if isinstance(value, list) else [value])]

    def choices(self) -> tuple[str, ...] | None:
        choices = self.texts("choices")
        if choices and not 2 <= len(choices) <= MAX_CHOICES:
            raise DataError(f"{self.origin}: 'choices' must be a list of 2 to {MAX_CHOICES} options")
        return tuple(choices) or None

    def _text(self, name: str, value: Any) -> str:
        if isinstance(value, _Decimal):
            return value.written
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise DataError(f"{self.origin}: {name!r} must be text or a number, not {json.dumps(value)[:60]}")
        try:
            return str(value).encode().decode()
        except UnicodeError:
            raise DataError(f"{self.origin}: {name!r} holds half of a surrogate pair, which is no character") from None


class _Decimal(float):
    def __init__(self, written: str) -> None:
        self.written = written


def _decode(line: bytes, origin: str) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{origin}: not UTF-8 text; save the file as UTF-8") from None


def _parse(text: str, origin: str) -> dict[str, Any]:
    try:
        row = json.loads(text, parse_float=_Decimal)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise DataError(f"{origin}: not valid JSON ({cause}); each line must be one whole object") from None
    if not isinstance(row, dict):
        raise DataError(f"{origin}: each line must be one JSON object, not {type(row).__name__}")
    return row
