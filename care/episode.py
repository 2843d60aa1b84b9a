"""The one multi-turn driver: the model speaks, a tool answers, and so on until the model stops or runs out.

An episode only ever grows. Sampled ids stay as they were drawn and a result joins them as given tokens, so the cache
stays valid from turn to turn, and the learner sees exactly what the sampler did.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .agent import Agent
from .calls import Outcome
from .data import Problem
from .errors import ToolError
from .framing import Framing
from .record import Call, Episode, Part
from .rollout import Prompt, Rollout
from .tools import Outage
from .turn_taking import TurnTaking

if TYPE_CHECKING:
    from .model.chat import Chat

_LEAST_TURN = 32  # tokens. A result is cut to leave about this many, and a call is not made if there are no more


class Dialogue:
    """One episode under way: the sampler's `Partner`. While a call runs, only that call's thread touches it."""

    def __init__(self, framing: Framing, problem: Problem, prompt: Prompt, max_tokens: int) -> None:
        """`max_tokens` is for all its turns together."""
        self.framing, self.agent, self.chat = framing, framing.agent, framing.chat
        self.prompt, self.max_tokens = prompt, max_tokens
        self.episode = Episode(problem, tuple(picture.grid for picture in prompt.pictures))
        self.whole, context = prompt, self.chat.source.shape.context
        self.limit = min(context, len(prompt.ids) + (self.agent.limits.max_episode_tokens or context))
        self.text, self.sampled, self.stopped = "", 0, False
        self._logprobs: list[float] = []
        self._offsets: list[np.ndarray] = []  # of turns and results, which alternate

    @property
    def room(self) -> int:
        return min(self.max_tokens - self.sampled, self.limit - len(self.whole.ids))

    def ends_turn(self, ids: list[int]) -> bool:
        closers = self.agent.syntax.closers
        ending = self.chat.text.spell(ids[-max(map(len, closers), default=1) :])
        return any(closer in ending for closer in closers)

    def hear(self, ids: list[int], logprobs: list[float], recorded: str | None = None) -> Future[Prompt] | None:
        """A `recorded` result takes the place of the call."""
        said = self._add_turn(ids, logprobs)
        try:
            found = self.agent.syntax.call_in(said)
            call = Call(said, found[0].name, found[1]) if found else None
        except ToolError as error:
            call = Call(said, error=str(error))
        budget = self.limit - len(self.whole.ids) - len(self.framing.framed([], self.stopped).ids) - _LEAST_TURN
        has_tokens = budget > 0 and self.room > 0
        if call and has_tokens and len(self.episode.calls) < self.agent.limits.max_calls:
            return self._answer(call, recorded, budget)
        if call:
            self.episode.ending = "calls" if has_tokens else "tokens"
        else:
            self.episode.ending = "reply" if self.stopped else "tokens"
        self.episode.reply = said
        return None

    def rollout(self) -> Rollout:
        sizes, ids = [len(part) for part in self._offsets], self.whole.ids[len(self.prompt.ids) :].tolist()
        chosen, logprobs = np.repeat(np.arange(len(sizes)) % 2 == 0, sizes), np.array(self._logprobs)
        episode, offsets = self.episode, np.concatenate(self._offsets)
        rollout = Rollout(episode.problem, self.prompt, ids, chosen, logprobs, self.text, offsets)
        rollout.stopped, rollout.episode, rollout.whole = episode.ending == "reply", episode, self.whole
        turns: list[dict[str, Any]] = [{"said": [int(part[0, 0]), int(part[-1, 1])]} for part in self._offsets[::2]]
        for turn, call, size in zip(turns, episode.calls, sizes[1::2], strict=False):
            turn |= {"tool": call.tool, "error": call.error, "given_tokens": size}
        rollout.notes |= {"ending": episode.ending, "turns": turns}
        return rollout

    def _add_turn(self, ids: list[int], logprobs: list[float]) -> str:
        said, offsets = self.chat.text.decode(ids)
        self._add(Prompt.of_text(ids), said, offsets)
        self.sampled, self.stopped = self.sampled + len(ids), ids[-1] in self.chat.text.stop_ids
        self._logprobs += logprobs
        return said

    def _add(self, tokens: Prompt, text: str, offsets: np.ndarray) -> None:
        self._offsets.append(offsets + len(self.text))
        self.whole, self.text = self.whole.then(tokens), self.text + text

    def _answer(self, call: Call, recorded: str | None, budget: int) -> Future[Prompt]:
        show = partial(self._show, call, budget)
        if call.tool and recorded is None:
            tool = self.agent.syntax.tools[call.tool]
            return self.agent.calls.start(call.tool, partial(tool, self.episode, call.arguments), show)
        known: Future[Prompt] = Future()
        known.set_result(show(ToolError(call.error) if recorded is None else [Part(recorded)]))
        return known

    def _show(self, call: Call, budget: int, outcome: Outcome) -> Prompt:
        parts = [Part(f"Error: {outcome}")] if isinstance(outcome, ToolError) else outcome
        shown, contents = self.framing.fitted(parts, budget)
        call = replace(call, shown=shown)
        if isinstance(outcome, ToolError):
            call = replace(call, shown=(), error=call.text, is_outage=isinstance(outcome, Outage))
        self.episode.calls.append(call)

        tokens = self.framing.framed(contents, self.stopped)
        is_spelt = np.ones(len(tokens.ids), bool)
        for slot in tokens.slots:  # a picture is named once
            is_spelt[slot[1:]] = False
        text = self.chat.text.spell([*self.whole.ids[-1:][: self.stopped], *tokens.ids[is_spelt].tolist()])
        self._add(tokens, text, np.full((len(tokens.ids), 2), [0, len(text)]))
        return self.whole


def turns_of(agent: Agent, chat: "Chat") -> Callable[..., TurnTaking]:
    limits = agent.limits
    most = min(limits.max_calls * limits.max_result_tokens, limits.max_episode_tokens or chat.source.shape.context)
    return partial(TurnTaking, chat.text.tag_ends, most // 4 if agent.syntax.tools else 0)
