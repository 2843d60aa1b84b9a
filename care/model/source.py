"""Find a model's files, and refuse by name what the decoder does not cover, before any weight is read."""

import hashlib
import importlib
import json
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import disable_progress_bars

from ..data import Problem
from ..errors import InputError
from .builtins import BUILTINS
from .shape import Shape, read_shape

_FAMILIES = {  # a config's model_type, and its file in this folder
    "idefics3": "idefics3",
    "qwen2_5_vl": "qwen2_5_vl",
    "qwen3_vl": "qwen3_vl",
    "llama": "text_only",
    "qwen2": "text_only",
    "qwen3": "text_only",
}
SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]


@dataclass(frozen=True)
class Source:
    path: str  # as the user wrote it
    folder: Path
    config: Any  # of transformers
    shape: Shape

    @property
    def family(self) -> ModuleType:
        """The architecture's file: its PREFIXES, Preprocessor and Tower."""
        return importlib.import_module(f".{_FAMILIES[self.config.model_type]}", __package__)

    @property
    def is_remote(self) -> bool:
        return self.path not in BUILTINS and not Path(self.path).expanduser().is_dir()

    @property
    def reads_pictures(self) -> bool:
        return _FAMILIES[self.config.model_type] != "text_only"

    @property
    def tied(self) -> bool:
        """Whether the output layer is the embedding. As in transformers, the outer config decides."""
        return bool(getattr(self.config, "tie_word_embeddings", False))

    def check(self, problems: Iterable[Problem]) -> None:
        if not self.reads_pictures and (problem := next((problem for problem in problems if problem.images), None)):
            raise InputError(f"{problem.origin}: this row has a picture, and {self.path} reads only text")

    def weight_files(self) -> list[Path]:
        index = self.folder / "model.safetensors.index.json"
        names = sorted(set(read_json(index)["weight_map"].values())) if index.exists() else ["model.safetensors"]
        if self.is_remote and not all((self.folder / name).is_file() for name in names):
            _download(self.path, names, revision=self.folder.name, quiet=False)
        for name in names:
            if not (self.folder / name).is_file():
                raise InputError(
                    f"{self.path}: {name} is missing (weights are read from safetensors, never from pickles)"
                )
        return [self.folder / name for name in names]

    def fingerprint(self) -> str:
        """A hash of 256 pieces spread over each weight file: any training changes it, and it costs no whole read."""
        digest = hashlib.sha256()
        for file in self.weight_files():
            with file.open("rb") as stream:
                for piece in range(256):
                    stream.seek(file.stat().st_size * piece // 256)
                    digest.update(stream.read(4096))
        return digest.hexdigest()


def locate(path: str) -> Source:
    """`path` is a folder, a hub id, or a built-in model."""
    if path in BUILTINS:
        from .tiny import tiny_folder

        folder = tiny_folder(path.removeprefix("builtin:"))
    elif not (folder := Path(path).expanduser()).is_dir():
        folder = _download(path, SMALL_FILES)
    if not (folder / "config.json").is_file():
        hint = f"; did you mean {folder / 'model'}?" if (folder / "model/config.json").is_file() else ""
        raise InputError(f"{path}: there is no config.json, so this is not a model's folder{hint}")
    model_type = read_json(folder / "config.json").get("model_type")
    if model_type not in _FAMILIES:
        raise InputError(f"{path}: the architecture {model_type!r} is not supported; these are: {', '.join(_FAMILIES)}")

    from transformers import AutoConfig  # takes seconds, which a mistyped path should not wait for

    try:
        config = AutoConfig.from_pretrained(folder)
    except Exception as error:  # its checks raise many kinds, some of them straight from Exception
        raise InputError(f"{folder / 'config.json'}: {' '.join(str(error).split())}") from None
    return Source(path, folder, config, read_shape(path, config))


def read_json(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file}: not valid JSON: {error}") from None


def _download(path: str, patterns: list[str], revision: str | None = None, quiet: bool = True) -> Path:
    try:
        with disable_progress_bars() if quiet else nullcontext():
            return Path(snapshot_download(path, allow_patterns=patterns, revision=revision))
    except HFValidationError:  # it is not even spelled as a hub id
        raise InputError(f"{path}: no such folder") from None
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"{path}: no such folder, and no such model could be fetched from the hub ({reason})"
        ) from None
