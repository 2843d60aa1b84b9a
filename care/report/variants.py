"""Runs as variants: those whose configs differ only in the seed."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .runs import COLD_STARTS, Run, shown

# These say where a run is kept and how it is watched, and make no variant.
_CLERICAL = (
    *("run.dir", "run.seed", "run.save_", "run.keep_", "run.accept_new_code", "run.val_every", "run.show_replies"),
    "trackers.",
)
_MOST_KEYS = 4  # in a label. Unrelated runs differ in dozens, which no legend or table can hold


@dataclass(frozen=True)
class Variant:
    label: str
    runs: list[Run]  # its seeds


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
    labels = [
        [*_names(own), *_labels(config, configs, own[0])] for config, own in zip(configs, seeds.values(), strict=True)
    ]
    uses = Counter(label for choices in labels for label in set(choices))
    return [
        Variant(next((label for label in choices if uses[label] == 1), choices[-1]), own)
        for choices, own in zip(labels, seeds.values(), strict=True)
    ]


def _names(runs: list[Run]) -> list[str]:
    """VARIANT and SWEEP/VARIANT, if that is what all these runs are."""
    place, *others = {run.swept_in for run in runs}
    return [place.name, f"{place.parents[1].name}/{place.name}"] if place and not others else []


def _labels(config: dict[str, str], configs: list[dict[str, str]], run: Run) -> list[str]:
    """The shortest first. The last has every key, and so tells any two variants apart."""
    method, words = config["method.name"], []
    for key in sorted({key for each in configs for key in each}):
        # One method's keys differ from another's as a matter of course.
        peers = [each for each in configs if each["method.name"] == method or not key.startswith("method.")]
        value, counts = config.get(key, "null"), Counter(each.get(key, "null") for each in peers)
        if any(other != value and count >= counts[value] for other, count in counts.items()):
            words.append(f"{key.removeprefix('method.')}={value}")
    folder = run.path.resolve()
    by_folder = [f"{method} ({name})" for name in (folder.name, f"{folder.parent.name}/{folder.name}")]
    return [*(by_folder if len(words) > _MOST_KEYS else []), " ".join([method, *words])]
