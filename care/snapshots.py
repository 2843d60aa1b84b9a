"""Frozen copies of the weights that train, with which a method can sample in place of the learner's.

They take no device memory. This rank's shards wait on the host, and go into the sampler's copy when they are wanted.
What does not train is never copied, so with LoRA a snapshot is the adapters alone. All ranks must make every call.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from .learner import Learner
from .sharding import local

type Weights = dict[str, Tensor]
_PREFIX, _LEARNER = "snapshot-", "learner"  # of a checkpoint's parts


class Snapshots:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.held: dict[str, Weights] = {}
        self.model: str | None = None  # while this one is held, it is what the run validates and exports
        self._sampled: Weights | None = None  # what the sampler has, if not the learner's own

    def keep(self, *names: str) -> None:
        """Freeze the learner's weights as they are now. The names share one copy, in fp32 so that it can train on."""
        copy = {name: weight.detach().to("cpu", copy=True) for name, weight in self.learner.trained.items()}
        self.held |= dict.fromkeys(names, copy)

    def train(self, name: str, restore: bool) -> None:
        """The name now stands for the learner's weights, which `restore` first sets to the snapshot's.

        The optimiser starts anew, since the moments of one task's gradients say nothing of another's.
        """
        snapshot = self.held.pop(name)
        self.learner.optimizer.reset()
        if restore:
            with torch.no_grad():
                for key, weight in self.learner.trained.items():
                    local(weight).copy_(local(snapshot[key]))
            self._sampled = {}  # which is nobody's, so the next `use` refreshes it

    def use(self, name: str | None = None) -> None:
        """Sample with this snapshot from now on, or if none is held by that name, with the learner's weights."""
        weights = self.held.get(name) if name else None
        if weights is not self._sampled:
            with self.learner.world.on_the_device():
                self.learner.refresh_replica(weights)
            self._sampled = weights

    def parts(self) -> dict[str, Weights]:
        """For a checkpoint, whose `weights` are always the run's model."""
        own = {name: weight.detach() for name, weight in self.learner.trained.items()}
        parts = {"weights" if name == self.model else _PREFIX + name: weights for name, weights in self.held.items()}
        return parts | {_LEARNER if "weights" in parts else "weights": own}

    def make_room(self, parts: Iterable[str]) -> None:
        """So that `parts()` has somewhere to read each of a checkpoint's."""
        for part in parts:
            if part.startswith(_PREFIX):
                self.keep(part.removeprefix(_PREFIX))
            elif part == _LEARNER and self.model:
                self.keep(self.model)
