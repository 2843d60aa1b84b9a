"""Write trained weights so that stock transformers, or PEFT, loads them. No model needs to be in memory."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from ..files import share_as_its_folder
from .chat import Chat
from .lora import Adapted, Lora
from .source import SMALL_FILES, Source, read_json
from .weights import Stored, empty_model, upstream

_FILE_BYTES = 4 << 30  # which is also about as much as an export holds in memory


def export(chat: Chat, trained: Mapping[str, Tensor], folder: Path, lora: Lora | None = None) -> None:
    """The source's config, tokenizer and templates, our prompt settings, and the weights, with any adapters merged.

    What was trained is in fp32, and the rest is as the source has it. `trained` may read each tensor when asked.
    """
    source, stored = chat.source, Stored(chat.source)
    folder.mkdir(parents=True)
    _copy_small_files(source, folder)
    chat.save(folder)
    model = empty_model(source, lora=lora)

    def final(name: str) -> Tensor:
        if name in trained:
            return trained[name].detach().cpu()
        weight, owner = stored.read(name, model.get_parameter(name).shape), name.removesuffix(".weight")
        if owner != name and isinstance(module := model.get_submodule(owner), Adapted):
            return module.merged(weight, *(trained[f"{owner}.lora_{side}"].detach().cpu() for side in "AB"))
        return weight

    shards: list[list[str]] = [[]]
    used = total = 0
    for name, weight in model.named_parameters():
        if ".lora_" not in name:
            if used and used + weight.nbytes > _FILE_BYTES:
                shards.append([])
                used = 0
            shards[-1].append(name)
            used += weight.nbytes
    places: dict[str, str] = {}
    for number, names in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else "model.safetensors"
        tensors = {keys[0]: part for name in names for keys, part in upstream(source, name, final(name))}
        _save(tensors, folder / file)
        places |= dict.fromkeys(tensors, file)
        total += sum(tensor.nbytes for tensor in tensors.values())
    if len(shards) > 1:
        index = {"metadata": {"total_size": total}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


def export_adapter(source: Source, trained: Mapping[str, Tensor], folder: Path, lora: Lora) -> None:
    """In PEFT's format, which names modules as transformers does in memory. A trained tower goes in whole."""
    folder.mkdir(parents=True)
    tensors = {
        f"base_model.model.{keys[-1]}{'.weight' if '.lora_' in name else ''}": part
        for name in trained
        for keys, part in upstream(source, name, trained[name].detach().cpu())
    }
    _save(tensors, folder / "adapter_model.safetensors")
    prefixes = source.family.PREFIXES
    towers = {prefixes["tower"][-1] + name.split(".")[1] for name in trained if name.startswith("tower.")}
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": source.path,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": re.escape(prefixes["decoder"][-1]) + r"layers\.\d+\.\w+\.\w+_proj",
        "modules_to_save": sorted(towers) or None,
        "inference_mode": True,
    }
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2))


def _save(tensors: dict[str, Tensor], file: Path) -> None:
    save_file(tensors, file, metadata={"format": "pt"})
    share_as_its_folder(file)


def _copy_small_files(source: Source, folder: Path) -> None:
    for pattern in SMALL_FILES:
        for file in source.folder.glob(pattern):
            if not file.name.endswith(".index.json"):
                shutil.copyfile(file, folder / file.name)
    config = read_json(folder / "config.json")
    for section in (config, config.get("text_config", {}), config.get("vision_config", {})):
        section.pop("torch_dtype", None)
        section["dtype"] = "float32"  # transformers loads in this type, and half precision would round training away
    (folder / "config.json").write_text(json.dumps(config, indent=2))
