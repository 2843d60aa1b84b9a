"""Methods by benchmarks over seeds, for the page and as CSV and LaTeX."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ..errors import InputError
from ..run_files import MODEL
from ..statistics import mean_and_margin
from .page import Table
from .scores import Score, trainer_of
from .variants import Variant

NOTE = (
    "Accuracy in percent, with a 95% interval: Student's over seeds, "
    "or for one seed Wilson's over the questions, which says nothing of other seeds."
)
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


class Cell(NamedTuple):
    mean: float
    low: float
    high: float
    seeds: int


def cell_of(seeds: Sequence[float], interval: Sequence[float]) -> Cell:
    """`interval` serves if there is only one seed."""
    mean, half = map(float, mean_and_margin(seeds))
    low, high = interval if len(seeds) == 1 else (max(mean - half, 0), min(mean + half, 1))
    return Cell(mean, low, high, len(seeds))


def described(cell: Cell | None) -> str:
    if cell is None:
        return "–"
    return f"{100 * cell.mean:.1f}" + f" [{100 * cell.low:.1f}, {100 * cell.high:.1f}]" * (not math.isnan(cell.low))


class Benchmarks:
    """A row for each variant, and for each model that no known run trained."""

    def __init__(self, scores: Sequence[Score], variants: Sequence[Variant]) -> None:
        runs = [run for variant in variants for run in variant.runs]
        labels = {run.path.resolve(): variant.label for variant in variants for run in variant.runs}
        found: dict[str, dict[str, list[Score]]] = defaultdict(lambda: defaultdict(list))
        self._trainers = {id(score): trainer_of(score, runs) for score in scores}
        places = {trainer: place for place, trainer in enumerate([None, *labels])}
        for score in sorted(scores, key=lambda score: places[self._trainers[id(score)]]):
            trainer, part = self._trainers[id(score)], Path(score.model).name
            label = labels[trainer] + f" at {part}" * (part != MODEL) if trainer else score.model
            label += " without tools" * (score.figures.get("agent") == {"tool_names": []})
            found[label][score.benchmark].append(score)

        self.names = sorted(dict.fromkeys(score.benchmark for score in scores), key=lambda name: name == "paper_mean")
        self.rows = {label: {name: self._cell(own) for name, own in row.items()} for label, row in found.items()}
        self.warnings = [
            f"The rows of {name} were not evaluated alike: they differ in {', '.join(keys)}."
            for name in self.names
            if (keys := _differences([score for score in scores if score.benchmark == name], but="method"))
        ]

    def table(self) -> Table:
        rows = [
            [label, _seeds(row), *(described(row.get(name)) for name in self.names)] for label, row in self.rows.items()
        ]
        return Table(["Method", "Seeds", *self.names], rows, " ".join([NOTE, *self.warnings]))

    def csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        writer.writerow(
            ["method", *(_inert(name + end) for name in self.names for end in ("", " low", " high", " seeds"))]
        )
        for label, row in self.rows.items():
            cells = [row.get(name) for name in self.names]
            values = [[*map(_percent, cell[:3]), cell.seeds] if cell else [""] * 4 for cell in cells]
            writer.writerow([_inert(label), *(value for four in values for value in four)])
        return text.getvalue()

    def latex(self) -> str:
        def small_interval(cell: Cell | None) -> str:
            return re.sub(r"\[.*\]", r"{\\scriptsize \g<0>}", described(cell)) if cell else "--"

        head = " & ".join(["Method", "Seeds", *map(_latex, self.names)])
        body = [
            " & ".join([_latex(label), _seeds(row), *(small_interval(row.get(name)) for name in self.names)]) + r" \\"
            for label, row in self.rows.items()
        ]
        start = [f"% {NOTE} It needs booktabs.", rf"\begin{{tabular}}{{lr{'r' * len(self.names)}}}"]
        return "\n".join([*start, r"\toprule", head + r" \\", r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])

    def _cell(self, scores: list[Score]) -> Cell:
        """Seeds are those of training. Where there is one model, they are those of its decoding."""
        for score in scores:
            if keys := _differences([scores[0], score]):
                raise InputError(
                    f"{scores[0].folder} and {score.folder} cannot be averaged as seeds: "
                    f"their evaluations of {score.benchmark} differ in {', '.join(keys)}. Leave one out"
                )
        models: dict[object, dict[object, float]] = defaultdict(dict)
        for score in scores:
            decoding = score.figures.get("decoding") or {}
            draw = decoding.get("seed") if decoding.get("temperature") else None  # greedy is the same each time
            models[self._trainers[id(score)] or score.figures.get("weights_hash")][draw] = score.figures["accuracy"]
        draws = [list(each.values()) for each in models.values()]
        seeds = draws[0] if len(draws) == 1 else [fmean(each) for each in draws]
        return cell_of(seeds, scores[0].figures.get("interval", [math.nan] * 2))


def _differences(scores: Sequence[Score], but: str = "") -> list[str]:
    first = {key: value for key, value in scores[0].setup.items() if key != but}
    return [key for key in first if any(score.setup.get(key, first[key]) != first[key] for score in scores)]


def _seeds(row: dict[str, Cell]) -> str:
    counts = sorted({cell.seeds for cell in row.values()})
    return f"{counts[0]} to {counts[-1]}" if counts[1:] else str(counts[0])


def _percent(share: float) -> str:
    return "" if math.isnan(share) else f"{100 * share:.2f}"


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text).strip()


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts with one of these. In some locales a semicolon starts a cell."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", _one_line(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))
