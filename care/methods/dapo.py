"""DAPO (arXiv 2503.14476): GRPO that trains only on groups with both right and wrong rollouts, and draws until it has
enough of them. It also clips higher, averages over tokens, has no KL, and penalises replies that near the cap.
"""

from pydantic import Field

from ..data import Stream
from ..policy import Policy
from ..rollout import Batch, Rollout
from .grpo import GRPO, Average


class DAPO(GRPO):
    class Keys(GRPO.Keys):
        clip_high: float = Field(default=0.28, ge=0)
        kl: float = Field(default=0, ge=0)
        average: Average = "token"
        rounds: int = Field(default=4, ge=1)
        overlong_tokens: int | None = Field(default=None, ge=0)  # B; by default a fifth of the cap, as in the paper

    keys: Keys

    def collect(self, policy: Policy, stream: Stream) -> Batch:
        cap, wanted = policy.decoding.max_tokens, stream.per_step
        buffer = cap // 5 if self.keys.overlong_tokens is None else self.keys.overlong_tokens
        groups: list[list[Rollout]] = []
        mixed: list[int] = []  # their places in the order of drawing, on all ranks
        rounds = 0
        while len(mixed) < wanted and rounds < self.keys.rounds and has_more(stream):
            count = refill(wanted, len(mixed), stream.drawn)
            groups += policy.sample(stream.draw(count), self.keys.group_size)
            mixed = sorted(policy.world.concat([group[0].problem.order for group in groups if _is_mixed(group)]))
            rounds += 1

        batch, kept = Batch(metrics={"rounds": [rounds], "batch_filled": [min(len(mixed) / wanted, 1)]}), mixed[:wanted]
        for group in groups:
            for rollout in group:
                rollout.reward -= overlong_penalty(rollout.length, cap, buffer)
            batch.rollouts += group
            if group[0].problem.order in kept:
                batch.samples += self.credit(group, cap)
        return batch


def refill(wanted: int, found: int, drawn: int) -> int:
    """As many problems as should fill the batch at the rate so far, so that few are sampled in vain."""
    return min(wanted, -(-(wanted - found) * drawn // found)) if found else wanted


def has_more(stream: Stream) -> bool:
    """A problem comes once in a step, so a small data set runs out."""
    return stream.drawn < len(stream.problems)


def overlong_penalty(length: int, cap: int, buffer: int) -> float:
    """From 0 to 1 across the last `buffer` tokens before the cap."""
    return max(length - (cap - buffer), 0) / buffer if buffer else 0.0


def _is_mixed(group: list[Rollout]) -> bool:
    return len({rollout.correct for rollout in group}) > 1
