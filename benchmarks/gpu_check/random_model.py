"""A Qwen2.5-VL folder of a given size with random weights, made offline."""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file

from care.model.source import locate, read_json
from care.model.tiny import tiny_folder
from care.model.weights import empty_model, upstream

_FILE_BYTES = 2 << 30


@dataclass(frozen=True)
class Sizes:
    vocab: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    tied: bool
    tower_layers: int = 32
    tower_width: int = 1280
    tower_mlp_width: int = 3420
    tower_heads: int = 16


REAL = {
    "Qwen2.5-VL-3B": Sizes(151936, 2048, 11008, 36, 16, 2, tied=True),
    "Qwen2.5-VL-7B": Sizes(152064, 3584, 18944, 28, 28, 4, tied=False),
}
SMALL = Sizes(2000, 64, 96, 2, 4, 2, True, tower_layers=2, tower_width=32, tower_mlp_width=44, tower_heads=2)


def describe(sizes: Sizes, folder: Path) -> None:
    """All but the weights. The tokenizer is that of `builtin:tiny`, with words added so that any id can be drawn."""
    shutil.copytree(tiny_folder(), folder, ignore=shutil.ignore_patterns("*.safetensors"))
    tokenizer = read_json(folder / "tokenizer.json")
    words = tokenizer["model"]["vocab"]
    words |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    words |= {f"Ġw{id}": id for id in range(len(words), sizes.vocab - 256)}  # the real ones have spare rows too
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    config, eighth = read_json(folder / "config.json"), sizes.width // sizes.heads // 16
    config["tie_word_embeddings"] = sizes.tied
    config["text_config"] |= {
        "vocab_size": sizes.vocab,
        "hidden_size": sizes.width,
        "intermediate_size": sizes.mlp_width,
        "num_hidden_layers": sizes.layers,
        "layer_types": ["full_attention"] * sizes.layers,
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.kv_heads,
        "rms_norm_eps": 1e-6,
    }
    config["text_config"]["rope_parameters"] |= {"rope_theta": 1e6, "mrope_section": [n * eighth for n in (2, 3, 3)]}
    config["vision_config"] |= {
        "depth": sizes.tower_layers,
        "hidden_size": sizes.tower_width,
        "intermediate_size": sizes.tower_mlp_width,
        "num_heads": sizes.tower_heads,
        "out_hidden_size": sizes.width,
        "window_size": 112,
        "fullatt_block_indexes": sorted({*range(7, sizes.tower_layers, 8), sizes.tower_layers - 1}),
    }
    (folder / "config.json").write_text(json.dumps(config))


def write_weights(folder: Path, device: torch.device) -> None:
    """In bf16, drawn on the device. Norms and biases are not left at 1 and 0, which would hide one that was dropped."""
    source, generator = locate(str(folder)), torch.Generator(device).manual_seed(0)
    files: dict[str, dict[str, torch.Size]] = {}
    written = 0
    for name, weight in empty_model(source).named_parameters():
        for keys, part in upstream(source, name, weight):
            files.setdefault(f"model-{written // _FILE_BYTES:05}.safetensors", {})[keys[0]] = part.shape
            written += 2 * part.numel()

    def draw(key: str, shape: torch.Size) -> torch.Tensor:
        mean, spread = (key.endswith("weight"), 0.1) if len(shape) == 1 else (0, math.prod(shape[1:]) ** -0.5)
        return torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(mean, spread, generator=generator).cpu()

    for file, shapes in files.items():
        save_file({key: draw(key, shape) for key, shape in shapes.items()}, folder / file, metadata={"format": "pt"})
    places = {key: file for file, shapes in files.items() for key in shapes}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
