"""What is logged. docs/metrics.md explains every field."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .distributed import World
from .rollout import Batch, Rollout

PROBE = "probe"  # the role of a reply to a checklist, which is no attempt at the problem


def is_probe(rollout: Rollout) -> bool:
    return rollout.notes.get("role") == PROBE


def first_attempts(rollouts: Sequence[Rollout]) -> list[Rollout]:
    return [rollout for rollout in rollouts if not rollout.is_retry and not is_probe(rollout)]


def batch_metrics(batch: Batch) -> dict[str, list[float]]:
    """Means are over first attempts: a retry, such as a repair, would bias them."""
    attempts, probes = first_attempts(batch.rollouts), list(filter(is_probe, batch.rollouts))
    outcomes = defaultdict(set)
    for rollout in attempts:
        outcomes[rollout.problem.id].add(rollout.correct)
    common: dict[str, list[float]] = {
        "accuracy": [rollout.correct for rollout in attempts],
        "reward": [rollout.reward for rollout in attempts],
        "well_formed": [rollout.well_formed for rollout in attempts],
        "reply_tokens": [rollout.length for rollout in attempts],
        "cut_off": [not rollout.stopped for rollout in attempts],
        "mixed_groups": [len(seen) > 1 for seen in outcomes.values()],
        "wrong_groups": [not any(seen) for seen in outcomes.values()],
        "perception": [rollout.reward for rollout in probes],
        "probe_well_formed": [rollout.well_formed for rollout in probes],
    }
    for rollout in attempts:
        for name, value in rollout.parts.items():
            common.setdefault(f"reward_{name}", []).append(value)
        if rollout.episode:
            for name, value in (rollout.episode.counts | {"given_tokens": len(rollout.ids) - rollout.length}).items():
                common.setdefault(name, []).append(value)
    return common | batch.metrics


def means(metrics: dict[str, list[float]], world: World) -> dict[str, float]:
    """Over the values of all ranks. A metric with none is left out."""
    merged: dict[str, list[float]] = defaultdict(list)
    for name, values in world.concat(list(metrics.items())):
        merged[name].extend(values)  # `+=` would let a method's NumPy array broadcast
    return {name: math.fsum(values) / len(values) for name, values in merged.items() if values}


def totals(batch: Batch, world: World) -> dict[str, float]:
    """Sums over all ranks, and ratios of sums. A sample's signal is |advantage| × its tokens' weights."""
    signals = [
        (abs(sample.rollout.advantage) * float(abs(sample.weights).sum()), sample.rollout)
        for sample in batch.samples
        if len(sample.rollout.logprobs) and not is_probe(sample.rollout)  # these neither solve a problem nor fail to
    ]
    own: dict[str, Sequence[float]] = {
        "all": [signal for signal, _ in signals],
        "failures": [signal for signal, rollout in signals if not rollout.correct],
        "repairs": [signal for signal, rollout in signals if rollout.correct and rollout.is_retry],
        "lengths": [rollout.length for rollout in batch.rollouts if rollout.is_retry],
        "probes": [rollout.length for rollout in batch.rollouts if is_probe(rollout)],
    }
    ranks = world.gather(own)
    sums = {name: math.fsum(value for each in ranks for value in each[name]) for name in own}
    line = {"signal_failures": sums["failures"] / sums["all"]} if sums["all"] else {}
    if repairs := sum(len(each["lengths"]) for each in ranks):
        line |= {"repairs": repairs, "repair_tokens": int(sums["lengths"])}
        line["signal_repairs"] = sums["repairs"] / (sums["all"] or 1)
    return line | ({"probe_tokens": int(sums["probes"])} if sums["probes"] else {})


def rollout_lines(step: int, rollouts: Sequence[Rollout], world: World) -> list[dict[str, Any]]:
    """Those of all ranks, in the order in which their problems were drawn."""
    own = [
        (
            rollout.problem.order,
            {
                "step": step,
                "problem_id": rollout.problem.id,
                "response": rollout.text,
                "reward": rollout.reward,
                "correct": rollout.correct,
                "well_formed": rollout.well_formed,
                "advantage": rollout.advantage,
                "tokens": rollout.length,
            }
            | ({"reward_parts": rollout.parts} if rollout.parts else {})
            | rollout.notes,
        )
        for rollout in rollouts
    ]
    return [line for _, line in sorted(world.concat(own), key=lambda entry: entry[0])]
