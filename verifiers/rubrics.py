"""Citation-aware rubric rewards (CaRR) and the mixed reward of C-GRPO (arXiv 2601.06021).

A rubric is a one-hop statement about hidden entities, written `<E0>`, `<E1>`, ...; E0 is the answer. It counts if

1. the final reply names all its entities,
2. the pages that the reply cites, as the episode saw them, support it, and
3. other such rubrics connect it to E0.

A judge decides the first two: see `rubric_judges` and `rubric_rules`. It is asked twice for a whole batch, and the
second time it is not shown the reply, which can therefore neither vouch for itself nor plead.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from .citations import cited_pages, read_report

ALPHA = 0.3
_ENTITY = re.compile(r"<E([0-9]{1,3})>")

type Names = Mapping[int, str]  # by the entity's number; one that is not named is absent


@dataclass(frozen=True)
class Research:
    """One episode. What it saw is the environment's record, never the policy's account of it."""

    question: str
    rubrics: Sequence[str]
    reply: str  # the last turn; empty if the episode was malformed or unfinished
    pages: Mapping[str, str]  # by URL, all the text that it was shown from there
    entities: Sequence[Sequence[str]] = ()  # where known: the names of E0, of E1, ...
    facts: Sequence[Sequence[str]] = ()  # where known: for each rubric, passages of which any one proves it


@dataclass(frozen=True)
class Claims:
    """The rubrics whose entities were all named, with the names put in, and what was cited for them."""

    statements: Sequence[str]
    evidence: Mapping[str, str]
    facts: Sequence[Sequence[str]]  # for each statement; empty where unknown


class RubricJudge(Protocol):
    """Each method returns one item for each that it is given, or None for a verdict that could not be read."""

    def name(self, episodes: Sequence[Research]) -> Sequence[Names | None]:
        """What each reply says that the entities are. Its reasoning, URLs and references have been taken out."""

    def support(self, claims: Sequence[Claims]) -> Sequence[Sequence[bool] | None]:
        """Whether the evidence fully supports each statement."""


@dataclass(frozen=True)
class RubricVerdict:
    """Rubrics are given by their indices. Each set lies within the one before."""

    total: int
    cited: tuple[str, ...] = ()  # the URLs that were evidence
    names: Names = field(default_factory=dict)
    named: frozenset[int] = frozenset()
    supported: frozenset[int] = frozenset()
    connected: frozenset[int] = frozenset()
    unreadable: bool = False  # a verdict of the judge's was, so the episode has earned nothing here

    @property
    def share(self) -> float:
        """R_r."""
        return len(self.connected) / max(self.total, 1)


def verify_rubrics(episodes: Sequence[Research], judge: RubricJudge) -> list[RubricVerdict]:
    """The judge is not asked about an episode that has no rubrics, no exact answer, or no citation of a page it saw."""
    verdicts = [RubricVerdict(len(episode.rubrics)) for episode in episodes]
    stated, evidence = {}, {}
    for index, episode in enumerate(episodes):
        if episode.rubrics and (report := read_report(episode.reply)) and (pages := cited_pages(report, episode.pages)):
            stated[index], evidence[index] = replace(episode, reply=report.text), pages

    claims = {}
    for index, names in zip(stated, judge.name([*stated.values()]) if stated else (), strict=True):
        episode, known = episodes[index], names or {}
        named = [at for at, rubric in enumerate(episode.rubrics) if entities_in(rubric) <= known.keys()]
        verdicts[index] = RubricVerdict(
            len(episode.rubrics), tuple(evidence[index]), known, frozenset(named), unreadable=names is None
        )
        if known and named:
            statements = [filled(episode.rubrics[at], known) for at in named]
            facts = [episode.facts[at] if episode.facts else () for at in named]
            claims[index] = Claims(statements, evidence[index], facts)

    for index, holds in zip(claims, judge.support([*claims.values()]) if claims else (), strict=True):
        verdict = verdicts[index]
        if holds is None:
            verdicts[index] = replace(verdict, unreadable=True)
        else:
            supported = frozenset(at for at, held in zip(sorted(verdict.named), holds, strict=True) if held)
            reached = connected(episodes[index].rubrics, supported)
            verdicts[index] = replace(verdict, supported=supported, connected=reached)
    return verdicts


def connected(rubrics: Sequence[str], among: Iterable[int] | None = None) -> frozenset[int]:
    """The rubrics that a breadth-first search from E0 reaches, if it may pass only through those `among`."""
    left = {at: entities_in(rubrics[at]) for at in (range(len(rubrics)) if among is None else among)}
    reached, frontier = set[int](), {0}
    while step := [at for at, entities in left.items() if entities & frontier]:
        reached.update(step)
        frontier = {entity for at in step for entity in left.pop(at)}
    return frozenset(reached)


def mixed_rewards(outcomes: Sequence[float], shares: Sequence[float], alpha: float = ALPHA) -> list[float]:
    """For one group: (1 − α)·R_o + α·R_o·R̂_r, where R̂_r is a share over the group's largest."""
    best = max(shares, default=0) or 1
    return [outcome * (1 - alpha + alpha * share / best) for outcome, share in zip(outcomes, shares, strict=True)]


def entities_in(rubric: str) -> set[int]:
    return set(map(int, _ENTITY.findall(rubric)))


def filled(rubric: str, names: Names) -> str:
    return _ENTITY.sub(lambda entity: names[int(entity[1])], rubric)
