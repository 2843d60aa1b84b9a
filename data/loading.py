"""From a data key to its problems: each part is read or generated, named, and given its share."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from .generated import NAMES, generate
from .locations import data_files
from .problem import DataError, Problem, Report, stop
from .reader import Reader
from .rows import read_files
from .sources import GENERATED, Part, parse_source

_LEAST_SHARE = 1e-4  # a step that needs a problem from a rarer part would pass over thousands of repeats to reach it


def load_problems(
    source: str, split: str, seed: int = 0, needs_answer: bool = True, report: Report = stop
) -> list[Problem]:
    """`split` is for a part that names none. `seed` matters to a generated task alone.

    If `report` returns, a `RowError` leaves out its row, and any other fault the rest of its part.
    """
    parts = parse_source(source)
    problems: list[Problem] = []
    for part, name, weight in zip(parts, _names(parts, source), _shares(parts, source), strict=True):
        prefix = f"{name}/" if len(parts) > 1 else ""
        if part.location.startswith(GENERATED):
            generated = _generate(part, part.split or split, seed, source)
            problems += (replace(one, id=prefix + one.id, dataset=name, weight=weight) for one in generated)
            continue
        reader = Reader(needs_answer, part.columns, part.image_dir, name, weight, prefix)
        try:
            files = data_files(part.location, part.split or split, part.options.get("config"), bool(part.split))
            problems += reader.read(read_files(files, report), report)
        except DataError as error:
            report(error)
    return problems


def _names(parts: list[Part], source: str) -> list[str]:
    """Distinct, as ids and shares go by them: a second train.jsonl is train-2."""
    given = [part.options["name"] for part in parts if part.options.get("name")]
    if len(set(given)) < len(given) or any("/" in name for name in given):
        raise DataError(f"{source}: each part needs a name of its own, with no '/' in it")
    names: list[str] = []
    for part in parts:
        name, number = part.name, 1
        while not part.options.get("name") and name in (*given, *names):
            name = f"{part.name}-{(number := number + 1)}"
        names.append(name)
    return names


def _shares(parts: list[Part], source: str) -> Sequence[float | None]:
    if not any("weight" in part.options for part in parts):
        return [None] * len(parts)
    try:
        weights = [float(part.options.get("weight", 1)) for part in parts]
    except ValueError:
        weights = [math.nan]
    if not all(0 < weight < math.inf and weight >= _LEAST_SHARE * sum(weights) for weight in weights):
        raise DataError(f"{source}: a weight must be a number above 0, and at least {_LEAST_SHARE:.2%} of their sum")
    return [round(weight / sum(weights), 12) for weight in weights] if len(parts) > 1 else [None]


def _generate(part: Part, split: str, seed: int, source: str) -> list[Problem]:
    """Each split draws its pictures from seeds of its own."""
    task = part.location.removeprefix(GENERATED).strip()
    if task not in NAMES:
        raise DataError(f"{source}: the generated tasks are {', '.join(NAMES)}")
    pictures, given_seed = part.options.get("pictures", "40"), part.options.get("seed", "0")
    if not (
        re.fullmatch(r"\d{1,7}", pictures) and 0 < int(pictures) <= 1_000_000 and re.fullmatch(r"\d{1,30}", given_seed)
    ):
        raise DataError(f"{source}: the options are pictures=1..1000000 and seed=N")
    return generate(task, split, int(pictures), int(given_seed) if "seed" in part.options else seed)
