"""InSight-o3's two agents together: the reasoner works on a question, and sends the searcher for regions.

In each round, all open questions go to the reasoner together, and then all its requests to the searcher.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from ..agent import Groups, Sampling
from ..data import PictureError, Problem, cards
from ..errors import InputError
from ..judge import Judge
from ..judge_endpoint import PROMPT
from ..policy import Policy
from ..record import Call, Episode, Part
from ..reward import Reward, Score
from ..rollout import Prompt, Rollout
from ..tools import AgentConfig
from ..verifiers import NOT_THERE, Box
from .reasoner import Desk, Finding, Move, Reasoner, by_judge, by_script, plain, read_move
from .zoom import Zoomer, ZoomKeys

_TOGETHER = 512  # questions, outside training, so that a long evaluation saves as it goes
_REQUEST = "care:requested_for"  # in a searcher's row, the id of the question that it serves


class TeamKeys(ZoomKeys):
    reasoner: Literal["judge", "cards"] = "judge"  # `cards` is a script, for the generated world of that name
    max_regions: int = Field(default=6, ge=1)  # that the reasoner may ask for


class Search(NamedTuple):
    request: Problem
    box: Box | None
    finding: Finding


@dataclass
class Inquiry:
    """One question, from the reasoner's first move to its last. Move n + 1 rates search n."""

    problem: Problem
    moves: list[Move] = field(default_factory=list)
    searches: list[Search] = field(default_factory=list)

    @property
    def is_answered(self) -> bool:
        """Otherwise the reasoner's last reply could not be read."""
        return len(self.moves) > len(self.searches)

    @property
    def episode(self) -> Episode:
        """The reasoner's, with a call for each search."""
        calls = [
            Call(move.said, "searcher", {"region": move.region}, (Part(_reported(search), search.box),))
            for move, search in zip(self.moves, self.searches, strict=False)
        ]
        return Episode(self.problem, (), calls, self.moves[-1].said if self.is_answered else "", "reply")

    @property
    def rollout(self) -> Rollout:
        """Text alone: the policy chose none of it."""
        episode, nothing = self.episode, np.arange(0)
        text = "".join(f"{call.said}\n{call.text}\n" for call in episode.calls) + episode.reply
        return Rollout(self.problem, Prompt.of_text([]), [], nothing > 0, nothing, text, nothing, episode=episode)


