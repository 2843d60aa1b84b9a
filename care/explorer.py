"""A few groups of a few steps, logged with all that the report's failure explorer shows.

Which ones depends on the step and on the groups alone: not on the ranks, the clock or the length of the run.
"""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from .data import PictureError, Problem, load_image
from .distributed import World
from .metrics import first_attempts, is_probe
from .rollout import Batch, Rollout

GROUPS = 4  # of a step
ROLLOUTS = 17  # of a group: 16 and a repair
PICTURES = 4
SIDE = 512  # pixels
TOKENS = 5000  # of a rollout. Past this, and past as many characters of a question, the middle is left out
KINDS = ("repaired", "repair_failed", "mixed", "probe_only", "all_wrong", "all_right")  # the more telling first


def is_sampled(step: int) -> bool:
    """Steps 1 to 16, and then eight in each doubling: 63 of the first thousand, and 143 of the first million."""
    return step % (1 << max(step.bit_length() - 4, 0)) == 0


def group_lines(step: int, batch: Batch, cue: str, world: World) -> list[dict[str, Any]]:
    """One group of each kind before a second of any, in the order of drawing. All ranks must call it."""
    if not is_sampled(step):
        return []
    groups: dict[tuple[int, str], list[Rollout]] = defaultdict(list)
    for rollout in batch.rollouts:
        groups[rollout.problem.order, rollout.problem.id].append(rollout)
    turns, seen = {}, Counter[str]()
    for key, kind in sorted(world.concat([(key, _kind(group)) for key, group in groups.items()])):
        seen[kind] += 1
        turns[key] = seen[kind], KINDS.index(kind)

    weights: dict[Rollout, Any] = defaultdict(float)
    own = []
    with suppress(Exception):  # a user's method may build rollouts that train well and cannot be shown
        for sample in batch.samples:
            weights[sample.rollout] += sample.weights
        for key in groups.keys() & sorted(turns, key=turns.__getitem__)[:GROUPS]:
            own.append((key, {"step": step} | _group(groups[key], weights, cue)))
    return [line for _, line in sorted(world.concat(own), key=lambda entry: entry[0])]


def _kind(group: list[Rollout]) -> str:
    if retries := [rollout.correct for rollout in group if rollout.is_retry]:
        return "repaired" if any(retries) else "repair_failed"
    if all(map(is_probe, group)):
        return "probe_only"
    right = [rollout.correct for rollout in first_attempts(group)]
    return "all_right" if all(right) else "mixed" if any(right) else "all_wrong"


def _group(group: list[Rollout], weights: dict[Rollout, Any], cue: str) -> dict[str, Any]:
    attempts = first_attempts(group)
    problem = (attempts or group)[0].problem  # a probe's own is its checklist
    checks = problem.checklist if attempts and any(map(is_probe, group)) else ()
    shown = sorted(group, key=lambda rollout: (rollout.notes.get("role") == "unused", -abs(rollout.advantage)))
    return {
        "problem_id": problem.id,
        "kind": _kind(group),
        "question": _shortened(problem.question),
        "choices": [_shortened(choice) for choice in problem.choices or ()],
        "answer": _shortened(problem.answer),
        **({"checklist": [[_shortened(text) for text in check] for check in checks]} if checks else {}),
        "pictures": list(_thumbnails(problem)),
        "attempts": len(attempts),
        "right": sum(bool(rollout.correct) for rollout in attempts),
        "rollouts": [
            {
                "role": str(rollout.notes.get("role", "")),
                "correct": bool(rollout.correct),
                "well_formed": bool(rollout.well_formed),
                "cut_off": not rollout.stopped,
                "reward": float(rollout.reward),
                "advantage": float(rollout.advantage),
                "tokens": rollout.length,
                "spans": _spans(rollout, weights.get(rollout, 0.0), cue),
            }
            for rollout in group
            if rollout in shown[:ROLLOUTS]
        ],
    }


def _spans(rollout: Rollout, weights: Any, cue: str) -> list[list[Any]]:
    """[text, source, tokens, each token's share of the rollout's credit] for each stretch of tokens that are alike."""
    count, shares = len(rollout.ids), np.zeros(len(rollout.ids))
    shares[rollout.chosen] = weights / (np.abs(weights).sum() or 1)
    sources = np.where(rollout.chosen, "sampled", "kept" if rollout.is_retry else "given")
    sources[TOKENS // 2 : max(count - TOKENS // 2, 0)] = "omitted"
    spans: list[list[Any]] = []
    token = start = 0
    for (source, share), alike in groupby(zip(sources.tolist(), shares.tolist(), strict=True), key=_likeness):
        tokens = len(list(alike))
        token += tokens
        text = rollout.text[start : (start := max(start, int(rollout.offsets[token - 1, 1])))]
        if source == "kept" and cue and text.endswith(cue):
            kept = int((rollout.offsets[token - tokens : token, 0] < start - len(cue)).sum())
            spans += [[text.removesuffix(cue), "kept", kept, 0.0], [cue, "cue", tokens - kept, 0.0]]
        else:
            spans.append(["" if source == "omitted" else text, source, tokens, share])
    return spans


def _likeness(token: Sequence[Any]) -> tuple[str, float]:
    source, share = token
    return source, 0.0 if source == "omitted" else float(f"{share:.3g}")


def _shortened(text: str) -> str:
    return text if len(text) <= TOKENS else f"{text[: TOKENS // 2]} … {text[-TOKENS // 2 :]}"


def _thumbnails(problem: Problem) -> Iterator[str]:
    for source in problem.images[:PICTURES]:
        with suppress(PictureError):
            image = load_image(source)
            scale = min(SIDE / max(image.size), 1)
            size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
            image.resize(size, reducing_gap=2).save(file := io.BytesIO(), "WEBP", quality=80, method=0)
            yield base64.b64encode(file.getvalue()).decode()
