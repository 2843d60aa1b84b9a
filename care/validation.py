"""One greedy, scored reply or episode for every validation problem. Nothing is skipped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from .agent import Agent
from .console import progress
from .data import DataError, Problem
from .errors import InputError
from .policy import Answer, Policy
from .record import Episode
from .sampler import Decoding
from .statistics import score


def validate(policy: Policy, problems: Sequence[Problem]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The fields for the step's line of metrics, and the predictions. `val_accuracy` is over the rows of all sets."""
    predictions = _predict(policy, problems)
    line = {f"val_{name}": value for name, value in score([each["correct"] for each in predictions]).items()}
    values, sets = defaultdict(list), defaultdict(list)
    for each in predictions:
        sets[each["set"]].append(each["correct"])
        parts = {f"reward_{name}": value for name, value in each["parts"].items()}
        own = {name: each[name] for name in ("reward", "cut_off", "calls", "failed_calls") if name in each}
        for name, value in (own | parts).items():
            values[f"val_{name}"].append(value)
    line |= {name: fmean(own) for name, own in values.items()}
    if len(sets) > 1:
        line["val_sets"] = {name: score(correct) for name, correct in sets.items()}
    return line, predictions


def _predict(trained: Policy, problems: Sequence[Problem]) -> list[dict[str, Any]]:
    """Predictions in input order, on every rank."""
    world = trained.world
    policy = Policy(trained.chat, trained.sampler, Decoding(trained.decoding.max_tokens, temperature=0), world)
    # A rank takes neighbours, which often share a picture.
    share = problems[len(problems) * world.rank // world.size : len(problems) * (world.rank + 1) // world.size]
    with world.failing_together(DataError, InputError), progress("validation", len(share), "question") as bar:
        finished = {}
        for index, reply in _replies(policy, share, trained.agent):
            finished[index] = reply
            bar.update()
        replies = [finished[index] for index in range(len(share))]
        if trained.agent:
            scores = trained.score([episode for _, episode in replies if episode], trained.agent)
        else:
            scores = trained.reward(share, [answer.text for answer, _ in replies])
    return world.concat(
        [
            {"id": problem.id, "set": problem.dataset, "response": answer.text, "answer": problem.answer}
            | earned._asdict()
            | {"parts": dict(earned.parts), "cut_off": answer.cut_off}
            | ({"ending": episode.ending} | episode.counts if episode else {})
            for problem, (answer, episode), earned in zip(share, replies, scores, strict=True)
        ]
    )


def _replies(
    policy: Policy, problems: Sequence[Problem], agent: Agent | None
) -> Iterator[tuple[int, tuple[Answer, Episode | None]]]:
    """As they finish. An episode's rollout is not kept, since it holds pixels."""
    if agent:
        for index, (rollout,) in policy.episodes(problems, agent):
            yield index, (Answer(rollout.text, not rollout.stopped), rollout.episode)
    else:
        for index, (answer,) in policy.answers(problems):
            yield index, (answer, None)
