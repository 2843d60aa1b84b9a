"""What a data key may name: a JSONL file, or `generated:TASK[,pictures=N][,seed=N]`."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from .generated import TASKS, generate
from .jsonl import read_problems
from .problem import DataError, Problem

GENERATED = "generated:"


def load_problems(source: str, split: str, seed: int = 0) -> list[Problem]:
    """`split` and `seed` matter to a generated task alone: no picture of one split appears in another."""
    if not source.startswith(GENERATED):
        return read_problems(Path(source).expanduser())
    task, *given = (part.strip() for part in source.removeprefix(GENERATED).split(","))
    if task not in TASKS:
        raise DataError(f"{source}: the generated tasks are {', '.join(TASKS)}")
    options = {"pictures": 40, "seed": seed}
    for option in given:
        name, _, value = option.partition("=")
        if name not in options or not value.isdecimal() or (name == "pictures" and not 0 < int(value) <= 1_000_000):
            raise DataError(f"{source}: cannot use {option!r}; the options are pictures=1..1000000 and seed=N")
        options[name] = int(value)
    return generate(task, split, **options)


def fingerprint(problems: Sequence[Problem]) -> str:
    """A hash of what the rows say, however the file was saved. A picture counts by name and size, unread."""
    digest = hashlib.sha256()
    for p in problems:
        pictures = [(image.name, image.stat().st_size) for image in p.images if isinstance(image, Path)]
        extra = sorted(p.extra.items())
        digest.update(
            repr((p.id, p.question, p.answer, p.choices, p.reasoning, p.response, p.mistake, extra, pictures)).encode()
        )
    return digest.hexdigest()
