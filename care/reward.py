"""What a reply earns: by the strict verifier, by a judge's second opinion, or by a user's own function.

`reward.function=path/to/file.py:name` is called as `name(response, row)`, and its keyword-only parameters become
`reward.*` keys. Training, validation and `eval.py` all score through here.
"""

import copy
import inspect
import math
import traceback
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, Self

from pydantic import Field, model_validator

from .data import Problem
from .errors import InputError
from .plugins import configured, load_plugin, plugin_file, with_keys_of
from .prompting import style_for
from .section import Section
from .verifiers import Style, parse_reply, verify


class Score(NamedTuple):
    reward: float
    correct: bool  # what CARE, accuracy and validation go by; never `reward > 0`
    parts: Mapping[str, float] = MappingProxyType({})  # each is logged as reward_NAME
    extracted: str | None = None
    reason: str = ""


class RewardConfig(Section):
    format_weight: float = Field(default=0.1, ge=0, le=1)
    function: str | None = None
    judge: bool = False

    @model_validator(mode="after")
    def _one_way_to_score(self) -> Self:
        if self.function and self.judge:
            raise ValueError("reward.function is the whole reward, so reward.judge cannot be on as well")
        return self


class Referee(Protocol):
    def agrees(self, cases: Sequence[tuple[Problem, str]]) -> list[bool | None]:
        """Whether each answer says what its problem's gold says; None where the verdict was unreadable."""


def reward_keys(section: dict[str, Any]) -> type[Section]:
    """The keys that are valid, given the unchecked `reward` section."""
    keys = with_keys_of(reference := section.get("function"), "reward.function", RewardConfig)
    if reference:
        signature = inspect.signature(load_plugin(reference))
        try:  # now, and not after the model has loaded and the cold start has run
            signature.bind("", {}, **dict.fromkeys(keys.model_fields.keys() - RewardConfig.model_fields.keys()))
        except TypeError:
            raise InputError(f"{reference} must take (response, row), and its own keys after a `*`") from None
    return keys


class Reward:
    def __init__(self, config: RewardConfig, style: Style, judge: Referee | None = None) -> None:
        self.config, self.style = config, style
        self.judge = judge if config.judge else None
        self.function = configured(config.function, config) if config.function else None

    def __call__(self, problems: Sequence[Problem], replies: Sequence[str]) -> list[Score]:
        pairs = list(zip(problems, replies, strict=True))
        if self.function:
            return [self._by_function(problem, reply) for problem, reply in pairs]

        verdicts = [verify(reply, problem.golds, problem.choices) for problem, reply in pairs]
        by_rule = [Score(0.0, each.correct, {}, each.extracted, each.reason) for each in verdicts]
        scores, weight = [], self.config.format_weight
        for (problem, reply), score in zip(pairs, self.on_appeal(problems, by_rule), strict=True):
            is_well_formed = parse_reply(reply, style_for(problem, self.style)).well_formed
            scores.append(score._replace(reward=(1 - weight) * score.correct + weight * is_well_formed))
        return scores

    def on_appeal(self, problems: Sequence[Problem], by_rule: Sequence[Score]) -> list[Score]:
        """With `reward.judge`, it rules on each answer that the rule found wrong. Rewards are left as they are.

        The judge sees the answer alone, so no reasoning can talk it round. An option is right or wrong by rule.
        """
        scores = list(by_rule)
        if not self.judge:
            return scores
        cases = {
            index: (problem, score.extracted)
            for index, (problem, score) in enumerate(zip(problems, scores, strict=True))
            if score.extracted and not score.correct and not problem.choices
        }
        for index, ruling in zip(cases, self.judge.agrees(list(cases.values())), strict=True):
            score = scores[index]._replace(parts={"judge_unreadable": float(ruling is None)})
            scores[index] = score._replace(correct=True, reason="the judge agrees") if ruling else score
        return scores

    def _by_function(self, problem: Problem, reply: str) -> Score:
        """A fault in the function stops the run: scoring it as 0 would teach the model to avoid whatever caused it."""
        assert self.function and self.config.function
        place = f"{problem.origin or problem.id}: {self.config.function}"
        # A copy, so that a function that changes its row cannot change what the next rollout is scored by.
        row = {name: value if name == "images" else copy.deepcopy(value) for name, value in problem.row.items()}
        try:
            result = self.function(reply, row)
        except Exception as error:
            file = str(plugin_file(self.config.function).resolve())
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            line = f" at line {lines[-1]}" if lines else ""
            raise InputError(f"{place} raised {error!r}{line}, on the reply {reply[-200:]!r}") from None
        try:
            return _checked(Score(**result) if isinstance(result, Mapping) else Score(*result))
        except (TypeError, ValueError, AttributeError):
            raise InputError(
                f"{place} must return (reward, correct) or (reward, correct, parts), which are a finite number, "
                f"true or false, and finite numbers by name; it returned {result!r:.200}"
            ) from None


def _checked(score: Score) -> Score:
    """With plain numbers, whatever kind the user's code made."""
    if score.correct not in (True, False) or not all(map(math.isfinite, [score.reward, *score.parts.values()])):
        raise ValueError
    parts = {str(name): float(value) for name, value in score.parts.items()}
    extracted = None if score.extracted is None else str(score.extracted)
    return Score(float(score.reward), bool(score.correct), parts, extracted, str(score.reason))
