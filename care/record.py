"""What happened in an episode. Rewards come from this record, so text that imitates a result earns nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from PIL import Image

from .data import Problem
from .verifiers.turns import Grammar

Ending = Literal["reply", "calls", "tokens"]  # the model stopped by itself, or it ran out of one of these


class Part(NamedTuple):
    """A piece of a tool's result. The model sees the content; `source` is for the reward: a URL, say, or a box."""

    content: str | Image.Image
    source: Any = None


@dataclass(frozen=True)
class Call:
    """A turn that was answered."""

    said: str  # the whole turn
    tool: str | None = None  # None if the call was malformed: unreadable, to no known tool, or with bad arguments
    arguments: Mapping[str, Any] = field(default_factory=dict)
    shown: tuple[Part, ...] = ()  # only what reached the model, so text is as it was cut. A picture is a thumbnail
    error: str | None = None  # what the model was told in place of a result
    is_outage: bool = False  # the tool gave no answer, which is no fault of the model's

    @property
    def text(self) -> str:
        return "\n".join(part.content for part in self.shown if isinstance(part.content, str))


@dataclass
class Episode:
    """One rollout's environment. A tool that has a parameter `episode` gets it, and may read it."""

    problem: Problem
    grids: tuple[tuple[int, int], ...] = ()  # each of the problem's pictures, in the tower's rows and columns
    calls: list[Call] = field(default_factory=list)
    reply: str = ""  # the last turn, which is what is graded
    ending: Ending | None = None  # None while it is under way

    @property
    def turns(self) -> list[str]:
        """All that the model said, and nothing that it was given."""
        return [*(call.said for call in self.calls), self.reply]

    @property
    def counts(self) -> dict[str, int]:
        return {"calls": len(self.calls), "failed_calls": sum(call.error is not None for call in self.calls)}

    @property
    def shown(self) -> list[Part]:
        return [part for call in self.calls for part in call.shown]

    def fault(self, grammar: Grammar) -> str | None:
        """Why no answer of its can count, whatever it says."""
        if self.ending != "reply":
            return f"it ran out of {self.ending}"
        return "it wrote a tool's result itself" if any(map(grammar.is_forged, self.turns)) else None
