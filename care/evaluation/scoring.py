"""Right or wrong: by a benchmark's official rule, by the strict verifier, by a user's own reward, or by an agent's."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import console
from ..data.benchmarks import BENCHMARKS
from ..files import file_hash
from ..judge import Judge
from ..judge_config import FREE_KEYS
from ..plugins import plugin_file
from ..reward import Reward, Score
from ..verifiers import Style
from ..verifiers.official import SCORERS, STRICT, Scorer
from .config import EvalConfig
from .names import benchmark_within
from .responses import Response

if TYPE_CHECKING:
    from .agents import AgentUnderTest

_AGENTS_RULE = "The method's own score of an episode, as in its validation."


def scorer_of(name: str, kind: str) -> Scorer:
    """What adds a benchmark's verdicts up, given the kind of scorer that gave them."""
    return SCORERS[BENCHMARKS[name].scorer] if kind == "official" and name in BENCHMARKS else STRICT


class Grader:
    def __init__(self, name: str, config: EvalConfig, out: Path, agent_scores: bool = False) -> None:
        """`agent_scores` if the model is an agent whose method has a rule of its own."""
        self.config = config
        self.kind = "function" if config.reward.function else "official" if name in BENCHMARKS else "strict"
        if agent_scores and self.kind == "strict":
            self.kind = "agent"
        self.scorer = scorer_of(name, self.kind)
        self.is_judged = bool(config.judge.model and self.scorer.judged_rule) or (
            config.reward.judge and self.kind in ("strict", "agent")
        )
        # Made now, so that a fault in its keys comes before the decoding. A local model loads when it is first asked.
        self._judge = Judge(config.judge, out / "judge") if self.is_judged else None

    @cached_property
    def description(self) -> dict[str, Any]:
        reward, judge = self.config.reward, self.config.judge
        if reward.function:
            code = file_hash(plugin_file(reward.function))
            keys = reward.model_dump(mode="json", exclude={"judge", "format_weight"})
            return {"name": self.kind, **keys, "code_hash": code}
        rule = _AGENTS_RULE if self.kind == "agent" else self.scorer.rule
        if not self.is_judged:
            return {"name": self.kind, "rule": rule, "judge": None}
        rule = self.scorer.judged_rule or f"{rule} A judge reconsiders the open answers that it refuses."
        keys = judge.model_dump(exclude={key.removeprefix("judge.") for key in FREE_KEYS})
        return {"name": self.kind, "rule": rule, "judge": keys}

    def __call__(self, responses: Sequence[Response], style: Style) -> tuple[list[Score], int]:
        """A score for each reply, and how many of the judge's own replies could not be read."""
        judge, self._judge = self._judge, None  # a local judge's weights are freed before the next one's are loaded
        if self.kind == "official":
            ask = judge.ask if judge else None
            verdicts, unreadable = self.scorer.score([response.item for response in responses], ask)
            return [Score(float(v.correct), v.correct, {}, v.extracted, v.reason) for v in verdicts], unreadable
        if played := [response.episode for response in responses if response.episode]:
            scores = [Score(**episode.score) for episode in played]
            return scores, sum(bool(score.parts.get("judge_unreadable")) for score in scores)
        reward = Reward(self.config.reward, style, judge)
        scores = reward([response.problem for response in responses], [response.text for response in responses])
        return scores, judge.counts.unreadable if judge else 0


def graders_for(
    names: Iterable[str], config: EvalConfig, out: Path, tested: "AgentUnderTest | None" = None
) -> dict[str, Grader]:
    graders = {name: Grader(name, config, out, bool(tested and tested.has_own_score)) for name in names}
    if config.judge.model and not tested and not any(grader.is_judged for grader in graders.values()):
        console.warn("the judge is not used: no official rule here calls for one, and your own rows need reward.judge")
    for name, grader in graders.items():
        if grader.kind in ("strict", "agent") and (known := benchmark_within(name)):
            rule = "the strict verifier" if grader.kind == "strict" else "the agent's own rule"
            console.warn(f"{name} gets {rule}; for the official rule, give --benchmark {known}")
    return graders
