"""Checkpoints: the weights that train and AdamW's state, whole, as safetensors. Any number of ranks can read them.

The newest is kept. So is step 0, the model after the cold start, which is the KL reference.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .errors import InputError
from .files import by_step, replacing
from .learner import Learner
from .sharding import whole


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        return sorted(by_step(self.folder))

    def save(self, step: int, learner: Learner, stream_position: int) -> None:
        """All ranks must call it."""
        is_main = learner.world.is_main
        files = {
            file: {name: whole(tensor.detach()).cpu() for name, tensor in tensors.items()}
            for file, tensors in (("weights", learner.trained), ("optimizer", learner.optimizer.state))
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
        for file, tensors in (("weights", learner.trained), ("optimizer", learner.optimizer.state)):
            for name, value in self.tensors(step, file):
                like: Any = tensors[name]
                if hasattr(like, "device_mesh"):
                    from torch.distributed.tensor import distribute_tensor

                    value = distribute_tensor(value, like.device_mesh, like.placements, src_data_rank=None)
                like.copy_(value)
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
