"""From a file, a folder or a hub id to the data files on this disk. Only data is downloaded, never a script."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from .parquet_rows import holds_pictures
from .problem import DataError
from .splits import SUFFIXES, card_patterns, is_split, named_files, spellings, suffix

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<file>.+))?")
_NOT_ROWS = {"config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_PICTURES = ["images.zip", "*/images.zip", "*.png", "*.jpg", "*.jpeg", "*.webp"]


def local_path(location: str) -> Path | None:
    path = os.path.expanduser(location)  # noqa: PTH111 - Path's own raises on an unknown user, and on a long name
    return Path(path) if os.path.exists(path) else None  # noqa: PTH110


def data_files(location: str, split: str | None, config: str | None, insist: bool = False) -> list[Path]:
    """A file, or a local folder with no splits of its own, stands for whatever `split` is asked, unless we `insist`."""
    if not (path := local_path(location)):
        return _from_hub(location, split, config)
    if not path.is_dir():
        if insist and split != "train":
            raise DataError(f"{location}: a file has no splits, so leave out @{split}")
        return [path]
    if is_split(path.name) and (not insist or split == path.name) and not (path / (split or "train")).is_dir():
        split = None
    return _in_folder(path, location, split, config, lenient=not insist)


def _in_folder(folder: Path, location: str, split: str | None, config: str | None, lenient: bool) -> list[Path]:
    names = _data_names(folder)
    if (patterns := card_patterns(folder, location, split, config)) is None:
        names = named_files(names, location, split, config, lenient)
    elif not (names := [name for name in names if any(fnmatchcase(name, glob) for glob in _flat(patterns))]):
        raise DataError(f"{location}: its README.md names {', '.join(patterns)}, and no such data file is there")
    return [folder / name for name in names]


def _flat(patterns: list[str]) -> list[str]:
    """For fnmatch, whose `*` crosses folders and whose `**/` would need one."""
    return [pattern.replace("**/", "*") for pattern in patterns]


def _data_names(folder: Path) -> list[str]:
    """In the order in which a person would number them."""
    names = []
    for parent, folders, files in folder.walk(follow_symlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        inside = parent.relative_to(folder)
        for name in files:
            if name.lower().removesuffix(".gz").endswith(SUFFIXES) and name[0] != "." and name not in _NOT_ROWS:
                names.append((inside / name).as_posix())
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name))


def _from_hub(location: str, split: str | None, config: str | None) -> list[Path]:
    match = _HUB_ID.fullmatch(location)
    if not match or suffix(match["repo"]) in SUFFIXES or local_path(location.partition("/")[0]):  # a mistyped path
        raise DataError(f"{location}: there is no such file or folder")
    repo, file = match["repo"], match["file"]
    folder = _download(location, repo, [glob.escape(file or "README.md")])
    if file:
        if not (folder / file).is_file():
            raise DataError(f"{location}: the hub data set {repo} has no file {file}")
        files = [folder / file]
    else:
        _download_split(location, folder, split, config)
        files = _in_folder(folder, location, split, config, lenient=False)
    if not (suffix(files[0].name) == ".parquet" and holds_pictures(files[0])):
        _download(location, repo, _PICTURES, folder.name)
    return files


def _download_split(repo: str, folder: Path, split: str | None, config: str | None) -> None:
    if patterns := card_patterns(folder, repo, split, config):
        _download(repo, repo, _flat(patterns), folder.name)
        return
    start, ends = f"{config}/" if config else "", [end + packed for end in SUFFIXES for packed in ("", ".gz")]
    words = spellings(split) if split else ()
    _download(repo, repo, [f"{start}*{word}*{end}" for word in words or [""] for end in ends], folder.name)
    if words and not any(word in name for name in _data_names(folder) for word in words):  # its files name no split
        _download(repo, repo, [f"{start}*{end}" for end in ends], folder.name)


def _download(location: str, repo: str, patterns: list[str], revision: str | None = None) -> Path:
    """The snapshot's folder, whose name is its revision. With no network, what is in the cache is used."""
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=patterns)
        )
    except Exception as error:  # the hub's own errors, and those of whichever HTTP client it uses
        cause = " ".join(str(error).split())[:300]
        raise DataError(f"{location}: no such file or folder, and the hub does not give it either: {cause}") from None
