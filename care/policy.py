"""All that a method may ask of a model: sample, continue a rollout, probe, score, and dress a trace as a rollout.

With an `Agent`, a rollout is an episode.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .agent import Agent, in_order
from .data import PictureError, Problem
from .distributed import World
from .episode import Dialogue, turns_of
from .errors import InputError, PromptTooLong
from .framing import Framing
from .metrics import PROBE
from .packing import Tokens
from .prompting import probe_of, style_for
from .record import Episode
from .replay import replay
from .reward import Reward, RewardConfig, Score
from .rollout import Prompt, Rollout, overlapping
from .sampler import Completion, Decoding, Request, Sampler
from .verifiers import parse_reply, verify_checklist

if TYPE_CHECKING:
    from .model.chat import Chat  # brings in transformers, which checking a config should not wait for

_READ_AHEAD = 16  # problems, in `answers`


class Answer(NamedTuple):
    text: str
    cut_off: bool


class Policy:
    def __init__(
        self,
        chat: Chat,
        sampler: Sampler,
        decoding: Decoding,
        world: World,
        seed: int = 0,
        reward: Reward | None = None,
        max_prompt_tokens: int | None = None,
    ) -> None:
        """With `max_prompt_tokens`, a problem that cannot be put to the model is skipped; without, it is an error."""
        self.chat, self.sampler, self.decoding, self.world = chat, sampler, decoding, world
        self.seed, self.max_prompt_tokens = seed, max_prompt_tokens
        self.reward = reward or Reward(RewardConfig(), chat.settings.style)
        self.agent: Agent | None = None  # the run's own, which validation and the cold start use too
        self.interruptible: Callable[[], AbstractContextManager[None]] = nullcontext  # a signal need not wait for it
        self.start_step(0)

    def start_step(self, step: int) -> None:
        self.step = step
        self.decoded_tokens = 0
        self.undecodable: list[str] = []  # a message for each problem that was skipped
        self.too_long: list[str] = []
        self._draws: Counter[str] = Counter()

    def sample(
        self, problems: Sequence[Problem], count: int, embed: bool = False, agent: Agent | None = None
    ) -> list[list[Rollout]]:
        """A group of `count` scored rollouts for each problem that is not skipped; `embed` fills their embeddings.

        An `agent` takes the place of the run's own.
        """
        self.chat.read_ahead(problems)
        if agent := agent or self.agent:
            ordered = in_order(self._episodes(agent, enumerate(problems), count, embed))
            episodes = [rollout.episode for group in ordered for rollout in group if rollout.episode]
            return _with_scores(ordered, self.score(episodes, agent))
        starts = [(problem, Tokens(prompt, [])) for problem in problems if (prompt := self.prompt(problem))]
        return self._scored(self._generate(starts, count, embed))

    def extend(self, rollouts: Sequence[Rollout], given: Sequence[list[int]]) -> list[Rollout]:
        """For each rollout, a new one from its prompt: the given ids, and then a full budget of sampled ones."""
        if any(rollout.episode for rollout in rollouts):
            raise InputError("an episode with tools cannot be continued from its middle, as a repair would")
        starts = [(rollout.problem, Tokens(rollout.prompt, ids)) for rollout, ids in zip(rollouts, given, strict=True)]
        return [replace(rollout, is_retry=True) for (rollout,) in self._scored(self._generate(starts, 1))]

    def probe(self, problems: Sequence[Problem], count: int) -> list[list[Rollout]]:
        """A group of `count` replies to each problem's checklist, if it has one and is not skipped.

        The reward is the share of the answers that are right, and a reply is correct if all are.
        """
        self.chat.read_ahead(problems)
        probes = [probe_of(problem) for problem in problems if problem.checklist]
        starts = [(probe, Tokens(prompt, [])) for probe in probes if (prompt := self._prompt(self._probing, probe))]
        groups = self._generate(starts, count)
        for rollout in (rollout for group in groups for rollout in group):
            verdict = verify_checklist(rollout.text, [check.answer for check in rollout.problem.checklist])
            rollout.reward, rollout.correct = verdict.score, verdict.score == 1
            rollout.well_formed, rollout.notes["role"] = verdict.well_formed, PROBE
        return groups

    def probe_traces(self, problem: Problem) -> list[Rollout]:
        """The right reply to its checklist, unless that is skipped."""
        probe = probe_of(problem)
        reply = self.chat.reply_lead + probe.answer
        prompt = self._prompt(self._probing, probe, len(self.encode(reply)) + 1)
        return [self.trace(probe, prompt, reply)] if prompt else []

    def answers(self, problems: Sequence[Problem], count: int = 1) -> Iterator[tuple[int, list[Answer]]]:
        """Each problem's index and `count` unscored replies with no tools, as it finishes."""
        assert self.max_prompt_tokens is None, "nothing may be skipped"

        def requests() -> Iterator[Request]:
            for _, problem in self._reading_ahead(problems):
                if prompt := self.prompt(problem):
                    yield Request(Tokens(prompt, []), [self._seed(problem) for _ in range(count)])

        finished: dict[int, dict[int, Answer]] = defaultdict(dict)
        for completion in self.sampler.generate(requests(), self.decoding):
            group, ids = finished[completion.request], completion.ids
            group[completion.index] = Answer(self.chat.text.decode(ids)[0], ids[-1] not in self.chat.text.stop_ids)
            if len(group) == count:
                del finished[completion.request]
                yield completion.request, [group[index] for index in range(count)]

    def replies(self, problems: Sequence[Problem]) -> list[str]:
        """One unscored reply to each problem."""
        return [answer.text for _, (answer,) in sorted(self.answers(problems))]

    def episodes(
        self, problems: Sequence[Problem], agent: Agent, count: int = 1
    ) -> Iterator[tuple[int, list[Rollout]]]:
        """The index and `count` unscored episodes of each problem that is not skipped, as it finishes."""
        return agent.attempts(problems, count, lambda own, n: self._episodes(agent, self._reading_ahead(own), n))

    def score(self, episodes: Sequence[Episode], agent: Agent) -> list[Score]:
        with self.interruptible():
            return agent.score(episodes, self.reward)

    def episode_traces(self, problems: Sequence[Problem], agent: Agent) -> list[Rollout]:
        """Each problem's trace as an episode, unless it is skipped. Its results are given, and so not trained."""
        chat = self.chat.worded(*agent.wording)
        framing, context = Framing(agent, chat), chat.source.shape.context
        traces = [
            (Dialogue(framing, problem, prompt, context), chat.settings.reply(problem))
            for problem in problems
            if (prompt := self._prompt(chat, problem, 1))
        ]
        rollouts = replay([(each, agent.trace(text, each.episode)) for each, text in traces], self.sampler.poll)
        for (dialogue, _), rollout in zip(traces, rollouts, strict=True):
            if not rollout:
                limits = "agent.max_calls, agent.max_episode_tokens or the model's context"
                self.too_long.append(f"{dialogue.episode.problem.origin}: the trace goes past {limits}")
        return [rollout for rollout in rollouts if rollout]

    def trace(self, problem: Problem, prompt: Prompt, text: str, given: Sequence[int] = ()) -> Rollout:
        """A rollout in which the policy is taken to have chosen `text` and then stopped."""
        return self._rollout(problem, prompt, given, [*self.encode(text), self.chat.stop_id], [])

    def encode(self, text: str) -> list[int]:
        return self.chat.text.encode(text)

    def prompt(self, problem: Problem, reply_tokens: int | None = None) -> Prompt | None:
        """None if the problem is skipped, which is counted and reported. It leaves room for a reply, or the cap."""
        return self._prompt(self.chat, problem, reply_tokens)

    def _reading_ahead(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Problem]]:
        """So that pixels are held for only a few at once."""
        for index, problem in enumerate(problems):
            self.chat.read_ahead(problems[index : index + _READ_AHEAD])
            yield index, problem

    @cached_property
    def _probing(self) -> Chat:
        return self.chat.worded(self.chat.settings.probe_template)

    def _prompt(self, chat: Chat, problem: Problem, reply_tokens: int | None = None) -> Prompt | None:
        try:
            prompt = chat.prompt(problem)
        except PictureError as error:
            if self.max_prompt_tokens is None:
                raise
            self.undecodable.append(str(error))
            return None
        context, reply_tokens = self.chat.source.shape.context, reply_tokens or self.decoding.max_tokens
        limit, reason = context - reply_tokens, f"the model's context of {context} less {reply_tokens} for the reply"
        if self.max_prompt_tokens is not None and self.max_prompt_tokens < limit:
            limit, reason = self.max_prompt_tokens, "data.max_prompt_tokens"
        if len(prompt.ids) <= limit:
            return prompt
        what = "the prompt with its checklist" if chat is self._probing else "the prompt"
        message = f"{problem.origin}: {what} has {len(prompt.ids)} tokens, and the limit is {limit} ({reason})"
        if self.max_prompt_tokens is None:
            raise PromptTooLong(message)
        self.too_long.append(message)
        return None

    def _generate(self, starts: list[tuple[Problem, Tokens]], count: int, embed: bool = False) -> list[list[Rollout]]:
        pool = self._reasoning_tokens if embed else None
        requests = [Request(start, [self._seed(problem) for _ in range(count)], pool) for problem, start in starts]
        finished: dict[tuple[int, int], Rollout] = {}
        for completion in self.sampler.generate(requests, self.decoding):
            finished[completion.request, completion.index] = self._sampled(*starts[completion.request], completion)
            self.decoded_tokens += len(completion.ids)
        return [[finished[request, index] for index in range(count)] for request in range(len(starts))]

    def _episodes(
        self, agent: Agent, problems: Iterable[tuple[int, Problem]], count: int, embed: bool = False
    ) -> Iterator[tuple[int, list[Rollout]]]:
        """Each problem's number and its group, as that finishes."""
        chat, pool = self.chat.worded(*agent.wording), self._reasoning_tokens if embed else None
        framing = Framing(agent, chat)
        begun: dict[int, tuple[int, list[Dialogue]]] = {}  # by request

        def requests() -> Iterator[Request]:
            posed = ((number, each, prompt) for number, each in problems if (prompt := self._prompt(chat, each)))
            for request, (number, problem, prompt) in enumerate(posed):
                dialogues = [Dialogue(framing, problem, prompt, self.decoding.max_tokens) for _ in range(count)]
                begun[request] = number, dialogues
                yield Request(Tokens(prompt, []), [self._seed(problem) for _ in dialogues], pool, dialogues)

        finished: dict[int, dict[int, Rollout]] = defaultdict(dict)
        for completion in self.sampler.generate(requests(), self.decoding, turns_of(agent, chat)):
            group, dialogue = finished[completion.request], begun[completion.request][1][completion.index]
            rollout = group[completion.index] = self._labelled(dialogue.rollout(), dialogue.episode.reply, completion)
            if (well_formed := agent.is_well_formed(dialogue.episode)) is not None:
                rollout.well_formed = well_formed
            self.decoded_tokens += rollout.length
            if len(group) == count:
                del finished[completion.request]
                yield begun.pop(completion.request)[0], [group[index] for index in range(count)]

    def _scored(self, groups: list[list[Rollout]]) -> list[list[Rollout]]:
        rollouts = [rollout for group in groups for rollout in group]
        scores = self.reward([rollout.problem for rollout in rollouts], [rollout.text for rollout in rollouts])
        return _with_scores(groups, scores)

    def _seed(self, problem: Problem) -> int:
        """From the run, the step, the problem and how often it was sampled in the step; never from the rank."""
        self._draws[problem.id] += 1
        name = repr((self.seed, self.step, problem.id, self._draws[problem.id]))
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:16])

    def _reasoning_tokens(self, ids: list[int]) -> np.ndarray:
        text, offsets = self.chat.text.decode(ids)
        inside = overlapping(offsets, parse_reply(text).think)
        return inside if inside.any() else ~inside

    def _sampled(self, problem: Problem, start: Tokens, completion: Completion) -> Rollout:
        rollout = self._rollout(problem, start.prompt, start.continuation, completion.ids, completion.logprobs)
        return self._labelled(rollout, rollout.text, completion)

    def _labelled(self, rollout: Rollout, reply: str, completion: Completion) -> Rollout:
        rollout.temperature, rollout.embedding = self.decoding.temperature or 1.0, completion.pooled
        rollout.well_formed = parse_reply(reply, style_for(rollout.problem, self.chat.settings.style)).well_formed
        return rollout

    def _rollout(
        self, problem: Problem, prompt: Prompt, given: Sequence[int], chosen: list[int], logprobs: list[float]
    ) -> Rollout:
        ids = [*given, *chosen]
        text, offsets = self.chat.text.decode(ids)
        is_chosen = np.arange(len(ids)) >= len(given)
        stopped = ids[-1] in self.chat.text.stop_ids
        return Rollout(problem, prompt, ids, is_chosen, np.array(logprobs), text, offsets, stopped=stopped)


def _with_scores(groups: list[list[Rollout]], scores: list[Score]) -> list[list[Rollout]]:
    for rollout, score in zip((rollout for group in groups for rollout in group), scores, strict=True):
        rollout.reward, rollout.correct, rollout.parts = score.reward, score.correct, score.parts
    return groups
