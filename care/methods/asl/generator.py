"""The first phase: the generator earns the entropy of the scores that the solver gets on its question."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from ...envs.roles import GENERATOR, answer_of, question_of
from ...rollout import Rollout
from ...verifiers.names import phrase, spaced, words
from .pool import Known, Written
from .step import Outcome, Step, means

FAULTS = ("held_out", "malformed", "giveaway", "ungrounded", "duplicate", "rejected")  # in the order of checking


def entropy(p: float) -> float:
    """Of scores that are 1 with this share, in nats."""
    return -p * math.log(p) - (1 - p) * math.log(1 - p) if 0 < p < 1 else 0.0


class Draft(NamedTuple):
    """What the generator wrote, and the first fault of those that its episode alone shows."""

    entry: Written
    fault: str | None


def generate(step: Step) -> Outcome:
    keys, cast, stream, topics = step.keys, step.cast, step.stream, step.material.topics
    examples = step.pool.examples(step.cycle - 1)
    shown = [step.rng.choice(examples) if examples else None for _ in range(stream.per_step)]
    asked = [replace(keys.asking(topics[p.id], shown[p.order]), order=p.order) for p in stream.draw()]
    groups = cast.groups(GENERATOR, asked, keys.group_size)
    own = {(r.problem.order, index): r for group in groups for index, r in enumerate(group)}
    drafts = dict(sorted(cast.policy.world.concat([(at, _draft(step, r, *at)) for at, r in own.items()])))
    faults = _faults(step, list(drafts.values()))

    sound = [entry for entry, _ in drafts.values() if entry.id not in faults]
    problems = [step.material.problem(entry) for entry in sound]
    tries = cast.tries(problems, keys.tries)
    trials = dict(zip(sound, zip(tries, cast.pay(problems, tries), strict=True), strict=True))
    for at, rollout in own.items():
        entry, _ = drafts[at]
        rollout.notes["question_id"] = entry.id
        rollout.well_formed, rollout.correct = bool(entry.question and entry.answer), entry in trials
        if rollout.correct:
            answers, paid = trials[entry]
            rollout.reward = entropy(fmean(paid))
            rollout.notes |= {"tries": answers, "paid": paid}
        else:
            rollout.notes["fault"] = faults[entry.id]

    kept = [entry.tried(*trial) for entry, trial in trials.items()]
    fields = means(
        question_difficulty=[1 - entry.score for entry in kept],
        question_variety=_variety(entry.question for entry, _ in drafts.values() if entry.answer),
        **{f"questions_{fault}": [faults.get(e.id) == fault for e, _ in drafts.values()] for fault in FAULTS},
    )
    return Outcome(groups, kept, fields)


def _draft(step: Step, rollout: Rollout, order: int, index: int) -> Draft:
    assert rollout.episode
    question, answer = question_of(rollout) or "", answer_of(rollout) or ""
    name = f"written-{step.cast.policy.step}-{order}-{index}"
    entry = Written(name, question, answer, rollout.problem.id, step.cycle)
    found = " ".join(text for text, source in rollout.episode.shown if isinstance(text, str) and source)
    faults = {
        "held_out": step.leaks(rollout),
        "malformed": not (words(question) and words(answer)),
        "giveaway": phrase(answer) in spaced(question),
        "ungrounded": step.keys.grounded and phrase(answer) not in spaced(found),
    }
    return Draft(entry, next((fault for fault, has_it in faults.items() if has_it), None))


def _faults(step: Step, drafts: list[Draft]) -> dict[str, str]:
    """By id. Of drafts that are alike, the first is no duplicate."""
    keys, material, known = step.keys, step.material, Known(step.keys.likeness)
    for entry in step.pool.entries:
        known.add(material.world_of(entry), entry.question, [entry.answer])
    faults = {}
    for entry, fault in drafts:
        if fault or known.has(material.world_of(entry), entry.question, entry.answer):
            faults[entry.id] = fault or "duplicate"
        else:
            known.add(material.world_of(entry), entry.question, [entry.answer])
    checked = [entry for entry, _ in drafts if entry.id not in faults and keys.checks]
    verdicts = step.cast.verdicts([(material.problem(entry), entry.answer) for entry in checked], keys.checks)
    pairs = zip(checked, verdicts, strict=True)
    return faults | {entry.id: "rejected" for entry, said in pairs if said.count(False) > keys.most_rejections}


def _variety(questions: Iterable[str]) -> list[float]:
    """The share of distinct ones among the pairs of neighbouring words, if there are any."""
    pairs = [pair for question in questions for pair in pairwise(words(question))]
    return [len(set(pairs)) / len(pairs)] if pairs else []
