"""Time the reference GRPO step on care-rl and on TRL, and write runs/bench/results.json. A ratio above 1 favours us."""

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

from benchmarks import workload

TRAINS_TOWER = {"grpo_trainable": True, "grpo_frozen": False}
WARM_UP = 1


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TRAINS_TOWER)
    parser.add_argument("--steps", type=int, default=2, help="timed steps on each side, after one to warm up")
    args = parser.parse_args()
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": ""}

    results = [compare(name, args.steps) for name in ([args.only] if args.only else TRAINS_TOWER)]
    out = Path("runs/bench/results.json")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(results, indent=2) + "\n")
    print(f"\n{'seconds a step':16}{'care-rl':>32}{'TRL':>32}{'ratio':>8}")
    for result in results:
        cells = [
            f"{result[key]:.1f} ({min(steps):.1f}-{max(steps):.1f}), {result[f'{key}_peak_gib']:.1f} GiB"
            for key in ("ours", "peer")
            for steps in [result[f"{key}_steps"]]
        ]
        print(f"{result['name']:16}{cells[0]:>32}{cells[1]:>32}{result['ratio']:7.1f}x")


if __name__ == "__main__":
    main()
