"""CARE (arXiv 2512.19554): contrast a group's best rollout with its near misses, and let the nearest try a repair.

The arithmetic is in `advantage.py`. The defaults follow our own ablations, and docs/methods.md names each departure
from the paper. `configs/paper/care_3b.yaml` has the method as published.
"""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from .. import advantage
from ..data import Stream
from ..policy import Policy
from ..rollout import Batch, Rollout, Sample
from ..verifiers import THINK_OPEN, parse_reply
from .base import GroupKeys, Method


class CARE(Method):
    class Keys(GroupKeys):
        anchor: Literal["surest", "shortest"] = "surest"
        negatives: int = Field(default=4, ge=1)  # K
        positives: int = Field(default=1, ge=1)  # the anchor among them
        nearest: int = Field(default=6, ge=1)  # M
        negative_scale: float = Field(default=0.25, ge=0)  # s
        selection: Literal["nearest", "random", "mixed", "farthest"] = "nearest"
        rescale: bool = True  # by √(K/K′)
        repair: bool = False
        repair_from: Literal["cue", "no_cue", "scratch"] = "cue"
        repair_scale: float | None = Field(default=None, ge=0)  # s_refl; by default s / 2
        well_formed_first: bool = True
        rescue_gamma: float = Field(default=0.1, gt=0)  # γ
        rescue_strength: float = Field(default=0.0, ge=0)
        token_weights: Literal["region", "answer", "uniform", "unmasked"] = "uniform"
        think_weight: float = Field(default=0.005, ge=0)  # τ⁺
        reasoning_floor: float = Field(default=0.5, ge=0, lt=1)
        kl: float = Field(default=0, ge=0)

        @model_validator(mode="after")
        def _enough_to_choose_from(self) -> Self:
            if self.nearest < self.negatives:
                raise ValueError(
                    f"method.nearest ({self.nearest}) should be at least method.negatives ({self.negatives})"
                )
            return self

    keys: Keys

    def collect(self, policy: Policy, stream: Stream) -> Batch:
        groups = policy.sample(stream.draw(), self.keys.group_size, embed=True)
        subgroups = [self.select(group) for group in groups]  # each has its anchor first, then the nearest negative
        repairs = self.repair(policy, subgroups) if self.keys.repair else []
        return Batch(
            samples=[sample for subgroup in subgroups for sample in self.credit(subgroup)],
            rollouts=[rollout for group in groups for rollout in group] + repairs,
            metrics={"repair_success": [rollout.correct for rollout in repairs]},
        )

    def select(self, group: list[Rollout]) -> list[Rollout]:
        """Steps 1 and 2, or the rescue's choice."""
        keys = self.keys
        for rollout in group:
            _cast(rollout, "unused")
        well_formed = [rollout.well_formed or not keys.well_formed_first for rollout in group]
        distances = advantage.cosine_distances(np.array([rollout.embedding for rollout in group]))
        correct = [rollout.correct for rollout in group]
        if keys.anchor == "surest":
            first = advantage.surest_anchor(correct, well_formed, [rollout.logprobs for rollout in group])
        else:
            think_tokens = [rollout.notes["think_tokens"] for rollout in group]
            first = advantage.anchor(correct, well_formed, think_tokens, [int(_in_answer(r).sum()) for r in group])
        if first is None:
            first = advantage.pseudo_anchor([rollout.logprobs.sum() for rollout in group], well_formed)
            others = advantage.rescue_negatives(distances, first, keys.negatives)
        else:
            failures = [index for index, rollout in enumerate(group) if not rollout.correct]
            if keys.selection == "nearest":
                others = advantage.hard_negatives(distances, first, failures, keys.negatives, keys.nearest)
            else:
                others = advantage.ablated_negatives(distances, first, failures, keys.negatives, keys.selection)
        group[first].notes["role"] = "anchor" if group[first].correct else "pseudo_anchor"
        for index in others:
            group[index].notes["role"] = "negative"
        further = [rollout for rollout in group if others and rollout.correct and rollout is not group[first]]
        return [group[index] for index in (first, *others)] + [
            _cast(r, "positive") for r in further[: keys.positives - 1]
        ]

    def repair(self, policy: Policy, subgroups: list[list[Rollout]]) -> list[Rollout]:
        """Step 3, for all subgroups in one call of the sampler. Each repair takes its negative's place."""
        anchored = [subgroup for subgroup in subgroups if subgroup[0].correct and len(subgroup) > 1]
        misses = [subgroup[1] for subgroup in anchored]
        start = self.keys.repair_from
        cue = policy.chat.settings.repair_cue if start == "cue" else ""
        repairs = policy.extend(misses, [[] if start == "scratch" else with_cue(policy, miss, cue) for miss in misses])
        for subgroup, repair in zip(anchored, repairs, strict=True):
            subgroup[1].notes["role"] = "replaced"
            subgroup[1] = _cast(repair, "repaired" if repair.correct else "repair_failed")
        return repairs

    def credit(self, subgroup: list[Rollout]) -> list[Sample]:
        """Steps 4 to 6."""
        keys, s = self.keys, self.keys.negative_scale
        k = keys.negatives if keys.rescale else None
        if subgroup[0].correct:
            s_refl = s / 2 if keys.repair_scale is None else keys.repair_scale
            advantages = advantage.subgroup_advantages(
                rewards=[rollout.reward for rollout in subgroup],
                positive=[rollout.correct for rollout in subgroup],
                scales=[s_refl if rollout.notes["role"] == "repair_failed" else s for rollout in subgroup],
                k=k,
            )
        else:
            advantages = advantage.rescue_advantages(len(subgroup) - 1, k, keys.rescue_gamma, s, keys.rescue_strength)
        if not advantages.any():
            return []
        for rollout, value in zip(subgroup, advantages, strict=True):
            rollout.advantage = float(value)
        return [Sample(rollout, keys.term, self.weights(rollout)) for rollout in subgroup]

    def weights(self, rollout: Rollout) -> np.ndarray:
        """Step 6. Its ablations change which tokens count as the answer, and whose reasoning gets credit."""
        keys, how = self.keys, self.keys.token_weights
        in_answer = _in_answer(rollout)[rollout.chosen] | (how == "uniform")
        credited = how == "unmasked" or (how == "region" and rollout.correct)
        return advantage.region_weights(in_answer, credited, keys.think_weight, keys.reasoning_floor)


def with_cue(policy: Policy, miss: Rollout, cue: str) -> list[int]:
    """The miss's own ids up to the end of its reasoning, and then the cue, inside a think span that is still open."""
    end = parse_reply(miss.text).reasoning_end
    spoken = miss.offsets[: -1 if miss.stopped else None]
    kept = int((spoken[:, 1] <= end).sum())
    kept_end = spoken[kept - 1, 1] if kept else 0
    stub = miss.text[kept_end:end]  # in a token such as ".</", reasoning merges with its tag
    opening = [] if THINK_OPEN in miss.text[:end] else policy.encode(policy.chat.reply_lead + THINK_OPEN)
    return opening + miss.ids[:kept] + policy.encode(stub + cue)


def _cast(rollout: Rollout, role: str) -> Rollout:
    rollout.notes |= {"role": role, "think_tokens": int(rollout.overlapping(parse_reply(rollout.text).think).sum())}
    return rollout


def _in_answer(rollout: Rollout) -> np.ndarray:
    return rollout.overlapping(parse_reply(rollout.text).answer)