class Team(Zoomer):
    """The searcher, with a reasoner for the rows that have no gold box."""

    def __init__(self, limits: AgentConfig, keys: TeamKeys, has_judge: bool) -> None:
        super().__init__(limits, keys)
        self.max_regions, self.is_judged, self.has_judge = keys.max_regions, keys.reasoner == "judge", has_judge
        self.reasoner: Reasoner | None = None if self.is_judged else by_script
        self.interruptible: Callable[[], AbstractContextManager[None]] = nullcontext

    def attach(self, policy: Policy, judge: Judge | None = None) -> None:
        self.adapt(policy.chat)
        self.interruptible = policy.interruptible
        if judge and self.is_judged:
            self.reasoner = by_judge(judge)

    def check(self, problems: Sequence[Problem]) -> None:
        """A trace needs no gold box."""
        super().check(problems)
        for problem in problems:
            if not is_question(problem) or problem.response or problem.reasoning:
                continue
            if self.is_judged and not self.has_judge:
                raise _no_reasoner(problem)
            if not self.is_judged and not cards.cards_named(problem.question):
                raise InputError(
                    f"{problem.origin}: method.reasoner=cards is a script for generated:cards, and cannot answer this "
                    "question; set method.reasoner=judge and judge.model"
                )

    def inquire(
        self, questions: Sequence[Problem], search: Callable[[list[Problem]], Iterable[Rollout]]
    ) -> list[Inquiry]:
        """`search` gives an episode for each request that it does not skip."""
        inquiries = going = [Inquiry(question) for question in questions]
        while going:
            moves = self._moves(going)
            for inquiry, move in zip(going, moves, strict=True):
                inquiry.moves += [move] if move else []
            going = [inquiry for inquiry, move in zip(going, moves, strict=True) if move and move.region]
            requests = [_request(inquiry) for inquiry in going]
            boxes = {each.problem.id: self.verdict(each.episode).box for each in search(requests) if each.episode}
            for inquiry, request in zip(going, requests, strict=True):
                box = boxes.get(request.id)
                crop = partial(self.originals.crop_file, request, box) if box and box.area else None
                inquiry.searches.append(Search(request, box, Finding(request.question, crop, box == NOT_THERE)))
        return inquiries

    def attempts(self, problems: Sequence[Problem], count: int, sample: Sampling) -> Groups:
        regions = [index for index, problem in enumerate(problems) if not is_question(problem)]
        for place, group in sample([problems[index] for index in regions], count):
            yield regions[place], group

        def search(requests: list[Problem]) -> Iterator[Rollout]:
            return (rollout for _, (rollout,) in sample(requests, 1))

        questions = [index for index, problem in enumerate(problems) if is_question(problem)]
        for own in batched(questions, _TOGETHER):
            tries = [self.inquire([problems[index] for index in own], search) for _ in range(count)]
            for index, *inquiries in zip(own, *tries, strict=True):
                yield index, [inquiry.rollout for inquiry in inquiries]

    def score(self, episodes: Sequence[Episode], reward: Reward) -> list[Score]:
        """On a question, the run's own reward grades the reasoner's answer, and nothing else that it said."""
        moves = {index: read_move(each.reply) for index, each in enumerate(episodes) if is_question(each.problem)}
        given = {index: f"<answer>{move.answer}</answer>" for index, move in moves.items() if move}
        graded = dict(zip(given, reward([episodes[index].problem for index in given], [*given.values()]), strict=True))
        searches = iter(super().score([each for each in episodes if not is_question(each.problem)], reward))
        return [_graded(graded.get(index)) if index in moves else next(searches) for index in range(len(episodes))]

    def _moves(self, inquiries: Sequence[Inquiry]) -> list[Move | None]:
        if self.reasoner is None:
            raise _no_reasoner(inquiries[0].problem)
        try:
            with self.interruptible():
                return self.reasoner([self._desk(inquiry) for inquiry in inquiries])
        except PictureError:
            for inquiry in inquiries:  # again, for a message with the row
                self.originals.picture(inquiry.problem)
            raise

    def _desk(self, inquiry: Inquiry) -> Desk:
        problem, findings = inquiry.problem, tuple(search.finding for search in inquiry.searches)
        question = "".join(PROMPT.user_turn(problem)).strip()  # with its options
        return Desk(question, problem.images[0], findings, len(findings) < self.max_regions)


def is_question(problem: Problem) -> bool:
    return problem.gold_box is None and _REQUEST not in problem.extra


def _no_reasoner(question: Problem) -> InputError:
    return InputError(f"{question.origin}: with no gold box it is a question, so judge.model must name the reasoner")


def _request(inquiry: Inquiry) -> Problem:
    """The searcher sees the description and the picture, and nothing else of the row."""
    asked, description = inquiry.problem, plain(inquiry.moves[-1].region or "")
    bare = Problem(f"{asked.id}/region-{len(inquiry.moves)}", description, "", asked.images)
    return replace(bare, extra={_REQUEST: asked.id}, dataset=asked.dataset, origin=asked.origin, order=asked.order)


def _reported(search: Search) -> str:
    shown = f"a crop of {[round(value) for value in search.box or ()]}" if search.finding.crop else search.finding.words
    return f"Result: {shown}"


def _graded(score: Score | None) -> Score:
    if score is None:
        return Score(0.0, False, {"solved": 0.0, "unreadable": 1.0}, None, "the reasoner's reply could not be read")
    parts = {**score.parts, "solved": float(score.correct), "unreadable": 0.0}
    return score._replace(reward=float(score.correct), parts=parts)
