"""From a path that a row gives to the picture: a file in one of several folders, or a member of a zip file."""

import os
import posixpath
import stat
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from .problem import ImageSource
from .stored import open_archive


@lru_cache(maxsize=16)
def picture_folders(folder: Path, image_dir: Path | None, inside: tuple[str, ...], from_cwd: bool) -> list[Path]:
    if image_dir:
        return [image_dir, folder / image_dir]
    return [folder / name for name in inside] + [Path()] * from_cwd


def find_picture(name: str, folders: Sequence[Path]) -> tuple[ImageSource, int] | None:
    """The picture and its size. A folder may itself be a zip file."""
    for spelling in (name, name.replace("\\", "/")) if "\\" in name else (name,):  # as Windows writes paths
        for folder in folders:
            if status := _file_status(os.path.join(folder, spelling)):  # noqa: PTH118 - a Path would keep the text
                return folder / spelling, status.st_size
    name = posixpath.normpath(name.replace("\\", "/"))
    for folder in folders:
        archive = folder if folder.suffix == ".zip" else folder / "images.zip"
        if (status := _file_status(archive)) and (
            member := open_archive(str(archive), status.st_mtime_ns).member(name)
        ):
            return member, member.size
    return None


def _file_status(path: str | Path) -> os.stat_result | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None
