"""Sharded tensors in a folder of safetensors files, through `torch.distributed.checkpoint`.

Its default storage pickles. This one does not: each file's header says where its pieces lie in the whole tensors, and
so any number of ranks can read what any other number wrote.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor

from .distributed import World
from .errors import InputError

_FILE_BYTES = 1 << 30  # the writer holds a few copies of one file on the host


def write(tensors: Mapping[str, Tensor], folder: Path, world: World) -> list[Path]:
    """Returns the files that this rank wrote. A piece that several ranks hold is written by one. All must call it."""
    ends = accumulate(tensor.nbytes // world.size for tensor in tensors.values())
    numbers = {name: 1 + end // _FILE_BYTES for name, end in zip(tensors, ends, strict=True)}
    writer = _Writer(str(folder), numbers, save_distributed=True)
    with _plainly():
        dcp.save(dict(tensors), storage_writer=writer, no_dist=world.size == 1)
    return sorted({folder / result.storage_data.relative_path for result in writer.results})


class Shards(Mapping[str, Tensor]):
    """What `write` wrote. A tensor is read, whole, each time that it is asked for. No call is a collective."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._reader = folder, _Reader(str(folder))
        self._entries = self._reader.read_metadata().state_dict_metadata

    def read_into(self, tensors: Mapping[str, Tensor]) -> None:
        """In place. Of a sharded tensor, only this rank's part is read."""
        try:
            with _plainly():
                dcp.load(dict(tensors), storage_reader=self._reader, no_dist=True)
        except Exception as error:
            raise InputError(f"cannot read {self.folder}: {error}") from None

    def __getitem__(self, name: str) -> Tensor:
        entry = self._entries[name]
        tensor = torch.empty(entry.size, dtype=entry.properties.dtype)
        self.read_into({name: tensor})
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        return len(self._entries)


class _Writer(dcp.HuggingFaceStorageWriter):
    def write_data(self, plan: Any, planner: Any) -> Any:
        future = super().write_data(plan, planner)
        self.results = future.wait()
        return future


class _Reader(dcp.HuggingFaceStorageReader):
    _metadata: Any = None

    def read_metadata(self) -> Any:
        """Once, and not for every tensor: it opens every file."""
        self._metadata = self._metadata or super().read_metadata()
        return self._metadata


@contextmanager
def _plainly() -> Iterator[None]:
    """With the first rank's own error in place of the library's bundle of tracebacks, and no warning for one rank."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            yield
    except dcp.CheckpointException as bundle:
        raise bundle.failures[min(bundle.failures)][0] from None
