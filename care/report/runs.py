"""A run as its folder records it, and runs as variants: those whose configs differ only in the seed."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..errors import InputError

Json = dict[str, Any]

RUNS, COLD_STARTS, TRAIN_LOG = "runs", "cold-starts", "train.log"  # in a sweep's folder

# These say where a run is kept and how it is watched, and make no variant.
_CLERICAL = (
    *("run.dir", "run.seed", "run.save_", "run.keep_", "run.accept_new_code", "run.val_every", "run.show_replies"),
    "trackers.",
)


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
        try:
            settings = yaml.safe_load((self.path / "config.yaml").read_bytes())
            self.config: Json = {f"{name}.{key}": keys[key] for name, keys in settings.items() for key in keys.keys()}  # noqa: SIM118 - a list is refused
            self.method = str(self.config["method.name"])
        except (OSError, yaml.YAMLError, AttributeError, KeyError):
            raise InputError(f"{self.path / 'config.yaml'} is missing or damaged; it says what the run was") from None

    @cached_property
    def swept_in(self) -> Path | None:
        """If it is one of a sweep's runs, SWEEP/runs/VARIANT."""
        place = self.path.resolve()
        is_swept = place.match(f"{RUNS}/*/seed-*") and (place / TRAIN_LOG).is_file()
        return place.parent if is_swept else None

    @cached_property
    def log(self) -> Log:
        return _read_log(self.path / "metrics.jsonl")

    @cached_property
    def cold_start(self) -> Log:
        return _read_log(self.path / "cold_start.jsonl")


@dataclass(frozen=True)
class Variant:
    label: str
    runs: list[Run]  # its seeds


def is_run(folder: Path) -> bool:
    return (folder / "run.json").is_file() and (folder / "config.yaml").is_file()


def variants(runs: Sequence[Run], ignored: Sequence[str] = ()) -> list[Variant]:
    """Each has its name in a sweep, or else its method and the keys in which it departs from what is usual."""
    seeds: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        keys = {key: value for key, value in run.config.items() if value is not None and key not in ignored}
        own = {key: shown(value) for key, value in sorted(keys.items()) if not key.startswith(_CLERICAL)}
        if run.swept_in and Path(own.get("model.path", "")).match(f"{COLD_STARTS}/*/model"):  # each seed has its own
            own["model.path"] = f"the cold starts of {run.swept_in}"
        seeds[json.dumps(own)].append(run)
    configs = [json.loads(name) for name in seeds]
    labels = [[*_names(own), _label(config, configs)] for config, own in zip(configs, seeds.values(), strict=True)]
    uses = Counter(label for choices in labels for label in set(choices))
    return [
        Variant(next((label for label in choices if uses[label] == 1), choices[-1]), own)
        for choices, own in zip(labels, seeds.values(), strict=True)
    ]


def shown(value: Any) -> str:
    """As it would be written on the command line."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def read_lines(file: Path, most_bytes: float = math.inf) -> Iterator[Json]:
    """Without a last line that a kill has torn. A number that is not finite becomes None."""
    try:
        with file.open("rb") as stream:
            for number, text in enumerate(stream, 1):
                if (most_bytes := most_bytes - len(text)) < 0:
                    return
                try:
                    line = _JSON.decode(text.decode("utf-8-sig"))
                except ValueError:
                    line = None
                if isinstance(line, dict) and isinstance(line.get("step"), int):
                    yield line
                elif text.endswith(b"\n") and text.strip():
                    raise InputError(f"{file}, line {number}: this is no step's line; mend it or delete it")
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def numbers(line: Json) -> dict[str, float]:
    """A line of metrics, flat. Each validation set is `val_accuracy/NAME`."""
    flat = {name: value for name, value in line.items() if isinstance(value, int | float)}
    return flat | {f"val_accuracy/{name}": score["accuracy"] for name, score in line.get("val_sets", {}).items()}


_JSON = json.JSONDecoder(parse_constant=lambda _: None)


def _read_log(file: Path) -> Log:
    lines = file.read_bytes().count(b"\n") + 1 if file.is_file() else 0
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(lines, np.nan))
    count = 0
    for count, line in zip(range(1, lines + 1), read_lines(file), strict=False):  # a live run may add more
        values = numbers(line)
        intervals = {f"val_accuracy/{name}": score["interval"] for name, score in line.get("val_sets", {}).items()}
        for name, ends in (intervals | {"val_accuracy": line.get("val_interval", ())}).items():
            values |= zip((f"{name}/low", f"{name}/high"), ends, strict=False)
        for name, value in values.items():
            columns[name][count - 1] = value
    return Log({name: column[:count] for name, column in columns.items()})


def _names(runs: list[Run]) -> list[str]:
    """VARIANT and SWEEP/VARIANT, if that is what all these runs are."""
    place, *others = {run.swept_in for run in runs}
    return [place.name, f"{place.parents[1].name}/{place.name}"] if place and not others else []


def _label(config: dict[str, str], configs: list[dict[str, str]]) -> str:
    method, words = config["method.name"], []
    for key in sorted({key for each in configs for key in each}):
        # One method's keys differ from another's as a matter of course.
        peers = [each for each in configs if each["method.name"] == method or not key.startswith("method.")]
        value, counts = config.get(key, "null"), Counter(each.get(key, "null") for each in peers)
        if any(other != value and count >= counts[value] for other, count in counts.items()):
            words.append(f"{key.removeprefix('method.')}={value}")
    return " ".join([method, *words])
