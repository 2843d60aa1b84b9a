"""What a method decides about its episodes: the tools, how they are called, and what an episode earns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from .backends import BackendConfig, Library
from .calls import Calls
from .data import Problem
from .errors import InputError
from .judge_config import JudgeConfig
from .record import Episode
from .reward import Reward, RewardConfig, Score
from .rollout import Rollout
from .syntax import JsonCalls, Syntax
from .tools import AgentConfig, Tool, users_tools

if TYPE_CHECKING:
    from .model.chat import Chat
    from .model.source import Source

type Groups = Iterator[tuple[int, list[Rollout]]]  # each problem's index and its unscored episodes, as they finish
type Sampling = Callable[[Sequence[Problem], int], Groups]


class AgentSettings(Protocol):
    """The sections from which a method makes its agent. A run's config has them, and so has an evaluation's."""

    agent: AgentConfig
    backend: BackendConfig
    judge: JudgeConfig
    reward: RewardConfig


class Agent:
    """As it stands it serves a user's tools. A method subclasses it.

    One agent serves all episodes, from many threads. What a tool must remember is in the `Episode` that it is handed.
    """

    template: str | None = None  # in place of `prompt.template`
    library: Library | None = None  # if its tools search; then a run checks and hashes that

    def __init__(
        self,
        limits: AgentConfig,
        functions: Sequence[Callable[..., Any]] = (),
        syntax: Callable[[Sequence[Tool]], Syntax] = JsonCalls,
    ) -> None:
        """The user's `agent.tools` join these functions."""
        tools = [*map(Tool, functions), *users_tools(limits)]
        self.limits, self.syntax, self.calls = limits, syntax(tools), Calls(limits)
        if len(self.syntax.tools) < len(tools):
            raise InputError(f"agent.tools: two tools have one name, among {', '.join(tool.name for tool in tools)}")

    @property
    def wording(self) -> tuple[str | None, str]:
        """Its template, and what it adds to the system message."""
        return self.template, self.instructions() if self.limits.instructions is None else self.limits.instructions

    def check(self, problems: Sequence[Problem]) -> None:
        """Refuse problems that it cannot work on or score. It runs before the model loads."""
        if self.library:
            self.library.check(problems)

    def towers(self, own: "Source", trains_tower: bool = False) -> dict[str, "Source"]:
        """By config key, the models whose vision towers its tools hold copies of. A run hashes and counts them."""
        return {}

    def adapt(self, chat: "Chat") -> None:
        """To the model, if its wording depends on that. A dry run calls it, and so should the method's `attach`."""

    def instructions(self) -> str:
        """How to call its tools, unless `agent.instructions` says it."""
        return self.syntax.instructions() if self.syntax.tools else ""

    def trace(self, text: str, episode: Episode) -> str:
        """A row's trace as this model should write it. The episode has yet to begin."""
        return text

    def attempts(self, problems: Sequence[Problem], count: int, sample: Sampling) -> Groups:
        """What validation and eval.py score. An agent that works for another model has that one answer here."""
        return sample(problems, count)

    def is_well_formed(self, episode: Episode) -> bool | None:
        """None leaves it to the layout of the last turn."""
        return None

    def score(self, episodes: Sequence[Episode], reward: Reward) -> list[Score]:
        """In training and in validation. The run's own reward sees the last turn, and the calls in the row."""
        problems = [replace(e.problem, extra={**e.problem.extra, "tool_calls": _plain_calls(e)}) for e in episodes]
        return reward(problems, [episode.reply for episode in episodes])


def in_order(groups: Groups) -> list[list[Rollout]]:
    """That of their problems."""
    finished = dict(groups)
    return [finished[index] for index in sorted(finished)]


def _plain_calls(episode: Episode) -> list[dict[str, Any]]:
    return [
        {"tool": call.tool, "arguments": dict(call.arguments), "result": call.text, "error": call.error}
        for call in episode.calls
    ]
