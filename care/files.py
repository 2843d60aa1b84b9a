"""Writes that a crash cannot leave half done."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name beside `path`. The file or folder made there takes its place when the block ends well."""
    draft, old = path.with_name(f".{path.name}.draft"), path.with_name(f".{path.name}.old")
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(draft, ignore_errors=True)
    yield draft
    if path.is_dir():  # a rename replaces a file, but not a folder
        shutil.rmtree(old, ignore_errors=True)
        path.rename(old)
    draft.replace(path)
    shutil.rmtree(old, ignore_errors=True)


def by_step(folder: Path) -> dict[int, Path]:
    """What the folder holds under the names that we give to steps. A user's `step-000004.bak` is not among them."""
    return {
        int(match[1]): path
        for path in folder.glob("*")
        if (match := re.fullmatch(r"step-([0-9]+)(\.jsonl)?", path.name))
    }


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def json_lines(rows: Iterable[dict[str, Any]]) -> str:
    """Escaped to ASCII, since some readers take characters such as U+2028 for line ends. Numpy values become plain."""
    return "".join(json.dumps(row, default=lambda value: value.tolist()) + "\n" for row in rows)
