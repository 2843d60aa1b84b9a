"""What every benchmark's scorer has in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..verdict import Verdict, verify

# A judge: all the prompts of one round in, their replies out, in order. It raises on an outage.
Ask = Callable[[list[str]], list[str]]


@dataclass(frozen=True)
class Item:
    """One reply to score."""

    id: str
    question: str
    golds: tuple[str, ...]  # alternatives: any one is right
    choices: tuple[str, ...] | None
    response: str
    fields: Mapping[str, Any] = field(default_factory=dict)  # the benchmark's own columns; any may be absent


class Scored(NamedTuple):
    verdicts: list[Verdict]
    unreadable: int  # replies of the judge that could not be read; their rows were scored without it


class Scorer:
    """A rule for scoring replies."""

    rule: str = "The strict verifier of the training reward."
    judged_rule: str | None = None
    categories: tuple[str, ...] = ()

    def score(self, items: Sequence[Item], ask: Ask | None = None) -> Scored:
        verdicts = [[verify(item.response, gold, item.choices) for gold in item.golds or ("",)] for item in items]
        return Scored([max(each, key=lambda verdict: verdict.correct) for each in verdicts], 0)

    def units(self, items: Sequence[Item], correct: Sequence[bool]) -> list[float]:
        """The independent scores whose mean is the headline figure."""
        return [float(right) for right in correct]

    def extras(self, items: Sequence[Item], correct: Sequence[bool]) -> dict[str, Any]:
        """Further official figures."""
        return {}
