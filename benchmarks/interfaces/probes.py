"""What is timed. Each probe makes its input at a given size, and runs one command on it."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from care.data.benchmarks import BENCHMARKS

from . import inputs
from .desk import COMMANDS, ROOT, Cost, Desk, Failed
from .judge import judge_that_says

LABS = tuple(sorted(file.stem for file in (ROOT / "configs/lab").glob("*.yaml")))
_STEPS = 3  # of a method, after its first
_ASL_PHASES = "generator", "judge", "solver"  # with a step each, the timed steps are one whole cycle
_UNTRAINED = "tiny", "cold_start.steps=0", "data.val=null"
_REPLIES = {
    "checklists": "<q1>What colour is the top left corner?</q1><a1>red</a1>",
    "rubrics": json.dumps(["<E0> is the number of things in the shop at the end."]),
}


class Probe(NamedTuple):
    call: Callable[[Desk, int], Cost | None]  # None where it does not apply
    axis: str = ""  # what its size counts; with none, it is run once
    usual: int = 1
    least: int = 1  # the cost at this size is start-up. 0 where the time is from a run's log, and so has none


def probes() -> dict[str, Probe]:
    table = {f"help/{name}": Probe(partial(_help, name)) for name in COMMANDS}
    table["import/verify"] = Probe(lambda desk, _: desk.python("from care.verifiers import verify; verify('1', '1')"))

    for suffix in ("jsonl", "json", "csv", "tsv", "parquet"):
        table[f"read/{suffix}"] = Probe(partial(_read, inputs.text_rows, (suffix,)), "rows", 30_000)
    table["read/chats"] = Probe(partial(_read, inputs.chat_rows, ()), "rows", 10_000)
    for store in ("files", "zip", "parquet"):
        table[f"read/pictures_{store}"] = Probe(partial(_read, inputs.picture_rows, (store,)), "rows", 2000)
    table["read/generated"] = Probe(lambda desk, n: _load(desk, f"generated:charts,pictures={n}"), "pictures", 300)
    # The three sets of MMMU-Pro have one rule, and the adapter of the whole is that of its parts.
    for name in dict.fromkeys(benchmark.scorer for benchmark in BENCHMARKS.values()):
        table[f"read/{name}"] = Probe(partial(_read_benchmark, name), "rows", 10_000)
        table[f"score/{name}"] = Probe(partial(_score, name), "responses", 3000, least=3)
    table["score/own"] = Probe(partial(_score, "own"), "responses", 3000)
    table["score/reply_length"] = Probe(lambda desk, n: _score("own", desk, 1000, n), "x the working", 8)

    table["data/check"] = Probe(partial(_check, inputs.text_rows), "rows", 5000)
    table["data/check_pictures"] = Probe(partial(_check, inputs.picture_rows), "rows", 300)
    table["data/build"] = Probe(partial(_build, inputs.text_rows, "jsonl"), "rows", 5000)
    table["data/build_pictures"] = Probe(partial(_build, inputs.picture_rows, "files"), "rows", 300)
    table |= {f"data/{name}": Probe(partial(_annotate, name), "rows", 300) for name in _REPLIES}
    table["data/traces"] = Probe(_traces, "rows", 1000)

    table["eval/rows"] = Probe(_evaluate, "rows", 200)
    table["eval/compare"] = Probe(_compare, "responses", 3000)
    table["train/dry_run"] = Probe(partial(_first_step, "--dry-run"), "rows", 30_000)
    table["train/first_step"] = Probe(partial(_first_step, "run.steps=1"), "rows", 30_000, least=8)
    table["train/reply_length"] = Probe(_reply_length, "tokens", 32, least=0)
    for axis, key, usual in [("steps", "run.steps", 50), ("rollouts", "data.prompts_per_step", 32)]:
        unit = "steps" if axis == "steps" else "prompts a step"
        table[f"train/{axis}"] = Probe(partial(_whole_run, key), unit, usual)
        table[f"resume/{axis}"] = Probe(partial(_resume, _logged_run, (key,)), unit, usual)
        table[f"report/{axis}"] = Probe(partial(_report, key), unit, usual)
    table["save/weights"] = Probe(_save, "layers", 3, least=0)
    table["resume/weights"] = Probe(partial(_resume, _large_run, ()), "layers", 3)
    table["export/weights"] = Probe(_export, "layers", 3)

    for name in LABS:
        table[f"step/{name}/prompts"] = Probe(partial(_step, name, "data.prompts_per_step"), "x its config", least=0)
        table[f"step/{name}/group_size"] = Probe(partial(_step, name, "method.group_size"), "x its config", least=0)
    table["step/sft/prompts"] = Probe(_sft_step, "prompts", 16, least=0)
    return table


def _help(name: str, desk: Desk, _: int) -> Cost:
    return desk.command(name, "--help")


def _load(desk: Desk, source: object) -> Cost:
    return desk.python("from care.data import load_problems; load_problems(argv[1], 'train')", source)


def _read(write: Callable[..., Path], options: tuple[str, ...], desk: Desk, rows: int) -> Cost:
    return _load(desk, desk.made(write, rows, *options))


def _read_benchmark(name: str, desk: Desk, rows: int) -> Cost:
    code = "from care.data.benchmarks import load_benchmark; load_benchmark(*argv[1:])"
    return desk.python(code, name, desk.made(inputs.benchmark_rows, rows))


def _score(name: str, desk: Desk, rows: int, repeats: int = 1, out: Path | None = None) -> Cost:
    file = desk.made(inputs.responses, rows, repeats)
    return desk.command("care-eval", "--responses", file, "--benchmark", name, "--out", out or desk.new_folder())


def _check(write: Callable[..., Path], desk: Desk, rows: int) -> Cost:
    return desk.command("care-data", "check", desk.made(write, rows))


def _build(write: Callable[..., Path], kind: str, desk: Desk, rows: int) -> Cost:
    """The rows to keep out grow with it, so that comparing every pair would show."""
    source, kept_out = desk.made(write, rows), desk.made(write, rows // 5 + 1, kind, 1)
    return desk.command("care-data", "build", source, "--benchmark", kept_out, "--out", desk.new_folder())


def _annotate(name: str, desk: Desk, rows: int) -> Cost:
    source = desk.made(inputs.picture_rows, rows)
    with judge_that_says(_REPLIES[name]) as judge:
        return desk.command("care-data", name, source, "--out", desk.new_folder(), *judge)


def _traces(desk: Desk, rows: int) -> Cost:
    """The corpus stays as it is, so that ten times the rows are ten times the job."""
    sources = f"data.train={desk.made(inputs.hop_rows, rows)}", f"backend.corpus={desk.made(inputs.passages)}"
    return desk.command("care-data", "traces", "--config", "lab/search", "--out", desk.new_folder(), *sources)


def _evaluate(desk: Desk, rows: int) -> Cost:
    what = "--model", "builtin:tiny", "--data", desk.made(inputs.picture_rows, rows), "--out", desk.new_folder()
    return desk.command("care-eval", *what, "sampling.max_tokens=32", "prompt.max_pixels=12544")


def _compare(desk: Desk, rows: int) -> Cost:
    folders = desk.new_folder(), desk.new_folder()
    for folder in folders:
        _score("own", desk, rows, out=folder)
    return desk.command("care-eval", "--compare", *folders)


class Run(NamedTuple):
    cost: Cost
    folder: Path
    words: tuple[str, ...]  # after --config

    @property
    def log(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.folder / "metrics.jsonl").read_bytes().splitlines()]


def _train(desk: Desk, *words: str) -> Run:
    words += (f"run.dir={(folder := desk.new_folder())}",)
    return Run(desk.command("care-train", "--config", *words), folder, words)


def _first_step(last_word: str, desk: Desk, rows: int) -> Cost:
    return _train(desk, *_UNTRAINED, f"data.train={desk.made(inputs.text_rows, rows)}", last_word).cost


def _step_seconds(line: dict[str, Any]) -> float:
    return line["seconds"] + line["log_seconds"]


def _mean_step(desk: Desk, *words: str) -> tuple[Cost, float]:
    """And the tokens that a step decodes."""
    run = desk.once(_train, desk, *words, f"run.steps={1 if desk.tiny else 1 + _STEPS}")
    lines = run.log[-_STEPS:]
    if not desk.tiny and "phase" in lines[0] and {line["phase"] for line in lines} != {*_ASL_PHASES}:
        raise Failed("the timed steps were not one of each phase")
    seconds = fmean(map(_step_seconds, lines))
    return run.cost._replace(seconds=seconds), fmean(line["decoded_tokens"] for line in lines)


def _reply_length(desk: Desk, tokens: int) -> Cost:
    """A random model seldom stops. All its rollouts are trained, for their KL."""
    cost, decoded = _mean_step(desk, *_UNTRAINED, "method.name=grpo", f"sampling.max_tokens={tokens}")
    return cost._replace(size=decoded)


def _lab(desk: Desk, name: str) -> dict[str, Any]:
    """After its cold start, without which no group would mix and no tool be called."""
    lab = desk.made(inputs.labs, LABS, ("cold_start.steps=1",) * desk.tiny)[name]
    if lab["cold_start"]:
        desk.once(desk.command, "care-train", "--config", *lab["cold_start"], "data.val=null")
    cycle = [f"method.{phase}_steps=1" for phase in _ASL_PHASES if lab["keys"]["method"]["name"] == "asl"]
    return lab | {"run": (*lab["run"], *cycle, "data.val=null", "run.max_decoded_tokens=null")}


def _step(name: str, key: str, desk: Desk, times: int) -> Cost | None:
    lab, (section, field) = _lab(desk, name), key.split(".")
    if not (own := lab["keys"][section].get(field)):
        return None
    return _mean_step(desk, *lab["run"], *[f"{key}={own * times}"] * (times > 1))[0]


def _sft_step(desk: Desk, prompts: int) -> Cost:
    return _mean_step(desk, *_UNTRAINED, "method.name=sft", f"data.prompts_per_step={prompts}")[0]


def _logged_run(desk: Desk, key: str, size: int) -> Run:
    steps = f"run.steps={1 if desk.tiny else 10}"
    return _train(desk, *_lab(desk, "care")["run"], steps, "data.prompts_per_step=4", f"{key}={size}")


def _large_run(desk: Desk, layers: int) -> Run:
    small_step = "method.name=sft", "data.prompts_per_step=1", "run.steps=1"
    return _train(desk, *_UNTRAINED, *small_step, f"model.path={desk.made(inputs.random_model, layers)}")


def _whole_run(key: str, desk: Desk, size: int) -> Cost:
    return desk.once(_logged_run, desk, key, size).cost


def _resume(train: Callable[..., Run], options: tuple[str, ...], desk: Desk, size: int) -> Cost:
    """Up to the next step, and the save and the export after it. The step itself would hide them, and is left out."""
    run = desk.once(train, desk, *options, size)
    cost = desk.command("care-train", "--config", *run.words, f"run.steps={run.log[-1]['step'] + 1}")
    return cost._replace(seconds=cost.seconds - _step_seconds(run.log[-1]))


def _report(key: str, desk: Desk, size: int) -> Cost:
    return desk.command("care-report", desk.once(_logged_run, desk, key, size).folder)


def _save(desk: Desk, layers: int) -> Cost:
    run = desk.once(_large_run, desk, layers)
    return run.cost._replace(seconds=run.log[0]["save_seconds"])


def _export(desk: Desk, layers: int) -> Cost:
    checkpoint = max((desk.once(_large_run, desk, layers).folder / "checkpoints").glob("step-*"))
    return desk.command("care-export", checkpoint, "--out", desk.new_folder())
