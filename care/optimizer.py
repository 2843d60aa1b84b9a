"""AdamW on this rank's shards, by torch's fused kernel. Its moments exist from the start, and may rest on the host."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from .config import OptimConfig
from .sharding import local


class AdamW:
    def __init__(self, weights: Mapping[str, Tensor], config: OptimConfig, offload: bool = False) -> None:
        self.weights, self.config, self.offload = weights, config, offload
        # Sharded as their weights are. A checkpoint reads and writes all of these in place.
        self.state = {"steps": torch.zeros(())} | {
            f"{moment}.{name}": torch.zeros_like(weight).to("cpu" if offload else weight.device)
            for name, weight in weights.items()
            for moment in ("mean", "square")
        }

    def reset(self) -> None:
        for tensor in self.state.values():
            local(tensor).zero_()

    @torch.no_grad()
    def step(self, lr: float) -> None:
        names = [name for name, weight in self.weights.items() if weight.grad is not None and local(weight).numel()]
        for part in [[name] for name in names] if self.offload else [names]:
            weights = [self.weights[name] for name in part]
            device = next(iter(self.weights.values())).device
            resting = [local(self.state[f"{moment}.{name}"]) for moment in ("mean", "square") for name in part]
            moments = [moment.to(device, copy=self.offload) for moment in resting]
            adamw(
                [local(weight) for weight in weights],
                [local(weight.grad) for weight in weights if weight.grad is not None],
                moments[: len(part)],
                moments[len(part) :],
                [],
                list(self.state["steps"].to(device).repeat(len(part))),  # copies, which it counts up
                fused=True,
                amsgrad=False,
                maximize=False,
                beta1=self.config.beta1,
                beta2=self.config.beta2,
                lr=lr,
                weight_decay=self.config.weight_decay,
                eps=1e-8,
            )
            if self.offload:
                for home, moment in zip(resting, moments, strict=True):
                    home.copy_(moment)
        self.state["steps"] += 1

    def zero_grad(self) -> None:
        for weight in self.weights.values():
            weight.grad = None  # freed, so that the sampler's cache has the room
