"""LoRA (arXiv 2106.09685) on every matrix of the decoder's layers.

The sampler runs the adapters unmerged. Merging would need a second copy of the frozen weights, and in half precision
it would round most of a small update away.
"""

import zlib
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .linear import Linear, Origin
from .shape import Shape


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    seed: int = 0

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def initial(self, name: str, shape: torch.Size) -> Tensor:
        """B is zero, so that training starts from the base model. A is as in PEFT, and the same on every rank."""
        if name.endswith("lora_B"):
            return torch.zeros(shape)
        generator = torch.Generator().manual_seed(zlib.crc32(f"{self.seed} {name}".encode()))
        bound = shape[1] ** -0.5
        return torch.empty(shape).uniform_(-bound, bound, generator=generator)


class Adapted(Linear):
    """Each part of a fused matrix has an adapter of its own, as it has upstream. Their A's and B's are stacked."""

    def __init__(self, base: Linear, parts: list[int], lora: Lora) -> None:
        super().__init__(base.in_features, base.out_features, bias=base.bias is not None)
        self.requires_grad_(False)
        self.parts, self.scale = parts, lora.scale
        self.lora_A = nn.Parameter(torch.empty(len(parts) * lora.rank, base.in_features))
        self.lora_B = nn.Parameter(torch.empty(base.out_features, lora.rank))

    def forward(self, x: Tensor, origin: Origin | None = None) -> Tensor:
        """The adapter keeps x, whatever its origin."""
        return torch.addmm(
            super().forward(x), F.linear(x, self.lora_A), _up(self.lora_B, self.parts).T, alpha=self.scale
        )

    def merged(self, weight: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.addmm(weight.float(), _up(b, self.parts), a, alpha=self.scale)


def add_adapters(layers: nn.Module, shape: Shape, lora: Lora) -> None:
    for name, module in list(layers.named_modules()):
        if isinstance(module, Linear):
            parts = shape.fused.get(name.rpartition(".")[2], {name: module.out_features})
            layers.set_submodule(name, Adapted(module, list(parts.values()), lora))


def _up(b: Tensor, parts: list[int]) -> Tensor:
    """[out, rank] -> [out, parts · rank]"""
    return b if len(parts) == 1 else torch.block_diag(*b.split(parts))
