"""RMSNorm. Torch has a fused kernel for a GPU; on a CPU it takes six passes, and keeps a second copy of its input."""

from typing import Any

import torch
from torch import Tensor, nn


class RMSNorm(nn.RMSNorm):
    eps: float

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == torch.float32 and torch.is_grad_enabled():
            return _Normed.apply(x, self.weight, self.eps)
        return super().forward(x)


class _Normed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = x.square().mean(-1, keepdim=True).add_(eps).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale = ctx.saved_tensors
        unit = x * scale
        by_weight = grad * unit
        # Scaling a row changes nothing, so the part of the gradient that lies along it is taken out.
        along = (by_weight @ weight)[..., None] / len(weight)
        grad_x = (grad * weight).addcmul_(unit, along, value=-1).mul_(scale)
        return grad_x, by_weight.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None, None
