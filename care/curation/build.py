"""`care-data build`: any sources in; one data set out, without duplicates or benchmark rows, and an account of it."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..console import say
from ..data import DataError, Problem
from ..data.benchmarks import BENCHMARKS
from ..data.locations import local_path
from ..data.sources import parse_source
from ..errors import InputError
from ..evaluation.suites import benchmark_names, load_suites
from ..files import json_lines
from .check import counted, listed
from .duplicates import duplicates
from .overlap import overlaps
from .reading import read
from .survey import Row, survey
from .writing import write_problems

_REASONS = ("fault", "benchmark picture", "benchmark question", "duplicate")
_SKIP = "; mend them, or add --skip-faults to leave those rows out"


@dataclass(frozen=True)
class Recipe:
    source: str
    benchmarks: str  # names as `eval.py` takes them, or "all", or "none"
    benchmark_data: str | None
    needs_answer: bool
    skip_faults: bool


def build(recipe: Recipe, out: Path) -> None:
    _check_request(recipe.source, out)
    names = _benchmark_names(recipe.benchmarks)
    if recipe.benchmark_data and not names:
        raise InputError("--data gives the benchmarks' files, but --benchmark is none")
    with _drafted(out) as draft:
        reading = read(recipe.source, recipe.needs_answer)
        _stop_at(reading.fatal, "")
        _stop_at([] if recipe.skip_faults else reading.faults, _SKIP)
        held_out = _held_out(names, recipe.benchmark_data)
        rows = survey(reading.problems, "pictures")
        _stop_at([] if recipe.skip_faults else [fault for row in rows for fault in row.faults], _SKIP)

        removed = _removals(rows, held_out)
        kept = [row.problem for index, row in enumerate(rows) if index not in removed]
        lines = [{"reason": "fault", "message": fault} for fault in reading.faults]
        lines += [why | _described(rows[index].problem) for index, why in sorted(removed.items())]
        if not kept:
            causes = ", ".join(f"{reason}: {n}" for reason, n in Counter(line["reason"] for line in lines).items())
            raise InputError(f"{recipe.source}: no row would be left ({causes})")

        parts = _counts(rows, removed)
        write_problems(kept, draft, name_parts=len(parts) > 1)
        summary = {"source": recipe.source, "kept": len(kept), "unreadable": len(reading.faults), "parts": parts}
        summary["benchmarks"] = Counter(row.problem.dataset for row in held_out)
        (draft / "removed.jsonl").write_text(json_lines(lines), encoding="utf-8")
        (draft / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")

    _say_table(parts)
    say(f"compared with {', '.join(names) or 'no benchmark'}")
    if reading.faults:
        say(f"{counted(len(reading.faults), 'row')} more could not be read")
    say(f"kept {counted(len(kept), 'row')}; {out / 'removed.jsonl'} has the others. Train with data.train={out}")


def _stop_at(faults: Sequence[str], advice: str) -> None:
    if faults:
        raise InputError(listed(f"{counted(len(faults), 'fault')}, so nothing was written{advice}", faults, 10))


def _check_request(source: str, out: Path) -> None:
    for part in parse_source(source):
        if "weight" in part.options:
            raise InputError(
                f"{source}: one data set cannot hold weights; build each part, and weigh them in data.train"
            )
        if (path := local_path(part.location)) and out.resolve().is_relative_to(path.resolve()):
            raise InputError(f"--out: {out} would lie in the source {path}, and change what is read from it")


def _benchmark_names(text: str) -> list[str]:
    words = [word.strip() for word in text.split(",")]
    every = [name for name, benchmark in BENCHMARKS.items() if benchmark.scorer == name]  # the others are their parts
    names = [name for word in words for name in (every if word == "all" else [word])]
    return [] if words == ["none"] else benchmark_names(",".join(names))


def _held_out(names: list[str], data: str | None) -> list[Row]:
    try:
        suites = load_suites(names, data, limit=None, own_prompt=False, needs_answer=False)
    except DataError as error:
        raise InputError(f"{error}\nChoose the benchmarks with --benchmark, or give their files with --data.") from None
    problems = [replace(problem, dataset=name) for name, suite in suites.items() for problem in suite.problems]
    rows = survey(problems, "benchmarks")
    _stop_at([fault for row in rows for fault in row.faults], "; a benchmark must be whole to be compared with")
    return rows


def _removals(rows: Sequence[Row], held_out: Sequence[Row]) -> dict[int, dict[str, Any]]:
    """Why each row goes. A duplicate's original is always a row that stays."""
    removed: dict[int, dict[str, Any]] = {
        index: {"reason": f"benchmark {by}", "match": _described(match.problem)}
        for index, (by, match) in overlaps(rows, held_out).items()
    }
    removed |= {index: {"reason": "fault", "message": row.faults[0]} for index, row in enumerate(rows) if row.faults}
    left = [index for index in range(len(rows)) if index not in removed]
    for copy, original in duplicates([rows[index] for index in left]).items():
        removed[left[copy]] = {"reason": "duplicate", "match": _described(rows[left[original]].problem)}
    return removed


def _described(problem: Problem) -> dict[str, Any]:
    return {name: getattr(problem, name) for name in ("dataset", "id", "origin", "question", "answer")}


def _counts(rows: Sequence[Row], removed: dict[int, dict[str, Any]]) -> dict[str, dict[str, int]]:
    parts: dict[str, dict[str, int]] = {}
    for index, row in enumerate(rows):
        counts = parts.setdefault(row.problem.dataset, dict.fromkeys(["read", *_REASONS, "kept"], 0))
        counts["read"] += 1
        counts[removed[index]["reason"] if index in removed else "kept"] += 1
    return parts


def _say_table(parts: dict[str, dict[str, int]]) -> None:
    titles = list(next(iter(parts.values())))
    table = [["", *titles], *([name, *(f"{count:,}" for count in counts.values())] for name, counts in parts.items())]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        say("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))


@contextmanager
def _drafted(out: Path) -> Iterator[Path]:
    """A folder that becomes `out` if the block ends well. Renaming fails rather than replace a folder with content."""
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"--out: {out} already exists, and nothing is overwritten; name another folder")
        target = out.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()  # with the usual permissions, which the scratch folder lacks
            yield draft
            draft.rename(target)
    except OSError as error:
        raise InputError(f"--out: cannot write {out}: {error.strerror or error}") from None
