"""The format of an agent's turns, and the search agent's reward (DeepMMSearch-R1, arXiv 2510.12801).

A turn is what the policy itself wrote between two tool results. The results are never passed in, so nothing on a page
can be taken for an answer or spoil the format.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .names import same_name
from .reply import THINK_CLOSE, THINK_OPEN, find_answer, tagged
from .verdict import verify

ANSWER = "answer"
WHOLE_IMAGE = "<img>"  # in `<img_search>`, in place of a description
_FORMAT_WEIGHT = 0.1


class Turn(NamedTuple):
    action: str  # the name of its tag
    content: str


@dataclass(frozen=True)
class Grammar:
    """A turn is one thought and then one action, with nothing around them. Each is named by its tag."""

    thought: str
    calls: tuple[str, ...]
    result: str  # only the environment may write this one

    def read(self, turn: str) -> Turn | None:
        """None if the turn is malformed."""
        if self.is_forged(turn) or len(parts := self._tags.split(turn, maxsplit=5)) != 9:
            return None
        before, thought, gap, content, after = (text.strip() for text in parts[::2])
        action = parts[5]
        is_paired = parts[1::2] == [self.thought, f"/{self.thought}", action, f"/{action}"]
        is_sound = is_paired and action != self.thought and thought and content and not (before or gap or after)
        return Turn(action, content) if is_sound else None

    def is_followed(self, turns: Sequence[str], max_calls: int) -> bool:
        """All or nothing: every turn but the last is a call, and the last is the answer."""
        actions = [read.action if (read := self.read(turn)) else None for turn in turns]
        calls = actions[:-1]
        return actions[-1:] == [ANSWER] and len(calls) <= max_calls and all(call in self.calls for call in calls)

    def is_forged(self, turn: str) -> bool:
        """Whether the policy wrote a tool's result itself."""
        return bool(re.search(rf"<\s*+/?\s*+{re.escape(self.result)}\b", turn, re.IGNORECASE))

    def answer(self, turns: Sequence[str]) -> str | None:
        """The last turn's answer, well formed or not. An episode with a forged result has none."""
        if not turns or any(map(self.is_forged, turns)):
            return None
        text = turns[-1].replace(f"<{self.thought}>", THINK_OPEN).replace(f"</{self.thought}>", THINK_CLOSE)
        if any(f"</{call}>" in text.rpartition(THINK_CLOSE)[2] for call in self.calls):  # cut off at a call
            return None
        span = find_answer(text)
        return (span and text[slice(*span)]) or None

    @cached_property
    def _tags(self) -> re.Pattern[str]:
        return re.compile(f"<(/?(?:{'|'.join(map(re.escape, (self.thought, *self.calls, ANSWER)))}))>")


SEARCH_TURNS = Grammar("reason", ("text_search", "img_search"), "information")
TOOL_TURNS = Grammar("think", ("tool_call",), "tool_response")


@dataclass(frozen=True)
class SearchVerdict:
    correct: bool
    extracted: str | None
    well_formed: bool
    searched: bool

    def reward(self, search_factor: float = 1.0, format_weight: float = _FORMAT_WEIGHT) -> float:
        """0.9·correct + 0.1·format. Against over-searching, the paper's `search_factor` is 0.9."""
        correct = self.correct * (search_factor if self.searched else 1.0)
        return (1 - format_weight) * correct + format_weight * self.well_formed


def verify_search(
    turns: Sequence[str],
    golds: str | Sequence[str],
    choices: Sequence[str] | None = None,
    max_calls: int = 10,
    max_image_searches: int = 1,
    grammar: Grammar = SEARCH_TURNS,
) -> SearchVerdict:
    """Grade an episode by the policy's own turns. With `choices`, the strict verifier reads the answer."""
    answer = grammar.answer(turns)
    correct = verify(tagged(answer), golds, choices).correct if answer and choices else same_name(answer or "", golds)
    image_searches = sum("</img_search>" in turn for turn in turns)
    well_formed = grammar.is_followed(turns, max_calls) and image_searches <= max_image_searches
    return SearchVerdict(correct, answer, well_formed, searched=len(turns) > 1)
