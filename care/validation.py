"""One greedy, scored reply to every validation problem. Nothing is skipped."""

from collections.abc import Sequence
from typing import Any

from .console import progress
from .data import DataError, Problem
from .errors import InputError
from .policy import Policy
from .sampler import Decoding


def predict(trained: Policy, problems: Sequence[Problem]) -> list[dict[str, Any]]:
    """Predictions in input order, on every rank."""
    world = trained.world
    policy = Policy(trained.chat, trained.sampler, Decoding(trained.decoding.max_tokens, temperature=0), world)
    # A rank takes neighbours, which often share a picture.
    share = problems[len(problems) * world.rank // world.size : len(problems) * (world.rank + 1) // world.size]
    finished = {}
    with world.failing_together(DataError, InputError), progress("validation", len(share), "question") as bar:
        for index, (answer,) in policy.answers(share):
            finished[index] = answer
            bar.update()
        answers = [finished[index] for index in range(len(share))]
        scores = trained.reward(share, [answer.text for answer in answers])
    return world.concat(
        [
            {"id": problem.id, "response": answer.text, "answer": problem.answer, "cut_off": answer.cut_off}
            | score._asdict()
            for problem, answer, score in zip(share, answers, scores, strict=True)
        ]
    )
