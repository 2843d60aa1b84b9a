"""Read a source as training does, but go on past a faulty row, so that one pass can name them all."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..data import DataError, Problem, load_problems
from ..data.json_rows import DECODER
from ..data.locations import data_files, local_path
from ..data.reader import Reader
from ..data.row import Row, text_lines
from ..data.rows import read_files
from ..data.schemas import ROLES
from ..data.sources import GENERATED, Part, parse_source
from ..data.splits import suffix
from ..problems import checked_problems
from ..verifiers.choices import named_options


@dataclass
class Reading:
    problems: list[Problem] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # each of one row, which is not among the problems
    fatal: list[str] = field(default_factory=list)  # after each of these, an unknown number of rows went unread


def read(source: str, needs_answer: bool) -> Reading:
    parts = parse_source(source)
    try:
        return Reading(checked_problems(source, "train", needs_answer=needs_answer))
    except DataError as error:
        first = str(error)

    reading, names = Reading(), [part.name for part in parts]
    for place, part in enumerate(parts):
        name = f"{part.name}-{place + 1}" if part.name in names[:place] else part.name
        try:
            _read_part(part, name, f"{name}/" * (len(parts) > 1), needs_answer, reading)
        except DataError as error:
            reading.fatal.append(str(error))
    if not reading.faults and not reading.fatal:
        reading.fatal.append(first)
    return reading


def _read_part(part: Part, name: str, prefix: str, needs_answer: bool, reading: Reading) -> None:
    split, options = part.split or "train", part.options
    if part.location.startswith(GENERATED):
        generated = load_problems(",".join([part.location, *map("=".join, options.items())]), split)
        reading.problems += (replace(problem, id=prefix + problem.id, dataset=name) for problem in generated)
        return

    class Tolerant(Reader):
        def _problems(self, *row: Any) -> Iterator[Problem]:
            try:
                problems = [_answerable(problem) if needs_answer else problem for problem in super()._problems(*row)]
            except DataError as error:
                reading.faults.append(str(error))
            else:
                reading.problems += problems
            return iter(())

    files = data_files(part.location, split, options.get("config"), bool(part.split))
    by_line = all(suffix(file.name) in (".jsonl", ".ndjson") for file in files)
    rows = (row for file in files for row in _sound_lines(file, reading.faults)) if by_line else read_files(files)
    columns = {role: column for role, column in options.items() if role in ROLES}
    folder = options.get("image_dir")
    Tolerant(needs_answer, columns, local_path(folder) or Path(folder) if folder else None, name, None, prefix).read(
        rows
    )


def _answerable(problem: Problem) -> Problem:
    if problem.choices and not named_options(problem.answer, problem.choices):
        raise DataError(f"{problem.origin}: the answer {problem.answer!r} is no option's letter or text")
    return problem


def _sound_lines(file: Path, faults: list[str]) -> Iterator[Row]:
    """JSON Lines is the one format that can be taken up again after a fault in its syntax."""
    lines = ((f"{file}, line {number}", line) for number, line in enumerate(text_lines(file), 1) if line.strip())
    for place, (origin, line) in enumerate(lines):
        if place == 0 and line.lstrip().startswith("["):  # a list, whatever the file is called
            yield from read_files([file])
            return
        try:
            fields = DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            faults.append(f"{origin}: not valid JSON ({getattr(error, 'msg', error)})")
            continue
        if isinstance(fields, dict):
            yield Row(origin, fields, file.parent)
        else:
            faults.append(f"{origin}: each row must be one JSON object")
