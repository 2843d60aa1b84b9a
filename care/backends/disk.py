"""What is slow to build is built once, by one process, into a folder named after all that it depends on."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..data import DataError
from ..files import file_hash, replacing

_FORMAT = 1  # raise it when rows are read, addressed, split into words or stored in another way
_HASHES = "hashes.json"


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` filled for this key. One that has been damaged since is built again."""
    from filelock import FileLock
    from huggingface_hub import cached_assets_path

    name = hashlib.sha256(ascii((_FORMAT, key)).encode()).hexdigest()[:32]
    with _caching(kind, OSError, ValueError):  # the second is the hub's word for a file in the way
        home = cached_assets_path("care-rl", kind, name, assets_dir=os.environ.get("HF_ASSETS_CACHE"))
    if not _is_whole(folder := home / "built"):
        with _caching(kind, OSError, sqlite3.OperationalError), FileLock(home / "lock"):
            if not _is_whole(folder):  # another rank may have built it while this one waited
                with replacing(folder) as draft:
                    draft.mkdir()
                    build(draft)
                    (draft / _HASHES).write_text(json.dumps(_hashes(draft)))
    return folder


@contextmanager
def _caching(kind: str, *faults: type[Exception]) -> Iterator[None]:
    try:
        yield
    except faults as error:
        raise DataError(f"cannot cache the {kind} ({error}); set HF_ASSETS_CACHE to another folder") from None


def _is_whole(folder: Path) -> bool:
    try:
        return json.loads((folder / _HASHES).read_text()) == _hashes(folder)
    except (OSError, ValueError):
        return False


def _hashes(folder: Path) -> dict[str, str]:
    """Hidden files are the system's, such as .DS_Store."""
    return {file.name: file_hash(file) for file in folder.glob("[!.]*") if file.name != _HASHES}
