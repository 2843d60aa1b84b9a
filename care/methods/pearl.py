"""PEARL (arXiv 2511.18437): ask what the model sees, and reward its reasoning only as far as it sees.

It wraps a reasoning method, `method.over`, which needs to know nothing of it: the method draws from a stream that
probes each problem first and holds back those in which nothing is seen, and its advantages are weighted afterwards.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any, ClassVar, Literal, cast

import numpy as np
from pydantic import Field, create_model

from ..advantage import z_scores
from ..console import warn
from ..data import Problem, Stream
from ..errors import InputError
from ..loss import TokenClip
from ..policy import Policy
from ..rollout import Batch, Rollout, Sample
from ..section import Section
from .base import Method
from .dapo import has_more, refill
from .grpo import GRPO, Average
from .sft import SFT
from .visual_search import VisualSearch

Probes = dict[str, list[Rollout]]  # by problem id
_STATE_HOOKS = ("start", "end_step", "state", "most_snapshots")  # they count on one `collect` in each step


def _theirs(hook: str) -> Any:
    """A hook that PEARL leaves to the method that it wraps."""
    return property(attrgetter(f"over.{hook}"))


class Published(GRPO):
    """The paper's reasoning path."""

    class Keys(GRPO.Keys):
        group_size: int = Field(default=5, ge=2)
        clip_high: float = Field(default=0.28, ge=0)
        kl: float = Field(default=0, ge=0)
        average: Average = "token"


class PEARL(Method):
    class Keys(Method.Keys):
        """The wrapped method's keys join these."""

        asks_checklists: ClassVar[bool] = True

        over: str | None = None  # by default, `Published`
        probe_size: int = Field(default=5, ge=2)
        probe_weight: float = Field(default=0.1, ge=0)
        probe_clip_low: float = Field(default=0.2, ge=0, le=1)
        probe_clip_high: float = Field(default=0.28, ge=0)
        gate: bool = True
        soft_filter: bool = True
        fill_rounds: int = Field(default=4, ge=1)
        reweight: Literal["min", "max", "none"] = "min"
        reweight_bound: float = Field(default=0.5, gt=0, le=1)
        reasoning: bool = True

    keys: Keys
    mixture, prepare, check_length = _theirs("mixture"), _theirs("prepare"), _theirs("check_length")
    agent, attach = _theirs("agent"), _theirs("attach")
    wants_validation, review = _theirs("wants_validation"), _theirs("review")

    def __init__(self, keys: Keys) -> None:
        super().__init__(keys)
        self.over = _wrapped(keys.over)(keys)

    @classmethod
    def keys_for(cls, section: dict[str, Any]) -> type[Section]:
        theirs = _wrapped(section.get("over")).keys_for(section)
        if taken := (theirs.model_fields.keys() & cls.Keys.model_fields.keys()) - {"name"}:
            raise InputError(f"method.over: rename the key {min(taken)!r}, which is already one of PEARL's")
        return create_model("Keys", __base__=(cls.Keys, theirs))

    @property
    def needs_reference(self) -> bool:
        return self.keys.reasoning and self.over.needs_reference

    def check(self, problems: Sequence[Problem]) -> None:
        self.over.check(problems)
        if not any(problem.checklist for problem in problems):
            lack = "no row of data.train has a checklist, which `care-data checklists` can write"
            if not self.keys.reasoning:
                raise InputError(f"{lack}; with method.reasoning=false there is nothing to train")
            warn(f"{lack}; until then only the wrapped method trains")

    def collect(self, policy: Policy, stream: Stream) -> Batch:
        keys, batch, probes = self.keys, Batch(), Probes()
        found = rounds = 0  # on all ranks
        while found < stream.per_step and rounds < (keys.fill_rounds if keys.soft_filter else 1) and has_more(stream):
            count = refill(stream.per_step, found, stream.drawn)
            found += sum(policy.world.gather(self.round(policy, stream, count, batch, probes)))
            rounds += 1
        batch.metrics |= self.measure(policy, batch, probes)
        if keys.soft_filter:
            batch.metrics |= {"fill_rounds": [rounds], "problems_kept": [found]}
        _warn_if_blind(policy, probes)
        return batch

    def round(self, policy: Policy, stream: Stream, count: int, batch: Batch, probes: Probes) -> int:
        """Add `count` problems' experience to `batch` and `probes`, and say how many this rank keeps."""
        keys, new = self.keys, Probes()

        def gate(problems: list[Problem]) -> list[Problem]:
            """Steps 1 and 2. A problem that is skipped has no group, and goes no further."""
            new.update((group[0].problem.id, group) for group in policy.probe(problems, keys.probe_size))
            return [p for p in problems if not p.checklist or (p.id in new and not self.is_gated(new[p.id]))]

        groups: dict[str, list[Rollout]] = defaultdict(list)  # the reasoning of each problem that got so far
        if keys.reasoning:
            reasoned = self.over.collect(policy, cast(Stream, _GatedStream(stream, count, gate)))
            for rollout in dict.fromkeys([*reasoned.rollouts, *(sample.rollout for sample in reasoned.samples)]):
                groups[rollout.problem.id].append(rollout)
        else:
            reasoned = Batch()
            groups.update((problem.id, []) for problem in gate(stream.draw(count)) if problem.checklist)

        kept = {name for name, group in groups.items() if name not in new or self.keeps(new[name], group)}
        for name, group in new.items():
            seen = perception(group)
            for rollout in groups[name]:
                rollout.notes["perception"] = seen
                rollout.advantage = rollout.advantage * self.weight(seen) if name in kept else 0.0
            batch.rollouts += group
            batch.samples += self.credit(group) if name in kept else []

        dropped = new.keys() - kept
        batch.rollouts += reasoned.rollouts
        batch.asides += reasoned.asides
        batch.samples += [sample for sample in reasoned.samples if sample.rollout.problem.id not in dropped]
        for name, values in reasoned.metrics.items():
            batch.metrics.setdefault(name, []).extend(values)
        probes |= new
        return len(kept)

    def is_gated(self, probes: list[Rollout]) -> bool:
        """Step 2."""
        return self.keys.gate and perception(probes) == 0

    def keeps(self, probes: list[Rollout], reasoning: list[Rollout]) -> bool:
        """Step 3: whether P or R is strictly between 0 and 1."""
        is_mixed = len({rollout.correct for rollout in reasoning if not rollout.is_retry}) > 1
        return not self.keys.soft_filter or is_mixed or 0 < perception(probes) < 1

    def weight(self, seen: float) -> float:
        """Step 4, for the reasoning path."""
        bound = self.keys.reweight_bound
        return {"min": min(seen, bound), "max": max(seen, bound), "none": 1.0}[self.keys.reweight]

    def credit(self, probes: list[Rollout]) -> list[Sample]:
        """Step 4, for the perception path: a token mean with a denominator of its own, times its weight in J."""
        keys = self.keys
        term = TokenClip(keys.probe_clip_low, keys.probe_clip_high, name="perception")
        for rollout, advantage in zip(probes, z_scores([rollout.reward for rollout in probes], ddof=1), strict=True):
            rollout.advantage = float(advantage)
        return [Sample(rollout, term, np.full(rollout.length, keys.probe_weight), rollout.length) for rollout in probes]

    def measure(self, policy: Policy, batch: Batch, probes: Probes) -> dict[str, list[float]]:
        gated: list[float] = [self.is_gated(group) for group in probes.values()]
        metrics = {"gated": gated, "right_on_wrong_perception": []}
        for rollout in batch.rollouts:
            if rollout.correct and not rollout.is_retry and "perception" in rollout.notes:
                metrics["right_on_wrong_perception"].append(not any(r.correct for r in probes[rollout.problem.id]))
        if self.keys.reasoning and (size := getattr(self.keys, "group_size", None)):
            metrics["rollouts_saved"] = [size * sum(policy.world.concat(gated))]
        return metrics


