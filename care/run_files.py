"""The files of a run's folder, for the run itself and for the report: what they are called, and how they are read."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError

type Json = dict[str, Any]

COLD_START, STEP = "cold-start", "step"  # the two phases, as they name their checkpoints
LOGS = {COLD_START: "cold_start.jsonl", STEP: "metrics.jsonl"}
RECORD, SETTINGS, REPORT = "run.json", "config.yaml", "report.html"
ROLLOUTS, VALIDATION, EXPLORER = "rollouts", "validation", "explorer"  # folders with a file for a step
CHECKPOINTS, MODEL, ADAPTER, POOL = "checkpoints", "model", "adapter", "pool.jsonl"
CONTENTS = (RECORD, SETTINGS, REPORT, *LOGS.values(), ROLLOUTS, VALIDATION, EXPLORER, CHECKPOINTS, MODEL, ADAPTER, POOL)


def step_name(step: int, phase: str = STEP) -> str:
    return f"{phase}-{step:06}"


def by_step(folder: Path, phase: str = STEP) -> dict[int, Path]:
    """What the folder holds under the names of steps, in order. A user's `step-4` or `step-000004.bak` is none."""
    names = re.compile(phase + r"-([0-9]{6,})(\.jsonl)?")
    return dict(sorted((int(match[1]), path) for path in folder.glob("*") if (match := names.fullmatch(path.name))))


def dotted(settings: dict[str, Json]) -> Json:
    return {f"{section}.{key}": value for section, keys in settings.items() for key, value in keys.items()}


def read_settings(folder: Path) -> Json:
    """By dotted key."""
    with suppress(OSError, yaml.YAMLError, AttributeError):
        if "method.name" in (settings := dotted(yaml.safe_load((folder / SETTINGS).read_bytes()))):
            return settings
    raise InputError(f"{folder / SETTINGS} is missing or damaged; it says how the run began")


def read_lines(file: Path, most_bytes: float = math.inf, finite: bool = False) -> Iterator[Json]:
    """Without a last line that a kill has torn. With `finite`, NaN and infinity become None."""
    decoder = json.JSONDecoder(parse_constant=(lambda _: None) if finite else None)
    try:
        with file.open("rb") as stream:
            for number, text in enumerate(stream, 1):
                if (most_bytes := most_bytes - len(text)) < 0:
                    return
                try:
                    line = decoder.decode(text.decode("utf-8-sig"))
                except ValueError:
                    line = None
                if isinstance(line, dict) and isinstance(line.get("step"), int):
                    yield line
                elif text.endswith(b"\n") and text.strip():
                    raise InputError(f"{file}, line {number}: this is no step's line; mend it or delete it")
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def numbers(line: Json) -> dict[str, float]:
    """A line of metrics, flat. Each validation set is `val_accuracy/NAME`."""
    flat = {name: value for name, value in line.items() if isinstance(value, int | float)}
    return flat | {f"val_accuracy/{name}": score["accuracy"] for name, score in line.get("val_sets", {}).items()}
