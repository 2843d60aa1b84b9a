"""Score a model or saved replies, and write the eval folder."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import console
from ..data import fingerprint
from ..data.benchmarks import BENCHMARKS
from ..data.sources import parse_source
from ..errors import InputError
from ..judge_config import JudgeError
from ..settings import build
from ..verifiers import Style
from .config import EvalConfig
from .folder import EvalFolder, Json
from .responses import Response, problem_keys, read_responses
from .scoring import Grader
from .suites import benchmark_names, benchmark_within, known_name, load_suites
from .summary import PAPER_MEAN, by_problem, half_of, headline, paper_mean, paper_parts, summarise

_USUAL_CATEGORIES = ("category", "kind")  # of rows that belong to no benchmark


@dataclass(frozen=True)
class Job:
    """What both ways in take from the command line."""

    out: Path
    benchmark: str | None = None
    limit: int | None = None
    columns: Sequence[str] = ()  # further categories
    overrides: Sequence[str] = ()


def score_model(job: Job, model: str, data: str | None, own_prompt: bool) -> None:
    config, folder = build(EvalConfig, {}, job.overrides), EvalFolder(job.out)
    names = benchmark_names(job.benchmark) if job.benchmark else [known_name(parse_source(data or "")[0].name)]
    suites = load_suites(names, data, job.limit, own_prompt, needs_answer=not config.reward.function)
    graders = _graders(names, config, job.out)
    # A reply is saved under a hash of its problem, so a row that was mended is decoded again, and no other is.
    keys = {name: [f"{name}/{fingerprint([problem])}" for problem in suites[name].asked] for name in names}

    from ..checkpoint import checkpoint_at  # torch takes seconds to import, which a bad row should not wait for
    from ..distributed import joined
    from ..model.source import locate
    from .decoding import decode

    with joined() as world:
        checkpoint = checkpoint_at(Path(model).expanduser(), world)
        source, saved = (checkpoint.source(), checkpoint.base.prompt) if checkpoint else (locate(model), {})
        bare = {"system": None, "template": "{question}"} if own_prompt else {}
        prompt = config.prompt.model_validate(saved | bare | config.prompt.model_dump(exclude_unset=True))
        prompt = prompt.resolved(source.folder, world.device.type == "cuda")
        setup = {
            "model": model,
            "weights_hash": checkpoint.hash if checkpoint else source.fingerprint(),
            "prompt": {"wording": "benchmark" if own_prompt else "trained"} | prompt.model_dump(exclude={"repair_cue"}),
            "decoding": config.sampling.model_dump() | {"precision": config.memory.on(world.device).precision},
        }
        setups = {
            name: {"data": suite.data, "split": suite.split, "limit": job.limit}
            | {"data_hash": _hash([keys[name], fingerprint(suite.problems)]), "scorer": graders[name].description}
            | setup
            for name, suite in suites.items()
        }
        folder.check(setups)
        # A reply's randomness comes from its problem's id, and benchmarks have ids in common.
        asked = {
            key: replace(problem, id=f"{name}/{problem.id}")
            for name in names
            for key, problem in zip(keys[name], suites[name].asked, strict=True)
        }
        decode(asked, source, prompt, config, folder, setup, world, checkpoint)
    if not world.is_main:  # the ranks have parted, so a slow judge keeps none waiting
        return

    decoded = folder.replies(setup)
    if missing := asked.keys() - decoded.keys():
        raise InputError(f"--out: {job.out} lacks {len(missing)} replies; it must be a folder that all ranks share")
    responses = {
        name: [
            Response(problem, text, cut_off, sample=sample)
            for key, problem in zip(keys[name], suites[name].problems, strict=True)
            for sample, (text, cut_off) in enumerate(decoded[key])
        ]
        for name in names
    }
    _finish(job, responses, graders, setups, prompt.style)


def score_responses(job: Job, file: Path, column: str) -> None:
    if idle := next((text for text in job.overrides if text.startswith(("prompt.", "sampling.", "memory."))), None):
        raise InputError(f"--responses loads no model, so {idle.partition('=')[0]} would change nothing")
    config = build(EvalConfig, {}, job.overrides)
    responses = _chosen(read_responses(file, column, needs_answer=not config.reward.function), job.benchmark, file)
    graders = _graders(responses, config, job.out)
    for name, rows in responses.items():
        if graders[name].scorer.reads_options and not any(r.problem.choices or "option" in r.item.fields for r in rows):
            console.warn(f"no row of {name} has 'choices', which its official rule needs for multiple-choice questions")
        distinct = {(r.model, r.sample, r.problem.id, r.problem.question, str(r.item.fields.get("key"))) for r in rows}
        if 2 * len(distinct) <= len(rows):  # the rows of a We-Math problem may differ only in `key`
            console.warn(f"the rows of {name} repeat, and each counts as a question; number them in a 'sample' column")
    responses = {name: _first(rows, job.limit) for name, rows in responses.items()}
    setups = {
        name: {"data": str(file), "response_column": column, "split": None, "limit": job.limit}
        | {"data_hash": _hash([fingerprint([row.problem for row in rows]), [[row.text, row.model] for row in rows]])}
        | {"scorer": graders[name].description, "prompt": None, "decoding": None}
        for name, rows in responses.items()
    }
    EvalFolder(job.out).check(setups)
    _finish(job, responses, graders, setups, config.prompt.style)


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


def _graders(names: Iterable[str], config: EvalConfig, out: Path) -> dict[str, Grader]:
    graders = {name: Grader(name, config, out) for name in names}
    if config.judge.model and not any(grader.is_judged for grader in graders.values()):
        console.warn("the judge is not used: no official rule here calls for one, and your own rows need reward.judge")
    for name, grader in graders.items():
        if grader.kind == "strict" and (known := benchmark_within(name)):
            console.warn(f"{name} gets the strict verifier; for the official rule, give --benchmark {known}")
    return graders


def _finish(
    job: Job,
    responses: Mapping[str, list[Response]],
    graders: Mapping[str, Grader],
    setups: Mapping[str, Json],
    style: Style,
) -> None:
    summary, official, lines = {}, {}, []
    for name, replies in responses.items():
        grader = graders[name]
        try:
            scores, unreadable = grader(replies, style)
        except JudgeError as error:
            raise JudgeError(f"{error}; the work so far is saved, and the same command goes on from there") from None
        rows = by_problem(replies, scores)
        entry = summarise(rows, grader.scorer, [*(grader.scorer.categories or _USUAL_CATEGORIES), *job.columns])
        for column in set(job.columns) - entry["categories"].keys():
            console.warn(f"--by: no row of {name} has a {column!r}")
        known = [reply.cut_off for reply in replies if reply.cut_off is not None]
        entry["cut_off"] = sum(known) / len(known) if known else None
        entry["no_answer"] = sum(not score.extracted for score in scores) / len(scores)
        if grader.is_judged:
            entry["judge_unreadable"] = unreadable
        rewards = [{"reward": s.reward, "parts": dict(s.parts)} if grader.kind == "function" else {} for s in scores]
        if grader.kind == "function":
            entry["reward"] = sum(score.reward for score in scores) / len(scores)
            del entry["no_answer"]  # a user's function need not say what it extracted
        if grader.kind == "official":
            official[name] = rows
        summary[name] = entry | setups[name]
        lines += [r.line(name, score) | reward for r, score, reward in zip(replies, scores, rewards, strict=True)]
    if parts := paper_parts(official):
        summary[PAPER_MEAN] = paper_mean({name: headline(*part) for name, part in parts.items()})
    EvalFolder(job.out).write(setups, summary, lines)
    for name, entry in summary.items():
        _say(name, entry)


def _say(name: str, entry: Json) -> None:
    notes = [f"{entry['scorer']['name']} scorer"] if "scorer" in entry else []
    if entry.get("cut_off"):
        notes.append(f"{entry['cut_off']:.1%} of the replies were cut off")
    if entry.get("no_answer"):
        notes.append(f"{entry['no_answer']:.1%} gave no answer")
    if entry.get("judge_unreadable"):
        notes.append(f"{entry['judge_unreadable']} of the judge's replies were unreadable")
    if entry.get("units") == 0:
        notes.append("'ID' and 'key' make no whole problem of these rows, so this is by row and not the official score")
    console.say("; ".join([f"{name}: {console.describe(entry)}", *notes]))
    parts = {f"pass@{k}": figures for k, figures in entry.get("pass_at", {}).items() if k != "1"}
    parts |= {"majority vote": entry["majority_vote"]} if "majority_vote" in entry else {}
    for label, figures in (parts | entry.get("models", {})).items():
        console.say(f"  {label}: {console.describe(figures)}")


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
