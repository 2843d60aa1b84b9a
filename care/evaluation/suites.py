"""From the names and the path on the command line to problems."""

import re
from pathlib import Path
from typing import NamedTuple

from ..data import Problem
from ..data.benchmarks import BENCHMARKS, load_entries
from ..data.generated import NAMES
from ..data.locations import local_path
from ..data.sources import GENERATED, Part, parse_source
from ..data.splits import is_split
from ..errors import InputError
from ..problems import checked_problems
from .names import plain_name


class Suite(NamedTuple):
    problems: list[Problem]  # as they are scored
    asked: list[Problem]  # as the model sees them
    data: str
    split: str | None


def load_suites(
    names: list[str], data: str | None, limit: int | None, own_prompt: bool, needs_answer: bool
) -> dict[str, Suite]:
    """With several names, `data` is a folder that has a folder for each."""
    if data and len(names) > 1 and not _folder(data):
        raise InputError(f"--data: with several benchmarks, {data} must be a folder that has a folder for each")
    suites = {}
    for name in names:
        if name in BENCHMARKS:
            location = _folder_of(name, data, is_required=len(names) > 1)
            entries = load_entries(name, location, limit)
            asked = [entry.asked(own_prompt) for entry in entries]
            part = BENCHMARKS[name].source(location)
            suites[name] = Suite([entry.problem for entry in entries], asked, part.location, _split(name, part))
        else:
            source = _own_source(name, data if len(names) == 1 else None)
            problems = checked_problems(source, "test", needs_answer=needs_answer)[:limit]
            suites[name] = Suite(problems, problems, source, _split(name, parse_source(source)[0]))
    return suites


def _split(name: str, part: Part) -> str | None:
    """A path that leads straight to some rows says their split in its name, or not at all."""
    path = local_path(part.location)
    if not part.split and path and (path.is_file() or is_split(path.name)):
        return next(filter(is_split, re.split("[^a-z]+", path.name.lower())), None)
    return part.split or (BENCHMARKS[name].split if name in BENCHMARKS else "test")


def _folder(data: str) -> Path | None:
    return path if (path := local_path(data)) and path.is_dir() else None


def _folder_of(name: str, data: str | None, is_required: bool) -> str | None:
    if data is None or not (parent := _folder(data)):
        return data
    folders = {plain_name(folder.name): folder for folder in parent.iterdir() if folder.is_dir()}
    wanted = BENCHMARKS[name].scorer
    if folder := folders.get(plain_name(name)) or folders.get(plain_name(wanted)):
        return str(folder)
    if is_required:
        raise InputError(f"--data: {data} has no folder named {wanted}")
    return data


def _own_source(name: str, data: str | None) -> str:
    if data:
        return data
    if name in NAMES:
        return GENERATED + name
    if local_path(name):
        return name
    known = ", ".join([*BENCHMARKS, "paper", *NAMES])
    raise InputError(f"--benchmark: {name!r} is no file and not one of {known}; for your own rows add --data FILE")
