"""Files that can be trusted: neither a kill nor a power cut leaves a write half done."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name beside `path`. The file or folder made there takes its place when the block ends well."""
    draft, old = draft_of(path), _old(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    _discard(draft)
    try:
        yield draft
        sync([*draft.rglob("*"), draft])
    except BaseException:
        _discard(draft)  # it may be what filled the disk
        raise
    if path.is_dir():  # a rename replaces a file, but not a folder
        _discard(old)
        path.rename(old)
    draft.replace(path)
    sync([path.parent])
    _discard(old)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def remove(folder: Path) -> None:
    """It loses its name first, so that no part of it can pass for the whole."""
    _discard(_old(folder))
    folder.rename(_old(folder))
    sync([folder.parent])
    _discard(_old(folder))


def sweep(folder: Path) -> None:
    """Free what a kill left of a `replacing` or a `remove`. Nothing else may be writing to the folder."""
    for path in [*folder.glob(".*.draft"), *folder.glob(".*.old")]:
        _discard(path)


def sync(paths: Iterable[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            with suppress(*([OSError] if path.is_dir() else [])):  # not every file system can sync a folder
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


def share_as_its_folder(file: Path) -> None:
    """safetensors leaves a file to its owner alone, whatever the umask."""
    file.chmod(file.parent.stat().st_mode & 0o666)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def append_text(path: Path, text: str) -> None:
    """On a full disk, none of it is written."""
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(text)
        sync([path])
    except OSError:
        with suppress(OSError):
            os.truncate(path, size)
        raise


def read_object(file: Path) -> dict[str, Any]:
    """Empty if the file is missing, or holds no JSON object."""
    try:
        found = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def json_lines(rows: Iterable[dict[str, Any]]) -> str:
    """Escaped to ASCII, since some readers take characters such as U+2028 for line ends. Numpy values become plain."""
    return "".join(json.dumps(row, default=lambda value: value.tolist()) + "\n" for row in rows)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _old(path: Path) -> Path:
    return path.with_name(f".{path.name}.old")


def _discard(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
