"""Which of a data set's files hold a split: as its card says, or else as their names do."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from .problem import DataError

SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_VALIDATION = ("validation", "val", "valid", "dev")
_USUAL_SPLITS = ("train", *_VALIDATION, "test", "testmini")
_SHARD = re.compile(r"-\d+-of-\d+.*|[-_]?\d+$")
_FOLDER_ROW = "data.json"  # Geometry3K has a folder for each problem, with this file and others in it


def suffix(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def spellings(split: str) -> tuple[str, ...]:
    return (split, *_VALIDATION) if split in _VALIDATION else (split,)


def is_split(name: str) -> bool:
    return name.lower() in _USUAL_SPLITS


def card_patterns(folder: Path, location: str, split: str | None, config: str | None) -> list[str] | None:
    """The globs that the `configs` in README.md give for a split; None if it has no such section."""
    if not (configs := _card_configs(folder / "README.md")):
        return None
    if config:
        chosen = [name for name in configs if name == config or fnmatchcase(name, config)]
    else:
        chosen = list(configs) if len(configs) == 1 else [name for name in configs if configs[name][0]][:1]
    if not chosen:
        raise _no_such("config", config, configs, location)
    patterns = []
    for name in chosen:
        splits = configs[name][1]
        names = spellings(split) if split else list(splits) * (len(splits) == 1)
        if not (found := next((name for name in names if name in splits), None)):
            raise _no_such("split", split, splits, location)
        patterns += splits[found]
    return patterns


def named_files(names: list[str], location: str, split: str | None, config: str | None, lenient: bool) -> list[str]:
    """Of a folder's data files, those of a split. If `lenient`, a folder that has no splits stands for any."""
    if config:
        configs = {name.partition("/")[0] for name in names if "/" in name}
        chosen = {name for name in configs if name == config or fnmatchcase(name, config)}
        if not (names := [name for name in names if name.partition("/")[0] in chosen]):
            raise _no_such("config", config, configs, location)
    if not names:
        raise DataError(f"{location}: there is no file that ends in {', '.join(SUFFIXES)}; save it as one of these")
    found = next(filter(None, (_of_split(names, name) for name in spellings(split))), []) if split else []
    if not found:
        splits = [name for name in _USUAL_SPLITS if _of_split(names, name)]
        if not (len(splits) <= 1 if split is None else not splits and (lenient or split == "train")):
            raise _no_such("split", split, splits or ["train"], location)
        found = _of_split(names, splits[0]) if splits else names

    # What lies deeper is not rows: ChartQA keeps each chart's table and annotation under its split.
    depth = min(name.count("/") for name in found)
    found = [name for name in found if name.count("/") == depth]
    if rows := [name for name in found if name.endswith(f"/{_FOLDER_ROW}")]:
        return rows
    if len({suffix(name) for name in found}) > 1:
        raise DataError(f"{location}: it holds files of several formats ({', '.join(found[:6])}); name one")
    tops = {name.partition("/")[0] for name in found if "/" in name}
    if not config and len(tops) > 1 and not all("=" in top for top in tops):  # key=value folders are one table
        raise _no_such("config", None, tops, location)
    return found


def _of_split(names: list[str], split: str) -> list[str]:
    """Files in a folder of that name; else those called just that; else those with the word in their name."""
    split = split.lower()
    word = re.compile(rf"(?<![a-z]){re.escape(split)}(?![a-z])")
    paths = [(name, *name.lower().rpartition("/")[::2]) for name in names]
    return (
        [name for name, folder, _ in paths if split in folder.split("/")]
        or [name for name, _, file in paths if _SHARD.sub("", file.partition(".")[0]) == split]
        or [name for name, _, file in paths if word.search(file)]
    )


def _card_configs(card: Path) -> dict[str, tuple[bool, dict[str, list[str]]]]:
    """name: (whether it is the default, split: globs)."""
    text = card.read_text(encoding="utf-8-sig", errors="replace") if card.is_file() else ""
    if not (front := re.match(r"\s*---\n(.*?)\n---", text, re.DOTALL)) or "configs:" not in front[1]:
        return {}
    configs = {}
    try:
        for entry in yaml.safe_load(front[1]).get("configs") or []:
            name, splits = str(entry["config_name"]), dict[str, list[str]]()
            for files in _as_list(entry.get("data_files", [])):
                split, globs = (files["split"], files["path"]) if isinstance(files, dict) else ("train", files)
                globs = [str(PurePosixPath(entry.get("data_dir", ""), glob)) for glob in _as_list(globs)]
                splits.setdefault(str(split), []).extend(globs)
            if splits:
                configs[name] = (bool(entry.get("default")) or name == "default", splits)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise DataError(f"{card}: cannot read its list of configs: {' '.join(str(error).split())}") from None
    return configs


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _no_such(what: str, wanted: str | None, present: Collection[str], location: str) -> DataError:
    how = {"split": "@SPLIT", "config": ",config=NAME"}[what]
    fault = f"there is no {what} {wanted!r}" if wanted else f"it has several {what}s"
    return DataError(f"{location}: {fault}; add {how} with one of: {', '.join(sorted(present)[:40]) or 'none'}")
