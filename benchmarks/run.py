"""Time care-rl against its peers, and update runs/bench/results.json. A ratio above 1 favours us."""

import argparse
import importlib
import json
import multiprocessing
import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import verifier, workload

TRAINS_TOWER = {"grpo_trainable": True, "grpo_frozen": False}
WARM_UP = 1
RESULTS = Path("runs/bench/results.json")


def run_side(side: str, steps: int, train_tower: bool) -> tuple[workload.Measurement, float]:
    """The measurement, and peak memory in GiB. It runs in a process of its own."""
    with tempfile.TemporaryDirectory() as name:
        measure = importlib.import_module(f"benchmarks.step_{side}").measure
        measurement = measure(workload.write_pictures(Path(name), steps), steps, train_tower, Path(name))
    return measurement, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        30 if sys.platform == "darwin" else 20
    )


def compare(name: str, timed_steps: int) -> dict[str, Any]:
    steps = WARM_UP + timed_steps
    expected = ([workload.PROMPT_TOKENS], [workload.NEW_TOKENS], steps * workload.PROMPTS * workload.GROUP_SIZE)
    result: dict[str, Any] = {"name": name}
    trained_weights = set()
    for key, side in (("ours", "care"), ("peer", "trl")):
        print(f"{name}: {steps} steps on {side}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured, peak = process.submit(run_side, side, steps, TRAINS_TOWER[name]).result()
        trained_weights.add(measured.trained_weights)
        if (measured.prompt_tokens, measured.new_tokens, measured.rollouts) != expected or len(trained_weights) > 1:
            sys.exit(f"{side} did not do the reference work: {measured}")
        timed = measured.seconds[WARM_UP:]
        result |= {key: median(timed), f"{key}_steps": timed, f"{key}_peak_gib": peak}
    return result | {"ratio": result["peer"] / result["ours"]}


def report(result: dict[str, Any]) -> str:
    cells = [
        f"{result[key]:.1f} ({min(steps):.1f}-{max(steps):.1f}), {result[f'{key}_peak_gib']:.1f} GiB"
        for key in ("ours", "peer")
        for steps in [result[f"{key}_steps"]]
    ]
    return (
        f"{'seconds a step':16}{'care-rl':>32}{'TRL':>32}{'ratio':>8}\n"
        f"{result['name']:16}{cells[0]:>32}{cells[1]:>32}{result['ratio']:7.1f}x"
    )


def save(result: dict[str, Any]) -> None:
    """Replace the entry of the same name, and keep the others."""
    earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
    entries = {entry["name"]: entry for entry in [*earlier, result]}
    RESULTS.parent.mkdir(parents=True, exist_ok=True)
    RESULTS.write_text(json.dumps(list(entries.values()), indent=2) + "\n")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    names = [*TRAINS_TOWER, "verifier"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=names)
    parser.add_argument("--steps", type=positive, default=2, help="timed steps on each side, after one to warm up")
    parser.add_argument("--responses", type=positive, help="time the verifier on a sample of this size, not on all")
    args = parser.parse_args()
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": ""}

    reports = []
    for name in [args.only] if args.only else names:
        result = compare(name, args.steps) if name in TRAINS_TOWER else verifier.compare(args.responses)
        save(result)
        reports.append(report(result) if name in TRAINS_TOWER else verifier.report(result))
    print("", *reports, sep="\n\n")


if __name__ == "__main__":
    main()
