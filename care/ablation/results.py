"""A sweep's table and curves. Variants share their seeds and cold starts, so they are compared seed by seed."""

import json
import math
from pathlib import Path

import numpy as np

from ..files import write_text
from ..report.curves import AXES, Axis, Curve, curve, mean_and_margin, over_seeds, positions
from ..report.plot import plot
from ..report.runs import Log, Run
from .jobs import is_finished
from .sweep import Sweep, run_folder

Seeds = dict[int, Log]
_AXES: tuple[Axis, ...] = ("tokens", "seconds")
_MEANS = {"repair_success": "Repaired, %", "clipped_negative": "Negatives clipped, %"}


def write_results(sweep: Sweep, out: Path) -> str:
    """Of the runs that have finished. Returns the table."""
    folders = {name: {seed: run_folder(out, name, seed) for seed in sweep.seeds} for name in sweep.variants}
    logs = {name: {seed: Run(at).log for seed, at in own.items() if is_finished(at)} for name, own in folders.items()}
    rows = {name: _row(own, logs.get(sweep.variants[name].against or "", {})) for name, own in logs.items() if own}
    write_text(out / "results.json", json.dumps(rows, indent=2) + "\n")

    lines = [["Variant", "Seeds", "Start", "Final", "Against", "Gain", "Tokens to match", "Time to match", "Seconds"]]
    lines[0] += ["Reply tokens", *_MEANS.values()]
    for name, row in rows.items():
        cells = [name, str(len(row["seeds"])), f"{100 * np.mean(row['start']):.1f}", _estimate(row["final"])]
        cells += [sweep.variants[name].against or "", _estimate(row["gain"], "+")]
        cells += [_to_match(row[f"{axis}_to_match"]) if row["gain"] else "" for axis in _AXES]
        cells += [f"{np.mean(row[field]):.0f}" if row[field] else "" for field in ("seconds", "reply_tokens")]
        lines.append(cells + [_estimate(row[field]) for field in _MEANS])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    table = "".join(f"| {' | '.join(map(str.ljust, cells, widths))} |\n" for cells in lines)
    write_text(out / "table.md", table)

    if drawn := [name for name in sweep.plot or rows if name in rows]:
        panels = {AXES[axis]: [_mean_curve(logs[name], axis, name) for name in drawn] for axis in _AXES}
        plot(panels, out / "curves.png", "held-out accuracy")
    return table


def _row(own: Seeds, other: Seeds) -> dict[str, list[float]]:
    """Each figure, seed by seed."""
    paired = [seed for seed in own if seed in other]
    row: dict[str, list[float]] = {
        "seeds": list(own),
        "start": [log.known("val_accuracy")[0] for log in own.values()],
        "final": [_final(log) for log in own.values()],
        "gain": [_final(own[seed]) - _final(other[seed]) for seed in paired],
        "seconds": [positions(log, "seconds")[-1] for log in own.values()],
        "reply_tokens": [known[-10:].mean() for log in own.values() if len(known := log.known("reply_tokens"))],
    }
    row |= {field: [known.mean() for log in own.values() if len(known := log.known(field))] for field in _MEANS}
    for axis in _AXES:
        row[f"{axis}_to_match"] = _share_to_match([own[s] for s in paired], [other[s] for s in paired], axis)
    return row


def _share_to_match(own: list[Log], other: list[Log], axis: Axis) -> list[float]:
    """Where the mean curve first reaches the other's final mean, as a share of the other's whole run; or nothing."""
    if not own:
        return []
    mean = _mean_curve(dict(enumerate(own)), axis, "")
    reached = np.asarray(mean.x)[np.asarray(mean.y) >= np.mean([_final(log) for log in other])]
    whole = np.mean([positions(log, axis)[-1] for log in other])
    return [reached[0] / whole] if len(reached) and whole else []


def _mean_curve(seeds: Seeds, axis: Axis, label: str) -> Curve:
    return over_seeds([curve(log, "val_accuracy", axis) for log in seeds.values()], label)


def _final(log: Log) -> float:
    return log.known("val_accuracy")[-1]


def _estimate(shares: list[float], sign: str = "") -> str:
    if not shares:
        return ""
    mean, margin = mean_and_margin(100 * np.array(shares))
    return f"{mean:{sign}.1f}" + ("" if math.isnan(margin) else f" ± {margin:.1f}")


def _to_match(share: list[float]) -> str:
    return f"{share[0]:.0%}" if share else "never"
