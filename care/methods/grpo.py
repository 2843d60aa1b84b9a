"""GRPO (arXiv 2402.03300): every rollout of a group is trained, by its reward's z-score in the group.

`method.advantage=path/to/file.py:function` replaces the z-score, and its keyword-only parameters become config keys.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..advantage import z_scores
from ..data import Stream
from ..errors import InputError
from ..plugins import configured, with_keys_of
from ..policy import Policy
from ..rollout import Batch, Rollout, Sample
from ..section import Section
from .base import GroupKeys, Method


def group_z_scores(group: Sequence[Rollout]) -> np.ndarray:
    return z_scores([rollout.reward for rollout in group], ddof=1)


class GRPO(Method):
    class Keys(GroupKeys):
        advantage: str | None = None

    def __init__(self, keys: Keys) -> None:
        super().__init__(keys)
        self.advantage = configured(keys.advantage, keys) if keys.advantage else group_z_scores

    @classmethod
    def keys_for(cls, section: dict[str, Any]) -> type[Section]:
        return with_keys_of(section.get("advantage"), "method.advantage", cls.Keys)

    def collect(self, policy: Policy, stream: Stream) -> Batch:
        batch = Batch()
        for group in policy.sample(stream.draw(), self.keys.group_size):
            advantages = np.asarray(self.advantage(group), dtype=np.float64)
            if advantages.shape != (len(group),) or not np.isfinite(advantages).all():
                raise InputError(f"{self.keys.advantage} must return {len(group)} finite numbers, not {advantages}")
            for rollout, advantage in zip(group, advantages, strict=True):
                rollout.advantage = float(advantage)
                batch.samples.append(Sample.sequence_mean(rollout, self.keys.term))
            batch.rollouts += group
        return batch