def perception(probes: list[Rollout]) -> float:
    """P."""
    return fmean(rollout.reward for rollout in probes)


class _GatedStream:
    """To the wrapped method, a round looks like a step of its own, in which some problems never arrive."""

    def __init__(self, stream: Stream, per_step: int, gate: Callable[[list[Problem]], list[Problem]]) -> None:
        self._stream, self.per_step, self._gate, self._drawn_before = stream, per_step, gate, stream.drawn

    @property
    def drawn(self) -> int:
        return self._stream.drawn - self._drawn_before

    def draw(self, count: int | None = None) -> list[Problem]:
        return self._gate(self._stream.draw(self.per_step if count is None else count))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _wrapped(name: str | None) -> type[Method]:
    from . import method_class  # the package's table, which lists PEARL too

    try:
        found = Published if name is None else method_class(str(name))
    except InputError as error:
        raise InputError(str(error).replace("method.name", "method.over", 1)) from None
    if issubclass(found, PEARL | SFT) or found.Keys.writes_problems:
        raise InputError(f"method.over: {name} is no reasoning method; name one such as grpo or care")
    if issubclass(found, VisualSearch):
        raise InputError(f"method.over: {name} trains on searches that are no row's own, which no checklist can weigh")
    if hook := next((hook for hook in _STATE_HOOKS if getattr(found, hook) is not getattr(Method, hook)), None):
        raise InputError(f"method.over: {name} overrides {hook}, and PEARL wraps no method that has state or snapshots")
    return found


def _warn_if_blind(policy: Policy, probes: Probes) -> None:
    """Then no probe has a gradient and the gate lets nothing by, so the next step will be no better."""
    replies = [rollout for group in probes.values() for rollout in group]
    facts = policy.world.concat([(r.reward, r.well_formed) for r in replies])
    if facts and not any(reward for reward, _ in facts):
        warn(
            f"step {policy.step}: no checklist question was answered rightly, and "
            f"{fmean(is_formed for _, is_formed in facts):.0%} of the replies had the form <a1>…</a1>. So the probes "
            "teach nothing, and under the gate their problems get no reasoning. Teach the form by a cold start on "
            "traces with checklists, or change prompt.probe_template. The replies are in rollouts/, with the role probe"
        )
