"""ASL's `method.*` keys."""

from typing import ClassVar, Literal

from pydantic import Field

from ...envs.roles import Wording
from ..grpo import GRPO
from .phases import PhaseKeys


class ASLKeys(GRPO.Keys, PhaseKeys, Wording):
    writes_problems: ClassVar[bool] = True
    training_only = tuple(Wording.model_fields)  # the solver gets the bare question
    rl_only = (  # all but the prompts and `likeness`, which word the traces and leave some out
        *PhaseKeys.model_fields,
        *("weights", "tries", "checks", "most_rejections", "grounded", "harder_above"),
        *("pool_size", "real_share", "real_from_cycle"),
    )

    group_size: int = Field(default=4, ge=2)  # N
    kl: float = Field(default=0, ge=0)
    weights: Literal["shared", "separate"] = "shared"  # whether a role goes on from the last one's, or its own
    tries: int = Field(default=10, ge=2)  # M
    checks: int = Field(default=5, ge=0)  # verdicts on the generator's own answer
    most_rejections: int = Field(default=1, ge=0)
    grounded: bool = True  # the answer must be in what the generator retrieved
    likeness: float = Field(default=0.8, gt=0, le=1)
    harder_above: float = Field(default=0.5, ge=0, le=1)
    pool_size: int = Field(default=10_000, ge=1)
    real_share: float = Field(default=0, ge=0, le=1)
    real_from_cycle: int = Field(default=1, ge=1)
