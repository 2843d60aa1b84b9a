"""ASL's schedule: which role trains, and when its turn is over."""

from dataclasses import dataclass, replace
from statistics import fmean

from pydantic import Field

from ...envs.roles import GENERATOR, JUDGE, ROLES
from ...section import Section


class PhaseKeys(Section):
    generator_steps: int = Field(default=25, ge=1)  # a cycle of the defaults is a run of the default length
    judge_steps: int = Field(default=25, ge=1)
    solver_steps: int = Field(default=50, ge=1)
    plateau_steps: int = Field(default=0, ge=0)  # a window; 0: a phase ends by its steps alone
    plateau_gain: float = 0.01  # in mean reward, that a window must add to the one before
    freeze_generator: bool = False
    freeze_judge: bool = False

    def trains(self, role: str) -> bool:
        return not getattr(self, f"freeze_{role}", False)

    def most_steps(self, role: str) -> int:
        """A frozen generator still has a pool to fill. A frozen judge is only measured, which takes one step."""
        return 1 if role == JUDGE and self.freeze_judge else getattr(self, f"{role}_steps")


@dataclass(frozen=True)
class Phase:
    cycle: int = 1
    role: str = GENERATOR
    rewards: tuple[float, ...] = ()  # the mean of each of its steps so far

    def after(self, reward: float, keys: PhaseKeys, may_end: bool = True) -> "Phase":
        """The phase of the next step."""
        phase = replace(self, rewards=(*self.rewards, reward))
        if not (may_end and phase._is_over(keys)):
            return phase
        cycles, place = divmod(ROLES.index(self.role) + 1, len(ROLES))
        return Phase(self.cycle + cycles, ROLES[place])

    def _is_over(self, keys: PhaseKeys) -> bool:
        rewards, window = self.rewards, keys.plateau_steps
        if len(rewards) >= keys.most_steps(self.role):
            return True
        has_two_windows = keys.trains(self.role) and 0 < 2 * window <= len(rewards)
        return has_two_windows and fmean(rewards[-window:]) - fmean(rewards[-2 * window : -window]) < keys.plateau_gain
