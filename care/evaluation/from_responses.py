"""`--responses`: score replies that were saved, with no model."""

from pathlib import Path

from .. import console
from ..config import AGENT_SECTIONS
from ..data import fingerprint
from ..data.benchmarks import BENCHMARKS
from ..errors import InputError
from ..settings import build
from .config import EvalConfig
from .folder import EvalFolder, hash_of
from .job import Job
from .names import benchmark_names, known_name
from .responses import Response, problem_keys
from .results import write_results
from .saved import read_responses
from .scoring import graders_for
from .summary import half_of


def score_responses(job: Job, file: Path, column: str) -> None:
    job.refuse(("prompt", "sampling", "memory", *AGENT_SECTIONS), "--responses loads no model")
    config = build(EvalConfig, {}, job.overrides)
    responses = _chosen(read_responses(file, column, needs_answer=not config.reward.function), job.benchmark, file)
    graders = graders_for(responses, config, job.out)
    for name, rows in responses.items():
        if graders[name].scorer.reads_options and not any(r.problem.choices or "option" in r.item.fields for r in rows):
            console.warn(f"no row of {name} has 'choices', which its official rule needs for multiple-choice questions")
        distinct = {(r.model, r.sample, r.problem.id, r.problem.question, str(r.item.fields.get("key"))) for r in rows}
        if 2 * len(distinct) <= len(rows):  # the rows of a We-Math problem may differ only in `key`
            console.warn(f"the rows of {name} repeat, and each counts as a question; number them in a 'sample' column")
    responses = {name: _first(rows, job.limit) for name, rows in responses.items()}
    setups = {
        name: {"data": str(file), "response_column": column, "split": None, "limit": job.limit}
        | {"data_hash": hash_of([fingerprint([row.problem for row in rows]), [[row.text, row.model] for row in rows]])}
        | {"scorer": graders[name].description, "prompt": None, "decoding": None}
        for name, rows in responses.items()
    }
    EvalFolder(job.out).check(setups)
    write_results(job, responses, graders, setups, config.prompt.style)


def _chosen(groups: dict[str, list[Response]], benchmark: str | None, file: Path) -> dict[str, list[Response]]:
    """`--benchmark` names the rows of a file of one benchmark, and chooses among those of a file of several."""
    if len(groups) == 1:
        ((own, rows),) = groups.items()
        names = benchmark_names(benchmark) if benchmark else [known_name(own or file.stem)]
        if len({BENCHMARKS[name].scorer for name in (own, names[0]) if name in BENCHMARKS}) > 1:
            raise InputError(f"{file}: there are no rows of {names[0]}, only of {own}")
        if len(names) > 1:
            raise InputError(f"{file}: to score several benchmarks, its rows need a 'benchmark' column that names them")
        if names[0] in ("mmmu_pro_standard", "mmmu_pro_vision"):
            rows = [row for row in rows if half_of(row) in (None, names[0])]
        if not rows:
            raise InputError(f"{file}: there are no rows of {names[0]}, only of MMMU-Pro's other setting")
        return {names[0]: rows}
    if "" in groups:
        raise InputError(f"{groups[''][0].problem.origin}: 'benchmark' is empty, though other rows name theirs")
    named = {known_name(name): rows for name, rows in groups.items()}
    names = benchmark_names(benchmark) if benchmark else list(named)
    if len(named) < len(groups):
        raise InputError(f"{file}: one benchmark is spelt in two ways among {', '.join(groups)}")
    if absent := [name for name in names if name not in named]:
        raise InputError(f"{file}: there are no rows of {absent[0]}, only of {', '.join(named)}")
    return {name: named[name] for name in names}


def _first(rows: list[Response], limit: int | None) -> list[Response]:
    """The first problems, with all their samples."""
    keys = list(problem_keys(rows))
    kept = set(list(dict.fromkeys(keys))[:limit])
    return [row for row, key in zip(rows, keys, strict=True) if key in kept]
