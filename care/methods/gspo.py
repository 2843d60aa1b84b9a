"""GSPO (arXiv 2507.18071): GRPO with one ratio for a whole rollout, clipped tightly, and no KL.

With one update a step every ratio is 1, and it is GRPO without the KL: set `optim.updates_per_step` above 1.
"""

from pydantic import Field

from .base import Objective
from .grpo import GRPO


class GSPO(GRPO):
    class Keys(GRPO.Keys):
        objective: Objective = "sequence_clip"
        clip_low: float = Field(default=3e-4, ge=0, le=1)
        clip_high: float = Field(default=4e-4, ge=0)
        kl: float = Field(default=0, ge=0)
