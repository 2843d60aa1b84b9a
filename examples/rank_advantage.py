"""Your own advantage: care-train --config tiny method.name=grpo method.advantage=examples/rank_advantage.py:by_rank

It gets one group of scored rollouts and returns a number for each. Keyword-only parameters are config keys, so
`method.brevity=0` works, and a mistyped one is refused.
"""

import numpy as np

from care.rollout import Rollout


def by_rank(group: list[Rollout], *, brevity: float = 0.05) -> np.ndarray:
    """How many of its group a rollout beats, less how many beat it. Of two right answers, the shorter wins."""
    longest = max(rollout.length for rollout in group)
    merit = np.array([rollout.reward - brevity * rollout.correct * rollout.length / longest for rollout in group])
    return np.sign(merit[:, None] - merit[None, :]).sum(axis=1) / (len(group) - 1)
