"""A sweep's results. Variants share their seeds and cold starts, so they are compared seed by seed."""

import difflib
import json
from pathlib import Path

import numpy as np

from ..console import warn
from ..errors import InputError
from ..files import write_text
from ..report.curves import AXES, Axis, Curve, curve, over_seeds, positions
from ..report.plot import plot
from ..report.runs import Log, Run
from ..report.variants import variants
from ..statistics import mean_and_margin, share_of_gain
from .jobs import is_finished
from .sweep import Sweep, run_folder
from .table import Row, as_logged, cells_of, markdown

type Seeds = dict[int, Log]
_AXES: tuple[Axis, ...] = ("tokens", "seconds")
_USUAL_COLUMNS = {"val_calls": "Calls", "val_reward_rubric_share": "Rubric share", "val_reward_iou": "IoU"}
_LAST_STEPS = 10  # over which a field of training is averaged, since each step has other problems


def write_results(sweep: Sweep, out: Path) -> str:
    """Of the runs that have finished. Returns the table."""
    logs = {name: own for name in sweep.variants if (own := _finished(out, name, sweep.seeds))}
    if not logs:
        raise InputError(f"no run of this sweep has finished in {out}")
    against = {name: variant.against or "" for name, variant in sweep.variants.items()}
    rows = {
        name: _row(own, logs.get(against[name], {}), logs.get(against.get(against[name], ""), {}))
        for name, own in logs.items()
    }
    cells = {name: cells_of(name, row, against[name]) for name, row in rows.items()}
    for field in _columns(sweep, [log for own in logs.values() for log in own.values()]):
        title = _USUAL_COLUMNS.get(field, field)
        for name, own in logs.items():
            ends, others = _ends(own, field), _ends(logs.get(against[name], {}), field)
            values, gains = list(ends.values()), [ends[seed] - others[seed] for seed in ends if seed in others]
            rows[name] |= {f"final/{field}": values, f"gain/{field}": gains}
            cells[name] |= {title: as_logged(values), f"Δ {title}": as_logged(gains, "+")}
    write_text(out / "results.json", json.dumps(rows, indent=2) + "\n")
    write_text(out / "table.md", table := markdown(list(cells.values())))
    if drawn := [name for name in sweep.plot or rows if name in rows]:
        panels = {AXES[axis]: [_mean_curve(logs[name], axis, name) for name in drawn] for axis in _AXES}
        plot(panels, out / "curves.png", "held-out accuracy")
    return table


def _finished(out: Path, name: str, seeds: list[int]) -> Seeds:
    runs = {seed: Run(folder) for seed in seeds if is_finished(folder := run_folder(out, name, seed))}
    for run in runs.values():
        if not len(run.log.known("val_accuracy")):
            raise InputError(f"{run.path} has finished, but its metrics.jsonl holds no validation")
    if len(kinds := variants(list(runs.values()))) > 1:
        warn(f"the seeds of {name} were not run alike: {'; '.join(kind.label for kind in kinds)}")
    return {seed: run.log for seed, run in runs.items()}


def _row(own: Seeds, other: Seeds, baseline: Seeds) -> Row:
    """Each figure, seed by seed. This variant is against the `other`, and that one against the `baseline`."""
    logs, paired = own.values(), [seed for seed in own if seed in other]
    row: Row = {
        "seeds": list(own),
        "start": [log.known("val_accuracy")[0] for log in logs],
        "final": [_final(log) for log in logs],
        "gain": [_final(own[seed]) - _final(other[seed]) for seed in paired],
        "gain_kept": _gain_kept(
            [[_final(each[s]) for each in (baseline, own, other)] for s in paired if s in baseline]
        ),
        "decoded_tokens": [positions(log, "tokens")[-1] for log in logs],
        "seconds": [positions(log, "seconds")[-1] for log in logs],
        "reply_tokens": list(_ends(own, "reply_tokens").values()),
        "repair_success": [verified / tried for verified, tried in map(Log.repairs, logs) if tried],
        "clipped_negative": [known.mean() for log in logs if len(known := log.known("clipped_negative"))],
    }
    for axis in _AXES:
        row[f"{axis}_to_match"] = _share_to_match({s: own[s] for s in paired}, [other[s] for s in paired], axis)
    return row


def _columns(sweep: Sweep, logs: list[Log]) -> list[str]:
    logged = sorted({field for log in logs for field in log})
    for field in sweep.columns or ():
        if field not in logged:
            nearest = difflib.get_close_matches(field, logged, n=1, cutoff=0)[0]
            warn(f"columns: no finished run has logged {field}; the nearest field is {nearest}")
    return [field for field in (_USUAL_COLUMNS if sweep.columns is None else sweep.columns) if field in logged]


def _ends(seeds: Seeds, field: str) -> dict[int, float]:
    """Where the field ended, for each seed that logs it."""
    last = 1 if field.startswith("val_") else _LAST_STEPS
    return {seed: known[-last:].mean() for seed, log in seeds.items() if len(known := log.known(field))}


def _gain_kept(finals: list[list[float]]) -> list[float]:
    """As the paper gives the anchor's share. A gain that may well be zero has no shares."""
    if not finals:
        return []
    gain, margin = mean_and_margin([whole - baseline for baseline, _, whole in finals])
    return [share_of_gain(*np.mean(finals, axis=0))] if gain > margin else []


def _share_to_match(own: Seeds, other: list[Log], axis: Axis) -> list[float]:
    """Where the mean curve first reaches the other's final mean, as a share of the other's whole run; or nothing."""
    if not own:
        return []

    def end(logs: list[Log]) -> tuple[float, float]:
        return float(np.mean([positions(log, axis)[-1] for log in logs])), float(np.mean([*map(_final, logs)]))

    mean, (whole, goal) = _mean_curve(own, axis, ""), end(other)
    points = [*zip(mean.x, mean.y, strict=True), end(list(own.values()))]  # the curve stops with the quickest seed
    return [x / whole for x, y in points if whole and y >= goal - 1e-12][:1]


def _mean_curve(seeds: Seeds, axis: Axis, label: str) -> Curve:
    return over_seeds([curve(log, "val_accuracy", axis) for log in seeds.values()], label)


def _final(log: Log) -> float:
    return log.known("val_accuracy")[-1]
