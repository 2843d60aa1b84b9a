"""Matrix products, by the fastest fp32 kernel that torch ships.

On x86 `F.linear` calls MKL, which is slow on the few rows of a decoding step; oneDNN, on weights in its own layout, is
not. On many rows MKL is a little faster with AVX2, and half as fast on an AMD processor with AVX-512. The choice is a
fixed rule and not a timing, so that a run repeats bit for bit.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_VECTORS = torch.backends.cpu.get_cpu_capability()
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and _VECTORS.startswith("AVX")
_SMALLEST = 1 << 17  # below this many weights, setting up the call costs more than the product

Origin = tuple[Callable[[Tensor], Tensor], Tensor]  # a cheap function, and what it made a layer's input from


def _suits_onednn(weight: Tensor) -> bool:
    return _HAS_ONEDNN and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _SMALLEST


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, outside autograd."""
    if weight.is_mkldnn or (_VECTORS == "AVX512" and x.numel() and _suits_onednn(weight)):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, origin: Origin | None) -> Tensor:
        ctx.make, source = origin or (Tensor.detach, x)
        ctx.save_for_backward(source, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        source, weight = ctx.saved_tensors
        rows = grad.flatten(0, -2)
        return (
            product(grad, weight.T) if ctx.needs_input_grad[0] else None,
            product(rows.T, ctx.make(source).flatten(0, -2).T) if ctx.needs_input_grad[1] else None,
            rows.sum(0) if ctx.needs_input_grad[2] else None,
            None,
        )


class Linear(nn.Linear):
    def forward(self, x: Tensor, origin: Origin | None = None) -> Tensor:
        """Given an `origin`, the backward pass may make x again, so that it need not be kept."""
        weight = self.weight
        if not torch.is_grad_enabled():
            return product(x, weight, self.bias)
        return _Product.apply(x, weight, self.bias, origin) if _suits_onednn(weight) else F.linear(x, weight, self.bias)

    @torch.no_grad()
    def hold(self, weight: Tensor) -> None:
        """Take this weight, in the layout that `product` reads fastest. The layer then cannot train."""
        if _suits_onednn(weight):
            self.weight = nn.Parameter(torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 16), False)
        elif weight is not self.weight:
            self.weight.copy_(weight)


def adopt_linears(module: nn.Module) -> None:
    """Make a transformers module use `Linear`. Its parameters and their names stay."""
    for child in module.modules():
        if type(child) is nn.Linear:
            child.__class__ = Linear
