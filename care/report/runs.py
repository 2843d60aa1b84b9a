"""A run as its folder records it."""

import json
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..run_files import COLD_START, LOGS, RECORD, SETTINGS, STEP, numbers, read_lines, read_settings

RUNS, COLD_STARTS, TRAIN_LOG = "runs", "cold-starts", "train.log"  # in a sweep's folder


class Log(dict[str, np.ndarray]):
    """A column for each field, with NaN at the steps that lack it. Any field may be asked for."""

    def __missing__(self, field: str) -> np.ndarray:
        return np.full(len(self.get("step", ())), np.nan)

    def known(self, field: str) -> np.ndarray:
        return self[field][~np.isnan(self[field])]

    def repairs(self) -> tuple[int, int]:
        """How many verified, and how many were tried."""
        return round(np.nansum(self["repairs"] * self["repair_success"])), int(self.known("repairs").sum())


class Run:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.config = read_settings(self.path)
        self.method = str(self.config["method.name"])

    @cached_property
    def swept_in(self) -> Path | None:
        """If it is one of a sweep's runs, SWEEP/runs/VARIANT."""
        place = self.path.resolve()
        is_swept = place.match(f"{RUNS}/*/seed-*") and (place / TRAIN_LOG).is_file()
        return place.parent if is_swept else None

    @cached_property
    def log(self) -> Log:
        return _read_log(self.path / LOGS[STEP])

    @cached_property
    def cold_start(self) -> Log:
        return _read_log(self.path / LOGS[COLD_START])


def is_run(folder: Path) -> bool:
    return (folder / RECORD).is_file() and (folder / SETTINGS).is_file()


def shown(value: Any) -> str:
    """As it would be written on the command line."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _read_log(file: Path) -> Log:
    lines = file.read_bytes().count(b"\n") + 1 if file.is_file() else 0
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(lines, np.nan))
    count = 0
    for count, line in zip(range(1, lines + 1), read_lines(file, finite=True), strict=False):  # a live run may add more
        values = numbers(line)
        intervals = {f"val_accuracy/{name}": score["interval"] for name, score in line.get("val_sets", {}).items()}
        for name, ends in (intervals | {"val_accuracy": line.get("val_interval", ())}).items():
            values |= zip((f"{name}/low", f"{name}/high"), ends, strict=False)
        for name, value in values.items():
            columns[name][count - 1] = value
    return Log({name: column[:count] for name, column in columns.items()})
