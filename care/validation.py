"""One greedy reply to every problem, for validation and for `eval.py`. Nothing is skipped."""

from collections.abc import Sequence
from typing import Any

from .console import progress
from .data import DataError, Problem
from .distributed import World
from .errors import InputError
from .metrics import grade
from .model.chat import Chat
from .policy import Policy
from .sampler import Decoding, Sampler


def predict(
    chat: Chat, sampler: Sampler, problems: Sequence[Problem], max_tokens: int, world: World, label: str
) -> list[dict[str, Any]]:
    """Predictions in input order, on every rank."""
    policy = Policy(chat, sampler, Decoding(max_tokens, temperature=0), world)
    # A rank takes neighbours, which often share a picture, and holds the pixels of only a few batches at a time.
    share = problems[len(problems) * world.rank // world.size : len(problems) * (world.rank + 1) // world.size]
    chunk, predictions = 4 * sampler.max_rows, []
    with world.failing_together(DataError, InputError), progress(label, len(share), "question") as bar:
        policy.on_finish = bar.update
        for start in range(0, len(share), chunk):
            for (rollout,) in policy.sample(share[start : start + chunk], 1):
                predictions.append(grade(rollout.problem, rollout.text) | {"cut_off": not rollout.stopped})
    return world.concat(predictions)
