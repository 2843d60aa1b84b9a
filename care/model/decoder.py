"""A Llama or Qwen2 decoder over flat rows: one forward for prefill, decoding and training.

Names are upstream's, except that q, k, v and gate, up are each one matrix here; `weights.py` joins and splits them.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .linear import Linear
from .rope import Rope, rotate


@dataclass(frozen=True)
class Shape:
    vocab: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    qkv_bias: bool
    norm_eps: float
    rope_theta: float
    rope_sections: tuple[int, ...] | None
    context: int


class SelfAttention(nn.Module):
    def __init__(self, shape: Shape, layer: int) -> None:
        super().__init__()
        self.shape, self.layer = shape, layer
        self.qkv_proj = Linear(shape.width, (shape.heads + 2 * shape.kv_heads) * shape.head_dim, bias=shape.qkv_bias)
        self.o_proj = Linear(shape.heads * shape.head_dim, shape.width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, attention: Attention) -> Tensor:
        heads, kv_heads = self.shape.heads, self.shape.kv_heads
        qkv = self.qkv_proj(x).view(len(x), -1, self.shape.head_dim)
        qk, v = qkv.split_with_sizes([heads + kv_heads, kv_heads], dim=1)
        q, k = rotate(qk, cos, sin).split_with_sizes([heads, kv_heads], dim=1)
        return self.o_proj(attention(self.layer, q, k, v).flatten(1))


class MLP(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate_up_proj = Linear(shape.width, 2 * shape.mlp_width, bias=False)
        self.down_proj = Linear(shape.mlp_width, shape.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(x).chunk(2, dim=-1)
        return self.down_proj(F.silu(gate) * up)


class Layer(nn.Module):
    def __init__(self, shape: Shape, layer: int) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.self_attn = SelfAttention(shape, layer)
        self.post_attention_layernorm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.mlp = MLP(shape)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, attention: Attention) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, attention)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(shape.vocab, shape.width)
        self.rope = Rope(shape.head_dim, shape.rope_theta, shape.rope_sections)
        self.layers = nn.ModuleList(Layer(shape, layer) for layer in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, shape.norm_eps)

    def forward(self, x: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        """Embeddings [rows, width] at positions [3, rows] -> last-layer states [rows, width]"""
        cos, sin = self.rope(positions)
        for layer in self.layers:
            x = layer(x, cos, sin, attention)
        return self.norm(x)
