"""Time care-rl beside its peers, and update runs/bench/results.json. A ratio above 1 favours us."""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import results, verifier
from benchmarks.turns import Side, Step, take_turns
from benchmarks.workload import SMOLLM, Workload
from care.command import one_message, positive

RESULTS = Path("runs/bench/results.json")
VERIFIER_BATCHES = 10
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_SDPA_FORCE_GQA": "1",  # or, under a mask, the peers copy keys and values for each head
}


class Case(NamedTuple):
    work: Workload | None  # None for the verifier
    sides: list[Side]  # ours, and then the peer in each setting that may be its best on some machine
    target: float | None = None


def cases(micro_batch: int | None = None, compiled: bool = False) -> dict[str, Case]:
    def trl(label: str = "TRL", best: int = 4, **options: Any) -> Side:
        """`best` is the micro-batch that was fastest on the row's shapes."""
        return Side(label, "benchmarks.step_trl:train", {"micro_batch": micro_batch or best, **options})

    def generate(label: str, **options: Any) -> Side:
        return Side(label, "benchmarks.generate:decode", options)

    grpo = Side("our GRPO", "benchmarks.step_care:train", {"name": "grpo"})
    care = Side("our CARE", "benchmarks.step_care:train", {"name": "care", "repair": True})
    samplers = [Side("our sampler", "benchmarks.step_care:decode"), generate("generate")]
    samplers += [generate("generate, static cache", cache="static")]
    samplers += [generate("generate, compiled", cache="static", compiled=True)] * compiled
    grade = "benchmarks.verifier:grade"
    mixed = Workload(SMOLLM, prompt_tokens=256, shortest=16, longest=256)
    long = Workload(SMOLLM, prompt_tokens=48, shortest=512, longest=512)
    on_mixed = [trl("TRL, static cache", 2, cache="static"), trl("TRL, continuous batching", 2, cache="paged")]
    return {
        "grpo_trainable": Case(Workload(train_tower=True), [grpo, trl()], 6),
        "grpo_frozen": Case(Workload(), [grpo, trl()], 6),
        "grpo_text": Case(mixed, [grpo, *on_mixed], 2.5),
        "sampler": Case(Workload(SMOLLM, prompts=16, group_size=1), samplers, 2.5),
        "care_vs_grpo": Case(Workload(), [care, grpo], 1),
        "verifier": Case(None, [Side("our verifier", grade), Side("Math-Verify", grade, {"peer": True})], 10),
        "care_no_repair": Case(Workload(), [care._replace(options={"name": "care"}), grpo]),
        # These two show how much of a ratio is left without what the peer repeats.
        "grpo_tower_once": Case(Workload(train_tower=True), [grpo, trl("TRL, each picture once", tower_once=True)]),
        "grpo_long": Case(long, [grpo, trl("TRL, static cache", 1, cache="static")]),
    }


def compare(name: str, case: Case, steps: int, responses: int | None = None, tiny: bool = False) -> results.Entry:
    """A round to warm up, and then `steps` timed ones; or one, on tiny work."""
    work, sides, machine = case.work, case.sides, []
    entry: results.Entry = {"name": name, "target": None if tiny else case.target}
    with tempfile.TemporaryDirectory() as folder:
        if work:
            work, rounds = (work.tiny(), 2) if tiny else (work, 1 + steps)
            inputs: list[Any] = [work, work.write_rows(Path(folder), rounds)]
            machine = [Side("the machine", "benchmarks.machine:measure", {"tiny": tiny})]
        else:
            files = verifier.write_batches(Path(folder), VERIFIER_BATCHES, 2 if tiny else responses)
            inputs, rounds = [files], len(files)
            entry["source"] = "real, from CARE_TEST_DATA" if os.environ.get("CARE_TEST_DATA") else "generated"
        done: list[list[Step]] = []
        with closing(take_turns([*sides, *machine], inputs, rounds)) as turns:
            for turn in turns:
                own = {side.label: step for side, step in zip(sides, turn, strict=False)}
                if done:
                    check(name, work, {label: step.counts for label, step in own.items()})
                done.append(turn)
                times = "; ".join(f"{label}: {results.duration(step.seconds)}" for label, step in own.items())
                which = f"round {len(done) - 1} of {rounds - 1}" if done[1:] else "warm-up"
                print(f"{name}, {which}: {times}", file=sys.stderr)
    timed = list(zip(*done[1:], strict=True))
    return entry | results.summarise({side.label: timed[n] for n, side in enumerate(sides)}, *timed[len(sides) :])


def check(name: str, work: Workload | None, counts: dict[str, Any]) -> None:
    first, *others = counts.values()
    if any(other != first for other in others) or (work and not work.is_done_by(first)):
        sides = "".join(f"\n  {label}: {own}" for label, own in counts.items())
        sys.exit(f"error: {name}: the sides did not all do the work of {work}{sides}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases(), metavar="NAME", help=f"of {', '.join(cases())}")
    parser.add_argument("--steps", type=positive, help="timed steps (default: 2, or 1 on a row with no target)")
    parser.add_argument("--responses", type=positive, help="time the verifier on a sample of this size, not on all")
    parser.add_argument("--micro-batch", type=int, choices=[1, 2, 4, 8, 16], help="TRL's, in place of each row's own")
    parser.add_argument("--compile", action="store_true", help="also try `generate` compiled; needs a C++ compiler")
    parser.add_argument("--tiny", action="store_true", help="check the set-up on 2 rollouts of 4 tokens; save nothing")
    args = parser.parse_args(argv)
    os.environ |= _ENVIRONMENT

    table, entries = cases(args.micro_batch, args.compile), []
    with one_message():
        for name in dict.fromkeys(args.only or table):
            steps = args.steps or (2 if table[name].target else 1)
            entries.append(compare(name, table[name], steps, args.responses, args.tiny))
            if not args.tiny:
                results.save(entries[-1], RESULTS)
    print(f"\n{results.report(entries)}")
    print("Every side runs. On so little work, the times mean nothing." if args.tiny else f"wrote {RESULTS}")


if __name__ == "__main__":
    main()
