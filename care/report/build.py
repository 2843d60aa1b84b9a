"""What `care-report` does: find runs and evaluations under some folders, and write their page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..console import say, warn
from ..errors import InputError, writing
from ..files import write_text
from ..run_files import REPORT
from .comparison import comparison_page, variant_curves
from .curves import AXES, Axis
from .page import MARK, Section, write_page
from .plot import plot
from .runs import COLD_STARTS, Run, is_run
from .scores import is_evaluation, read_scores, trainer_of
from .sections import run_page
from .table import Benchmarks
from .variants import Variant, variants

_DEPTH = 4  # folders, below one that is named


def report(folders: Sequence[Path], out: Path | None, picture: Path | None = None, ignored: Sequence[str] = ()) -> None:
    found = {path.resolve(): path for folder in folders for path in _find(folder)}
    runs = {place: Run(path) for place, path in found.items() if is_run(path)}
    scores = [score for path in found.values() if is_evaluation(path) for score in read_scores(path)]
    for score in scores:
        if (trainer := trainer_of(score, list(runs.values()))) and trainer not in runs:
            runs[trainer] = Run(trainer)
    grouped = _grouped(list(runs.values()), ignored)
    benchmarks = Benchmarks(scores, grouped)
    for warning in benchmarks.warnings:
        warn(warning)

    alone = grouped[0].runs[0] if len(runs) == 1 and not scores else None
    out = out or (alone.path if alone else Path("runs/comparison"))
    file = out if out.suffix.lower() == ".html" else out / REPORT
    tables = (
        {file.with_suffix(".csv"): benchmarks.csv(), file.with_suffix(".tex"): benchmarks.latex()} if scores else {}
    )
    _check_ours(file, list(tables))
    if picture:
        _plot(grouped, picture)
    section = Section("Benchmarks", tables=[benchmarks.table()] if scores else [])
    write_page(run_page(alone) if alone else comparison_page(grouped, section), file)
    for path, text in tables.items():
        with writing(path):
            write_text(path, text)
    say("\n".join(f"wrote {path}" for path in (file, *tables, picture) if path))


def _find(folder: Path) -> list[Path]:
    def below(top: Path) -> Iterator[Path]:
        for path, children, _ in top.walk(follow_symlinks=True):
            if is_found := is_run(path) or is_evaluation(path):
                yield path
            is_last = is_found or len(path.relative_to(top).parts) == _DEPTH
            children[:] = [] if is_last else sorted(each for each in children if each[0] != "." and each != COLD_STARTS)

    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if not (found := list(below(folder))):
        raise InputError(f"{folder} holds no run (with run.json and config.yaml) and no evaluation (with summary.json)")
    return found


def _grouped(runs: list[Run], ignored: Sequence[str]) -> list[Variant]:
    for key in ignored:
        if key == "method.name" or not any(key in run.config for run in runs):
            raise InputError(f"--ignore: {key} is no key that these runs' seeds could differ in")
    grouped = variants(runs, ignored)
    for variant in grouped:
        for seed, count in Counter(str(run.config.get("run.seed")) for run in variant.runs).items():
            if count > 1:
                warn(f"{count} runs of {variant.label} have the seed {seed}, so its interval is too narrow")
    return grouped


def _check_ours(file: Path, beside: list[Path]) -> None:
    """An earlier report, and its tables, may be replaced. Nothing else may."""
    with writing(file):
        if file.is_file():
            with file.open("rb") as stream:
                if MARK.encode() in stream.read(500):
                    return
    if taken := [path for path in (file, *beside) if path.exists()]:
        raise InputError(f"{taken[0]} was not written by care-report; choose another --out")


def _plot(grouped: list[Variant], file: Path) -> None:
    field = "val_accuracy" if variant_curves(grouped, "val_accuracy", "step") else "accuracy"
    axes: dict[Axis, str] = {"tokens": AXES["tokens"], "seconds": "seconds of training"}
    if not any(run.log.known("decoded_tokens").any() for variant in grouped for run in variant.runs):
        axes = {"step": AXES["step"], "seconds": axes["seconds"]}
    panels = {name: variant_curves(grouped, field, axis) for axis, name in axes.items()}
    if not any(panels.values()):
        raise InputError("--plot: no run here has logged an accuracy")
    with writing(file):
        plot(panels, file, "validation accuracy" if field == "val_accuracy" else "training accuracy")
