"""Two evaluations, question by question. Pairing cancels each question's difficulty, so it sees smaller gains."""

import json
from collections.abc import Sequence
from pathlib import Path

from .. import console
from ..errors import InputError
from ..statistics import mean_of, paired
from ..verifiers.official import Scorer
from .folder import PREDICTIONS, SUMMARY, EvalFolder, Json, read_summary
from .names import PAPER_MEAN
from .saved import read_predictions
from .scoring import scorer_of
from .summary import Graded, by_problem, paper_parts, units


def compare(before: Path, after: Path, out: Path | None) -> None:
    (old_rows, old), (new_rows, new) = _read(before), _read(after)
    if not (names := [name for name in old_rows if name in new_rows]):
        raise InputError(f"--compare: {before} has {', '.join(old_rows)}, and {after} has {', '.join(new_rows)}")
    if alone := sorted(old_rows.keys() ^ new_rows.keys()):
        console.warn(f"left out, as only one of the folders has it: {', '.join(alone)}")

    comparison, official = {}, []
    for name in names:
        kind = old[name]["scorer"]["name"]
        if old[name]["scorer"] != new[name]["scorer"]:
            console.warn(f"{name} was scored in two ways, which is part of the difference")
        new_rows[name] = _matched(old_rows[name], new_rows[name], f"--compare: {name} in {before} and in {after}")
        comparison[name] = _gain(old_rows[name], new_rows[name], scorer_of(name, kind))
        official += [name] if kind == new[name]["scorer"]["name"] == "official" else []

    old_parts, new_parts = (paper_parts({name: rows[name] for name in official}) for rows in (old_rows, new_rows))
    if old_parts and new_parts:
        gains = [_gain(rows, new_parts[name][0], scorer) for name, (rows, scorer) in old_parts.items()]
        mean, interval = mean_of([gain["difference"] for gain in gains], [gain["interval"] for gain in gains])
        means = {side: sum(gain[side] for gain in gains) / len(gains) for side in ("before", "after")}
        comparison[PAPER_MEAN] = means | {"difference": mean, "interval": interval}

    if out:
        EvalFolder(out).add("comparison.json", json.dumps(comparison, indent=2) + "\n")
    for name, gain in comparison.items():
        low, high = gain["interval"]
        test = f"; won {gain['won']}, lost {gain['lost']}, p = {gain['p_value']:.2g}" if "won" in gain else ""
        console.say(
            f"{name}: {gain['before']:.1%} to {gain['after']:.1%}, {100 * gain['difference']:+.1f} points "
            f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}){test}"
        )


def _read(folder: Path) -> tuple[dict[str, list[Graded]], dict[str, Json]]:
    summary = read_summary(folder)
    if not summary or not (folder / PREDICTIONS).is_file():
        raise InputError(f"--compare: {folder} is not a finished evaluation, with {SUMMARY} and {PREDICTIONS}")
    rows = {name: by_problem(*graded) for name, graded in read_predictions(folder / PREDICTIONS).items()}
    for name in rows:
        if not isinstance(summary.get(name, {}).get("scorer"), dict):
            raise InputError(f"--compare: {folder / SUMMARY} does not say how {name!r} was scored")
        if "models" in summary[name]:
            raise InputError(
                f"--compare: {folder} holds several models' runs of {name}; score each into its own folder"
            )
    return rows, summary


def _matched(old: Sequence[Graded], new: Sequence[Graded], place: str) -> list[Graded]:
    """`new` in the order of `old`. Comparing only the rows in common would give a figure for no benchmark."""
    if len(old) != len(new):
        raise InputError(f"{place} has {len(old)} and {len(new)} rows")
    waiting: dict[tuple[str, tuple[str, ...]], list[Graded]] = {}
    for row in reversed(new):
        waiting.setdefault((row.response.problem.id, row.response.problem.golds), []).append(row)
    matched = []
    for problem in (row.response.problem for row in old):
        if not (same := waiting.get((problem.id, problem.golds))):
            raise InputError(f"{place} is not the same rows: the id {problem.id!r} is missing or has another answer")
        matched.append(same.pop())
    return matched


def _gain(old: Sequence[Graded], new: Sequence[Graded], scorer: Scorer) -> Json:
    before, after = units(old, scorer), units(new, scorer)
    if not before or len(before) != len(after):  # they hold no whole problem, or one lacks the columns that say so
        before, after = ([row.accuracy for row in rows] for rows in (old, new))
    means = {"before": sum(before) / len(before), "after": sum(after) / len(after)}
    return means | paired(before, after) | {"count": len(old), "units": len(before)}
