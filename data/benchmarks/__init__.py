"""The papers' benchmarks as problems: from the hub, or from files in the hub's layout or in their authors' own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..fields import Fields
from ..locations import data_files, local_path
from ..problem import DataError, Problem
from ..row import Row
from ..rows import read_files
from ..sources import Part, parse_source
from . import maths, mmmu, trainable
from .entry import Entry, flattened

__all__ = ["BENCHMARKS", "Benchmark", "Entry", "flattened", "load_benchmark", "load_entries"]

type Read = Callable[[Iterable[Row]], Iterator[Entry]]


@dataclass(frozen=True)
class Benchmark:
    scorer: str  # its name among the official scorers
    hub: str
    split: str
    read: Read
    configs: tuple[str, ...] = ()  # of the hub's data set
    native: tuple[str, ...] = ()  # the files of its repository that hold the rows
    whole: Callable[[Problem], str] | None = None  # rows that share this are scored together, so a limit keeps them so

    def source(self, data: str | None) -> Part:
        """`data` is `[LOCATION][@split][,config=NAME]`."""
        text = self.hub + (data or "") if not data or data.startswith(("@", ",")) else data
        part, *others = parse_source(text)
        if others or part.options.keys() - {"config"}:
            raise DataError(f"{data}: a benchmark is one source in its own columns; it takes only @SPLIT and ,config=")
        return part

    def files(self, data: str | None) -> list[Path]:
        part = self.source(data)
        split, folder = part.split or self.split, local_path(part.location)
        configs = [part.options["config"]] if "config" in part.options else list(self.configs)
        if folder and folder.is_file():
            configs = []
        elif folder and "config" not in part.options:
            for root in (folder, folder / "data"):
                if native := [file for name in self.native if (file := root / name.format(split=split)).is_file()]:
                    return native
            in_folders = any(path.is_dir() for config in configs for path in folder.glob(config))
            has_card = (card := folder / "README.md").is_file() and b"config_name" in card.read_bytes()
            if not has_card and (not in_folders or (folder / "data").is_dir()):  # the files of one config, on their own
                configs = []
        wanted: list[str | None] = [*configs] or [None]
        return [file for config in wanted for file in data_files(part.location, split, config, bool(part.split))]


def _each(adapter: Callable[[Fields, int], Entry]) -> Read:
    return lambda rows: (adapter(Fields(row), index) for index, row in enumerate(rows))


_PRO = "mmmu_pro", "MMMU/MMMU_Pro", "test"
BENCHMARKS = {
    "mathvista": Benchmark(
        "mathvista", "AI4Math/MathVista", "testmini", _each(maths.mathvista), native=("{split}.json",)
    ),
    "mathverse": Benchmark(
        "mathverse", "AI4Math/MathVerse", "testmini", _each(maths.mathverse), ("testmini",), ("{split}.json",)
    ),
    "mathvision": Benchmark(
        "mathvision", "MathLLMs/MathVision", "test", _each(maths.mathvision), native=("{split}.jsonl",)
    ),
    "mmmu": Benchmark("mmmu", "MMMU/MMMU", "validation", _each(mmmu.mmmu), ("*",)),
    "mmmu_pro": Benchmark(
        *_PRO, _each(mmmu.mmmu_pro), (mmmu.STANDARD, mmmu.VISION), whole=lambda problem: problem.id.partition("/")[0]
    ),
    "mmmu_pro_standard": Benchmark(*_PRO, _each(mmmu.standard), (mmmu.STANDARD,)),
    "mmmu_pro_vision": Benchmark(*_PRO, _each(mmmu.vision), (mmmu.VISION,)),
    "wemath": Benchmark(
        "wemath",
        "We-Math/We-Math",
        "testmini",
        _each(maths.wemath),
        native=("{split}.json",),
        whole=lambda problem: problem.extra["ID"],
    ),
    "logicvista": Benchmark(
        "logicvista", "lscpku/LogicVista", "test", _each(maths.logicvista), native=("dataset.json",)
    ),
    "chartqa": Benchmark(
        "chartqa",
        "HuggingFaceM4/ChartQA",
        "test",
        trainable.chartqa,
        native=tuple(f"{at}{{split}}_{by}.json" for at in ("{split}/", "") for by in ("human", "augmented")),
    ),
    "geometry3k": Benchmark("geometry3k", "hiyouga/geometry3k", "test", trainable.geometry3k),
}


def load_benchmark(name: str, data: str | Path | None = None) -> list[Problem]:
    """Every row, with its pictures seen to exist. A question that is only in its picture is empty."""
    return [entry.problem for entry in load_entries(name, str(data) if data else None)]


def load_entries(name: str, data: str | None = None, limit: int | None = None) -> list[Entry]:
    if name not in BENCHMARKS:
        raise DataError(f"{name!r} is not one of the benchmarks {', '.join(BENCHMARKS)}")
    benchmark = BENCHMARKS[name]
    entries = list(benchmark.read(read_files(benchmark.files(data))))
    groups: dict[str, list[int]] = {}
    origins: dict[str, str] = {}
    for index, problem in enumerate(entry.problem for entry in entries):
        if problem.id in origins:
            raise DataError(f"{problem.origin}: the id {problem.id!r} is already used at {origins[problem.id]}")
        origins[problem.id] = problem.origin
        groups.setdefault(benchmark.whole(problem) if benchmark.whole else problem.id, []).append(index)
    kept = [index for group in groups.values() for index in group][:limit]
    return [entries[index] for index in sorted(kept)]
