"""Replies to score, and the lines that hold them. A line of `predictions.jsonl` can be read back and scored again."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from pydantic_core import to_jsonable_python

from ..data import Problem
from ..data.fields import fold
from ..record import Episode
from ..reward import Score
from ..verifiers.official import Item


class Played(NamedTuple):
    """An episode, as JSON holds it. It is scored as it ends, since its score needs more than is kept here."""

    turns: list[dict[str, Any]]
    ending: str
    counts: dict[str, int]
    score: dict[str, Any]

    @classmethod
    def of(cls, episode: Episode, score: Score) -> Self:
        turns = [
            {"said": call.said, "tool": call.tool, "arguments": _plain(call.arguments), "error": call.error}
            | {"result": call.text, "pictures": sum(not isinstance(part.content, str) for part in call.shown)}
            | {"sources": _distinct([_plain(part.source) for part in call.shown if part.source is not None])}
            | ({"is_outage": True} if call.is_outage else {})
            for call in episode.calls
        ]
        earned = score._asdict() | {"parts": dict(score.parts)}
        return cls([*turns, {"said": episode.reply}], str(episode.ending), episode.counts, _plain(earned))


@dataclass(frozen=True)
class Response:
    problem: Problem
    text: str
    cut_off: bool | None = None  # a saved reply may not say
    model: str | None = None  # a file of saved replies may hold several models' runs
    sample: int = 0
    episode: Played | None = None  # and then `text` is its last turn

    @cached_property
    def item(self) -> Item:
        problem = self.problem
        fields = {fold(name): value for name, value in problem.extra.items()} | {**problem.extra, "model": self.model}
        return Item(problem.id, problem.question, problem.golds, problem.choices, self.text, fields)

    def line(self, benchmark: str, score: Score) -> dict[str, Any]:
        problem = self.problem
        line: dict[str, Any] = {
            "id": problem.id,
            "response": self.text,
            "extracted": score.extracted,
            "correct": score.correct,
            "reason": score.reason,
            "cut_off": self.cut_off,
            "benchmark": benchmark,
            "sample": self.sample,
            "question": problem.question,
            "choices": problem.choices,
            "answer": problem.golds if problem.aliases else problem.answer,
            **({"model": self.model} if self.model else {}),
        }
        if self.episode:
            line |= {"ending": self.episode.ending, **self.episode.counts, "turns": self.episode.turns}
        return line | {name: value for name, value in problem.extra.items() if name not in line and _is_json(value)}


def problem_keys(responses: Sequence[Response]) -> Iterator[tuple[str | None, str, int]]:
    """What the samples of one problem have in common. An id that comes again in a sample is another problem's."""
    seen: Counter[tuple[str | None, str, int]] = Counter()
    for response in responses:
        seen[key := (response.model, response.problem.id, response.sample)] += 1
        yield response.model, response.problem.id, seen[key]


def _plain(value: Any) -> Any:
    """A tool's argument or a result's source may be of any type, and a score may be numpy's."""
    return to_jsonable_python(
        value, bytes_mode="base64", fallback=lambda odd: odd.tolist() if hasattr(odd, "tolist") else str(odd)
    )


def _distinct(values: list[Any]) -> list[Any]:
    return list({json.dumps(value): value for value in values}.values())


def _is_json(value: Any) -> bool:
    """A column may hold a picture, a date or a NaN."""
    if value is None or isinstance(value, str | int):
        return True
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
