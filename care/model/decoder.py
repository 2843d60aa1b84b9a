"""A Llama, Qwen2 or Qwen3 decoder over flat rows: one forward for prefill, decoding and training.

Names are upstream's, except that q, k, v and gate, up are each one matrix here; `weights.py` joins and splits them.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .linear import Linear
from .norm import RMSNorm
from .rope import Rope, rotate
from .shape import Shape


class SelfAttention(nn.Module):
    def __init__(self, shape: Shape, layer: int) -> None:
        super().__init__()
        self.shape, self.layer = shape, layer
        self.qkv_proj = Linear(shape.width, (shape.heads + 2 * shape.kv_heads) * shape.head_dim, bias=shape.qkv_bias)
        self.o_proj = Linear(shape.heads * shape.head_dim, shape.width, bias=False)
        if shape.qk_norm:
            self.q_norm, self.k_norm = (RMSNorm(shape.head_dim, shape.norm_eps) for _ in "qk")

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, attention: Attention) -> Tensor:
        heads, kv_heads = self.shape.heads, self.shape.kv_heads
        qkv = self.qkv_proj(x).view(len(x), -1, self.shape.head_dim)
        if self.shape.qk_norm:
            q, k, v = qkv.split_with_sizes([heads, kv_heads, kv_heads], dim=1)
            q, k = rotate(self.q_norm(q), cos, sin), rotate(self.k_norm(k), cos, sin)
        else:
            qk, v = qkv.split_with_sizes([heads + kv_heads, kv_heads], dim=1)
            q, k = rotate(qk, cos, sin).split_with_sizes([heads, kv_heads], dim=1)
        return self.o_proj(attention(self.layer, q, k, v).flatten(1))


def _gated(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return F.silu(gate).mul_(up)


class _Gated(torch.autograd.Function):
    """It keeps only its input for the backward pass, which spares an eighth of a layer's activations."""

    @staticmethod
    def forward(ctx: Any, gate_up: Tensor) -> Tensor:
        ctx.save_for_backward(gate_up)
        return _gated(gate_up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        gate, up = ctx.saved_tensors[0].chunk(2, dim=-1)
        return torch.cat([torch.ops.aten.silu_backward(grad * up, gate), F.silu(gate).mul_(grad)], dim=-1)


class MLP(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate_up_proj = Linear(shape.width, 2 * shape.mlp_width, bias=False)
        self.down_proj = Linear(shape.mlp_width, shape.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate_up = self.gate_up_proj(x)
        return self.down_proj((_Gated.apply if torch.is_grad_enabled() else _gated)(gate_up), (_gated, gate_up))


class Layer(nn.Module):
    def __init__(self, shape: Shape, layer: int) -> None:
        super().__init__()
        self.input_layernorm = RMSNorm(shape.width, shape.norm_eps)
        self.self_attn = SelfAttention(shape, layer)
        self.post_attention_layernorm = RMSNorm(shape.width, shape.norm_eps)
        self.mlp = MLP(shape)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, attention: Attention) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, attention)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(shape.vocab, shape.width)
        self.rope = Rope(shape.rope_frequencies, shape.rope_axes)
        self.layers = nn.ModuleList(Layer(shape, layer) for layer in range(shape.layers))
        self.norm = RMSNorm(shape.width, shape.norm_eps)

    def forward(
        self, x: Tensor, positions: Tensor, attention: Attention, deepstack: Sequence[tuple[Tensor, Tensor]] = ()
    ) -> Tensor:
        """Embeddings [rows, width] at positions [3, rows] -> last-layer states [rows, width]

        `deepstack` has, for each of the first layers, some rows and what is added to them after it.
        """
        cos, sin = self.rope(positions, x.dtype)
        for depth, layer in enumerate(self.layers):
            x = layer(x, cos, sin, attention)
            if depth < len(deepstack):
                x = x.index_add(0, *deepstack[depth])
        return self.norm(x)
