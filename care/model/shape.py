"""What the decoder needs from a transformers config. What it does not cover is refused by name."""

from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from .rope import axes_in_runs, axes_in_turn, frequencies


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
    qk_norm: bool
    norm_eps: float
    rope_frequencies: tuple[float, ...]
    rope_axes: tuple[int, ...]  # the axis of position that each frequency reads
    context: int

    @property
    def fused(self) -> dict[str, dict[str, int]]:
        """Matrices that are one here and several upstream, with the rows of each part."""
        kv = self.kv_heads * self.head_dim
        return {
            "qkv_proj": {"q_proj": self.heads * self.head_dim, "k_proj": kv, "v_proj": kv},
            "gate_up_proj": {"gate_proj": self.mlp_width, "up_proj": self.mlp_width},
        }


def read_shape(path: str, config: Any) -> Shape:
    text = config.get_text_config()
    kind = text.model_type
    if kind not in ("llama", "qwen2", "qwen3", "qwen2_5_vl_text", "qwen3_vl_text"):
        raise InputError(f"{path}: the decoder {kind!r} is not supported")
    rope = text.rope_parameters
    unsupported = {
        f"the rope type {rope['rope_type']!r}": rope["rope_type"] not in ("default", "mrope", "llama3"),
        "a partial rope": rope.get("partial_rotary_factor", 1) != 1,
        f"the activation {text.hidden_act!r}": text.hidden_act != "silu",
        "sliding-window attention": "sliding_attention" in (getattr(text, "layer_types", None) or ()),
        "a bias on every projection": getattr(text, "attention_bias", False) or getattr(text, "mlp_bias", False),
        "a quantised checkpoint": getattr(config, "quantization_config", None),
    }
    for feature, present in unsupported.items():
        if present:
            raise InputError(f"{path}: {feature} is not supported")

    head_dim = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    if kind == "qwen2_5_vl_text":
        axes = axes_in_runs(rope.get("mrope_section", (16, 24, 24)))
    elif kind == "qwen3_vl_text":
        axes = axes_in_turn(rope.get("mrope_section", (24, 20, 20)), head_dim // 2)
    else:
        axes = axes_in_runs([head_dim // 2])
    return Shape(
        vocab=text.vocab_size,
        width=text.hidden_size,
        mlp_width=text.intermediate_size,
        layers=text.num_hidden_layers,
        heads=text.num_attention_heads,
        kv_heads=text.num_key_value_heads,
        head_dim=head_dim,
        qkv_bias=kind.startswith("qwen2"),
        qk_norm=kind.startswith("qwen3"),
        norm_eps=text.rms_norm_eps,
        rope_frequencies=frequencies(head_dim, rope),
        rope_axes=axes,
        context=text.max_position_embeddings,
    )
