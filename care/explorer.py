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
from PIL import Image

from .data import PictureError, Problem, load_image
from .distributed import World
from .formats import shortened
from .metrics import first_attempts, is_probe
from .record import Call, Part
from .rollout import Batch, Rollout
from .verifiers.boxes import Box

GROUPS = 4  # of a step
ROLLOUTS = 17  # of a group: 16 and a repair
PICTURES = 4
SIDE = 512  # pixels
TOKENS = 5000  # of a rollout. Past this, and past as many characters of a question, the middle is left out
CALLS = 16  # of an episode: the first and the last eight
RESULT_CHARACTERS = 1500  # of a result, shared among its texts
RESULT_PARTS = 12  # pictures, and the texts between them
RESULT_PICTURES = 48  # different ones, in a group
RESULT_SIDE = 160
NOTE_CHARACTERS = 100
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
    pictures = list(_pictures(problem))
    results = _Results(pictures[0] if pictures else None)
    lines = {rollout: _rollout(rollout, weights.get(rollout, 0.0), cue, results) for rollout in shown[:ROLLOUTS]}
    return {
        "problem_id": problem.id,
        "kind": _kind(group),
        "question": shortened(problem.question, TOKENS),
        "choices": [shortened(choice, TOKENS) for choice in problem.choices or ()],
        "answer": shortened(problem.answer, TOKENS),
        **({"checklist": [[shortened(text, TOKENS) for text in check] for check in checks]} if checks else {}),
        "pictures": [_thumbnail(picture, SIDE) for picture in pictures],
        **({"result_pictures": results.thumbnails} if results.thumbnails else {}),
        **({"gold_box": box} if problem.gold_box and (box := results.placed(Box(*problem.gold_box))) else {}),
        "attempts": len(attempts),
        "right": sum(bool(rollout.correct) for rollout in attempts),
        "rollouts": [lines[rollout] for rollout in group if rollout in lines],
    }


class _Results:
    """What the tools showed a group. Its episodes often get the same pictures, so each is kept once."""

    def __init__(self, picture: Image.Image | None) -> None:
        """Boxes lie on this picture, the problem's first."""
        self.size = picture.size if picture else None
        self.thumbnails: list[str] = []
        self._places: dict[tuple[tuple[int, int], bytes], int] = {}

    def of(self, call: Call) -> list[dict[str, Any]]:
        parts: list[Part] = []
        for is_text, alike in groupby(call.shown, key=lambda part: isinstance(part.content, str)):
            own = list(alike)
            parts += [Part("\n".join(str(part.content) for part in own))] if is_text else own
        parts, more = parts[:RESULT_PARTS], parts[RESULT_PARTS:]
        characters = RESULT_CHARACTERS // max(sum(isinstance(part.content, str) for part in parts), 1)
        return [self._part(part, characters) for part in parts] + [{"text": "…"}] * bool(more)

    def placed(self, box: object) -> list[float] | None:
        """In shares of the picture's sides."""
        if not (isinstance(box, Box) and box.area and self.size):
            return None
        return [round(float(corner) / self.size[axis % 2], 4) for axis, corner in enumerate(box)]

    def _part(self, part: Part, characters: int) -> dict[str, Any]:
        content, source = part
        line = (
            {"text": shortened(content, characters)} if isinstance(content, str) else {"picture": self._place(content)}
        )
        return line | ({"box": box} if (box := self.placed(source)) else {})

    def _place(self, picture: Image.Image) -> int | None:
        key = picture.size, picture.tobytes()
        if key not in self._places and len(self.thumbnails) < RESULT_PICTURES:
            self._places[key] = len(self.thumbnails)
            self.thumbnails.append(_thumbnail(picture, RESULT_SIDE))
        return self._places.get(key)


def _rollout(rollout: Rollout, weights: Any, cue: str, results: _Results) -> dict[str, Any]:
    shares = np.zeros(len(rollout.ids))
    shares[rollout.chosen] = weights / (np.abs(weights).sum() or 1)
    line = {
        "role": str(rollout.notes.get("role", "")),
        "correct": bool(rollout.correct),
        "well_formed": bool(rollout.well_formed),
        "cut_off": not rollout.stopped,
        "reward": float(rollout.reward),
        **({"reward_parts": {str(k): float(v) for k, v in rollout.parts.items()}} if rollout.parts else {}),
        "advantage": float(rollout.advantage),
        "tokens": rollout.length,
    }
    if not (episode := rollout.episode):
        return line | {"spans": _spans(rollout, shares, 0, len(shares), TOKENS, cue)}

    edges = [0, *(np.flatnonzero(np.diff(rollout.chosen)) + 1).tolist(), len(shares)]  # turns and results alternate
    count = len(episode.calls)
    most = TOKENS // (min(count, CALLS) + 1)
    calls = [
        {
            "number": index + 1,
            "spans": _spans(rollout, shares, edges[2 * index], edges[2 * index + 1], most),
            "tool": call.tool,
            "error": call.error and shortened(call.error, RESULT_CHARACTERS),
            "result": results.of(call),
            "given_tokens": edges[2 * index + 2] - edges[2 * index + 1],
        }
        for index, call in enumerate(episode.calls)
        if not CALLS // 2 <= index < count - CALLS // 2
    ]
    notes = {
        name: shortened(str(value), NOTE_CHARACTERS)
        for name, value in rollout.notes.items()
        if isinstance(value, str | int) and name not in ("role", "ending")
    }
    last = _spans(rollout, shares, edges[-2], edges[-1], most)
    optional = {"notes": notes, "answer_box": results.placed(rollout.notes.get("box"))}
    line |= {"calls": calls, "spans": last, "ending": episode.ending}
    return line | {name: value for name, value in optional.items() if value}


def _spans(rollout: Rollout, shares: np.ndarray, first: int, end: int, most: int, cue: str = "") -> list[list[Any]]:
    """[text, source, tokens, each token's share of the rollout's credit] for each stretch of tokens that are alike."""
    sources = np.where(rollout.chosen[first:end], "sampled", "kept" if rollout.is_retry else "given")
    sources[most // 2 : max(end - first - most // 2, 0)] = "omitted"
    spans: list[list[Any]] = []
    token, start = first, int(rollout.offsets[first - 1, 1]) if first else 0
    for (source, share), alike in groupby(zip(sources.tolist(), shares[first:end], strict=True), key=_likeness):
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


def _pictures(problem: Problem) -> Iterator[Image.Image]:
    for source in problem.images[:PICTURES]:
        with suppress(PictureError):
            yield load_image(source)


def _thumbnail(image: Image.Image, side: int) -> str:
    scale = min(side / max(image.size), 1)
    size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    image.resize(size, reducing_gap=2).save(file := io.BytesIO(), "WEBP", quality=80, method=0)
    return base64.b64encode(file.getvalue()).decode()
