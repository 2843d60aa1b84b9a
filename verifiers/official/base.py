"""What every benchmark's scorer has in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..verdict import Verdict, verify

# A judge: all the prompts of one round in, their replies out, in order. It raises on an outage.
type Ask = Callable[[list[str]], list[str]]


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
    judged_rule: str | None = None  # None where the benchmark has no use for a judge; `ask` is then never called
    categories: tuple[str, ...] = ()
    reads_options: bool = False  # whether saved replies need their questions' options to get the official score

    def grade(self, item: Item) -> Verdict:
        """The verdict with no judge."""
        return verify(item.response, item.golds, item.choices)

    def judge(self, items: Sequence[Item], ask: Ask) -> list[Verdict | None]:
        """The verdicts by the benchmark's own protocol, with None where the judge's reply could not be read."""
        return [self.grade(item) for item in items]

    def score(self, items: Sequence[Item], ask: Ask | None = None) -> Scored:
        if ask is None:
            return Scored([self.grade(item) for item in items], 0)
        judged = self.judge(items, ask)
        verdicts = [verdict or self._unjudged(item) for item, verdict in zip(items, judged, strict=True)]
        return Scored(verdicts, judged.count(None))

    def _unjudged(self, item: Item) -> Verdict:
        verdict = self.grade(item)
        return replace(verdict, reason=f"{verdict.reason}; the judge was unreadable")

    def units(self, items: Sequence[Item], correct: Sequence[bool]) -> list[float]:
        """The independent scores whose mean is the headline figure."""
        return [float(right) for right in correct]

    def extras(self, items: Sequence[Item], correct: Sequence[bool]) -> dict[str, Any]:
        """Further official figures."""
        return {}
