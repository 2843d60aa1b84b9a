"""What `eval.py` does: one greedy reply to each problem, scored by the strict verifier, written to an eval folder."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import console, metrics
from .config import EvalConfig
from .config_file import build
from .data import fingerprint
from .data.generated import TASKS
from .data.jsonl import read_responses
from .data.sources import GENERATED
from .distributed import joined
from .errors import InputError
from .files import json_lines, write_text
from .model.source import locate
from .problems import checked_problems

Row = dict[str, Any]


def find_benchmarks(names: str | None, data: str | None) -> dict[str, str]:
    """Each benchmark's name, and where its problems come from."""
    if data:
        if names and "," in names:
            raise InputError("--data is one set of problems, so --benchmark must be one name")
        return {names or Path(data).stem: data}
    sources = {}
    for name in map(str.strip, (names or "").split(",")):
        if name not in TASKS and not name.endswith(".jsonl"):
            raise InputError(
                f"--benchmark: {name!r} is not one of {', '.join(TASKS)}; for your own rows add --data FILE.jsonl"
            )
        sources[name] = GENERATED + name if name in TASKS else name
    return sources


def score_model(path: str, sources: dict[str, str], limit: int | None, out: Path, overrides: Sequence[str]) -> None:
    config = build(EvalConfig, {}, overrides)
    problems = {name: checked_problems(source, "test")[:limit] for name, source in sources.items()}
    with joined() as world:
        source = locate(path)
        prompt = config.prompt.resolved(source.folder, world.device.type == "cuda")
        max_tokens = config.sampling.max_tokens
        setup = {
            "model": path,
            "weights_hash": source.fingerprint(),
            "max_tokens": max_tokens,
            "prompt": prompt.model_dump(),
        }
        setups = {name: {"data": sources[name], "data_hash": fingerprint(problems[name])} | setup for name in sources}
        _claim(out, setups)

        from .model.chat import Chat  # these bring in transformers, which a bad row should not wait for
        from .model.weights import load_model
        from .sampler import Sampler
        from .validation import predict

        chat = Chat(source, prompt)
        model = load_model(chat, world.device)
        model.prepare_for_inference()
        sampler = Sampler(model, chat.text.stop_ids, config.memory.sampler_rows, config.memory.micro_batch_tokens)
        predictions = {name: predict(chat, sampler, rows, max_tokens, world, name) for name, rows in problems.items()}
        if world.is_main:
            _write(out, setups, predictions)


def score_responses(file: Path, name: str | None, limit: int | None, out: Path) -> None:
    name = name or file.stem
    rows = read_responses(file)[:limit]
    graded = [
        max((metrics.grade(problem, response) for problem in golds), key=lambda line: line["correct"])
        for golds, response in rows
    ]
    data_hash = fingerprint([replace(problem, response=response) for golds, response in rows for problem in golds])
    setups = {name: {"responses": str(file), "data_hash": data_hash}}
    _claim(out, setups)
    _write(out, setups, {name: graded})


def _claim(out: Path, setups: dict[str, Row]) -> None:
    """The same evaluation may be run again into its folder; another would destroy its results."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: cannot write to {out}: {error.strerror}") from None
    if (out / "summary.json").exists() or (out / "predictions.jsonl").exists():
        try:
            earlier = {name: entry["setup"] for name, entry in json.loads((out / "summary.json").read_bytes()).items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            earlier = None
        if earlier != setups:
            raise InputError(f"--out: {out} holds the results of another evaluation; choose another folder")


def _write(out: Path, setups: dict[str, Row], predictions: dict[str, list[Row]]) -> None:
    summary = {}
    for name, rows in predictions.items():
        entry = summary[name] = metrics.score([row["correct"] for row in rows])
        if cut_off := [row["cut_off"] for row in rows if "cut_off" in row]:
            entry["cut_off"] = sum(cut_off) / len(cut_off)
        entry |= {"scorer": "strict", "setup": setups[name]}
        console.say(
            f"{name}: {console.describe(entry)}" + (f"; {sum(cut_off)} replies were cut off" if any(cut_off) else "")
        )
    write_text(out / "summary.json", json.dumps(summary, indent=2) + "\n")
    lines = (row | {"benchmark": name} for name, rows in predictions.items() for row in rows)
    write_text(out / "predictions.jsonl", json_lines(lines))
