"""Checkpoints: the weights that train and AdamW's state, whole, as safetensors. Any number of ranks can read them.

The newest is kept. So is step 0, the model after the cold start, which is the KL reference.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .distributed import shard_like, whole
from .errors import InputError
from .files import by_step, replacing
from .learner import Learner


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        return sorted(by_step(self.folder))

    def save(self, step: int, learner: Learner, stream_position: int) -> None:
        """All ranks must call it."""
        is_main = learner.world.is_main
        moments = (
            (f"{name}/{key}", whole(value))
            for name, weight in learner.trained.items()
            for key, value in learner.optimizer.state.get(weight, {}).items()
        )
        files = {
            file: {name: tensor.cpu() for name, tensor in tensors if is_main}
            for file, tensors in (("weights", learner.weights()), ("optimizer", moments))
        }
        if is_main:
            with replacing(self._path(step)) as draft:
                draft.mkdir()
                for file, tensors in files.items():
                    save_file(tensors, draft / f"{file}.safetensors")
                (draft / "state.json").write_text(json.dumps({"step": step, "stream_position": stream_position}))
            for other, path in by_step(self.folder).items():
                if 0 < other < step:
                    shutil.rmtree(path)
        learner.world.barrier()

    @torch.no_grad()
    def load(self, step: int, learner: Learner) -> int:
        """Returns the stream's position."""
        for name, value in self.tensors(step, "weights"):
            learner.trained[name].copy_(shard_like(value, learner.trained[name]))
        for entry, value in self.tensors(step, "optimizer"):
            name, key = entry.split("/")
            weight = learner.trained[name]
            learner.optimizer.state[weight][key] = shard_like(value, weight) if value.dim() else value.to(weight.device)
        return json.loads((self._path(step) / "state.json").read_bytes())["stream_position"]

    def tensors(self, step: int, file: str) -> Iterator[tuple[str, Tensor]]:
        path = self._path(step) / f"{file}.safetensors"
        try:
            handle = safe_open(path, "pt")
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path}: the checkpoint is damaged ({error})") from None
        return ((name, handle.get_tensor(name).clone()) for name in handle.keys())  # noqa: SIM118 - not a dict

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:06}"
