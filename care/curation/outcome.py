"""What the commands that write a data set share: it appears whole, in a new folder, or a message says why not."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data import Problem
from ..data.locations import local_path
from ..data.sources import parse_source
from ..errors import InputError, writing
from ..files import json_lines
from .messages import counted, listed

SKIP = "; mend them, or add --skip-faults to leave those rows out"


def check_request(source: str, out: Path) -> None:
    for part in parse_source(source):
        if "weight" in part.options:
            raise InputError(
                f"{source}: one data set cannot hold weights; build each part, and weigh them in data.train"
            )
        if (path := local_path(part.location)) and out.resolve().is_relative_to(path.resolve()):
            raise InputError(f"--out: {out} would lie in the source {path}, and change what is read from it")
    with writing(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"--out: {out} already exists, and nothing is overwritten; name another folder")


def stop_at(faults: Sequence[str], advice: str) -> None:
    if faults:
        raise InputError(listed(f"{counted(len(faults), 'fault')}, so nothing was written{advice}", faults, 10))


def described(problem: Problem) -> dict[str, Any]:
    return {name: getattr(problem, name) for name in ("dataset", "id", "origin", "question", "answer")}


def write_account(file: Path, lines: Sequence[dict[str, Any]], summary: dict[str, Any] | None = None) -> None:
    """A line for each row that fell short, and the summary beside them."""
    file.write_text(json_lines(lines), encoding="utf-8")
    if summary:
        file.with_name("summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


@contextmanager
def drafted(out: Path) -> Iterator[Path]:
    """A folder that becomes `out` if the block ends well. Renaming fails rather than replace a folder with content."""
    with writing(out):
        target = out.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()  # with the usual permissions, which the scratch folder lacks
            yield draft
            draft.rename(target)
