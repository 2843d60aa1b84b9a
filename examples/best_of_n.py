"""Your own method: care-train --config tiny method.name=examples/best_of_n.py:BestOfN method.keep=2"""

from care.data import Stream
from care.loss import Likelihood
from care.methods import Method
from care.policy import Policy
from care.rollout import Batch, Sample


class BestOfN(Method):
    """Rejection sampling: imitate the shortest right replies to each problem."""

    class Keys(Method.Keys):
        tries: int = 8
        keep: int = 1

    def collect(self, policy: Policy, stream: Stream) -> Batch:
        batch = Batch()
        for group in policy.sample(stream.draw(), self.keys.tries):
            batch.rollouts += group
            right = sorted((rollout for rollout in group if rollout.correct), key=lambda rollout: rollout.length)
            for rollout in right[: self.keys.keep]:
                rollout.advantage = 1.0
                batch.samples.append(Sample.token_mean(rollout, Likelihood()))
        return batch
