"""`care-data build`: any sources in; one data set out, without duplicates or benchmark rows, and an account of it."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..console import say
from ..data import DataError, Problem
from ..data.benchmarks import BENCHMARKS
from ..data.rubrics import RUBRICS_SOURCE
from ..errors import InputError
from ..evaluation.names import benchmark_names
from ..evaluation.suites import load_suites
from .duplicates import duplicates
from .messages import counted, tally
from .outcome import SKIP, check_request, described, drafted, stop_at, write_account
from .overlap import overlaps
from .reading import read
from .survey import Row, survey
from .writing import CHECKLIST_SOURCE, write_problems

_REASONS = ("fault", "benchmark picture", "benchmark question", "duplicate")
_ANNOTATIONS = {CHECKLIST_SOURCE: ("checklist",), RUBRICS_SOURCE: ("rubrics", "rubric_entities", "rubric_facts")}


@dataclass(frozen=True)
class Recipe:
    source: str
    benchmarks: str  # names as `eval.py` takes them, or "all", or "none"
    benchmark_data: str | None
    needs_answer: bool
    skip_faults: bool


def build(recipe: Recipe, out: Path) -> None:
    check_request(recipe.source, out)
    names = _benchmark_names(recipe.benchmarks)
    if recipe.benchmark_data and not names:
        raise InputError("--data gives the benchmarks' files, but --benchmark is none")
    with drafted(out) as draft:
        reading = read(recipe.source, recipe.needs_answer)
        stop_at(reading.fatal, "")
        stop_at([] if recipe.skip_faults else reading.faults, SKIP)
        held_out = _held_out(names, recipe.benchmark_data)
        rows = survey(reading.problems, "pictures")
        stop_at([] if recipe.skip_faults else [fault for row in rows for fault in row.faults], SKIP)

        removed, originals = _removals(rows, held_out)
        kept = _kept(rows, removed, originals)
        lines = [{"reason": "fault", "message": fault} for fault in reading.faults]
        lines += [why | described(rows[index].problem) for index, why in sorted(removed.items())]
        if not kept:
            causes = tally(line["reason"] for line in lines)
            raise InputError(f"{recipe.source}: no row would be left ({causes})")

        parts = _counts(rows, removed)
        write_problems(kept, draft, name_parts=len(parts) > 1)
        summary = {"source": recipe.source, "kept": len(kept), "unreadable": len(reading.faults), "parts": parts}
        summary["benchmarks"] = Counter(row.problem.dataset for row in held_out)
        write_account(draft / "removed.jsonl", lines, summary)

    _say_table(parts)
    say(f"compared with {', '.join(names) or 'no benchmark'}")
    if reading.faults:
        say(f"{counted(len(reading.faults), 'row')} more could not be read")
    say(f"kept {counted(len(kept), 'row')}; {out / 'removed.jsonl'} has the others. Train with data.train={out}")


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
    stop_at([fault for row in rows for fault in row.faults], "; a benchmark must be whole to be compared with")
    return rows


def _removals(rows: Sequence[Row], held_out: Sequence[Row]) -> tuple[dict[int, dict[str, Any]], dict[int, int]]:
    """Why each row goes; and each duplicate's original, which is always a row that stays."""
    removed: dict[int, dict[str, Any]] = {
        index: {"reason": f"benchmark {by}", "match": described(match.problem)}
        for index, (by, match) in overlaps(rows, held_out).items()
    }
    removed |= {index: {"reason": "fault", "message": row.faults[0]} for index, row in enumerate(rows) if row.faults}
    left = [index for index in range(len(rows)) if index not in removed]
    originals = {left[copy]: left[first] for copy, first in duplicates([rows[index] for index in left]).items()}
    for copy, original in originals.items():
        removed[copy] = {"reason": "duplicate", "match": described(rows[original].problem)}
    return removed, originals


def _kept(rows: Sequence[Row], removed: Container[int], originals: dict[int, int]) -> list[Problem]:
    """A row with no checklist, or no rubrics, takes those of a duplicate, with the note of who wrote them."""
    kept = {index: row.problem for index, row in enumerate(rows) if index not in removed}
    for index, original in originals.items():
        for source, names in _ANNOTATIONS.items():
            copy, problem = rows[index].problem, kept[original]
            if getattr(copy, names[0]) and not getattr(problem, names[0]):
                extra = {**problem.extra, **({source: copy.extra[source]} if source in copy.extra else {})}
                kept[original] = replace(problem, extra=extra, **{name: getattr(copy, name) for name in names})
    return list(kept.values())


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
