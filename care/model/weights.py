"""Read and write safetensors under upstream's names, so that stock transformers loads what we export."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers.initialization import no_init_weights

from ..errors import InputError
from .chat import Chat
from .decoder import Shape
from .source import SMALL_FILES, Source, read_json
from .vlm import Model


@torch.no_grad()
def load_model(chat: Chat, device: torch.device, train_tower: bool = False) -> Model:
    source = chat.source
    stored: dict[str, Any] = {}
    for file in source.weight_files():
        try:
            handle = safe_open(file, "pt")
        except SafetensorError as error:
            raise InputError(f"{file}: damaged or incomplete ({error})") from None
        stored |= dict.fromkeys(handle.keys(), handle)

    tied = getattr(source.config, "tie_word_embeddings", False) or (
        getattr(source.config.text_config, "tie_word_embeddings", False) and "lm_head.weight" not in stored
    )
    with no_init_weights():
        model = Model(source.shape, source.family.Tower(source.config), chat.banned_ids, tied)
    for name, weight in model.named_parameters():
        for spellings, part in _upstream(source, name, weight):
            key = next((key for key in spellings if key in stored), None)
            if key is None:
                raise InputError(f"{source.path}: the weight {spellings[0]} is missing")
            value = stored[key].get_tensor(key)
            if value.shape != part.shape:
                raise InputError(f"{source.path}: {key} is {list(value.shape)}; config.json implies {list(part.shape)}")
            part.copy_(value)
    model.tower.requires_grad_(train_tower)
    return model.to(device).eval()  # no dropout: the learner must see the distribution that was sampled


def export(chat: Chat, weights: Iterable[tuple[str, Tensor]], folder: Path) -> None:
    """The source's config, tokenizer and templates, our prompt settings, and the weights in full precision."""
    source = chat.source
    folder.mkdir(parents=True)
    for pattern in SMALL_FILES:
        for file in source.folder.glob(pattern):
            if not file.name.endswith(".index.json"):
                shutil.copyfile(file, folder / file.name)
    config = read_json(folder / "config.json")
    for section in (config, config.get("text_config", {}), config.get("vision_config", {})):
        section.pop("torch_dtype", None)
        section["dtype"] = (
            "float32"  # transformers loads in this type, and half precision would round the training away
        )
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    chat.save(folder)
    tensors = {
        names[0]: part for name, weight in weights for names, part in _upstream(source, name, weight.detach().cpu())
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def _upstream(source: Source, name: str, weight: Tensor) -> list[tuple[list[str], Tensor]]:
    """One of our parameters as upstream's: for each, the names that it may have on disk, and a view of it."""
    section, rest = name.split(".", 1)
    parts = {rest: weight}
    for fused, sizes in _fused(source.shape).items():
        if section == "decoder" and fused in rest:
            views = weight.split(list(sizes.values()))
            parts = {rest.replace(fused, single): view for single, view in zip(sizes, views, strict=True)}
    return [([prefix + key for prefix in source.family.PREFIXES[section]], view) for key, view in parts.items()]


def _fused(shape: Shape) -> dict[str, dict[str, int]]:
    kv = shape.kv_heads * shape.head_dim
    return {
        "qkv_proj": {"q_proj": shape.heads * shape.head_dim, "k_proj": kv, "v_proj": kv},
        "gate_up_proj": {"gate_proj": shape.mlp_width, "up_proj": shape.mlp_width},
    }
