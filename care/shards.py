"""Sharded tensors in a folder of safetensors files, through `torch.distributed.checkpoint`.

Its default storage pickles. This one does not: each file's header says where its pieces lie in the whole tensors, and
so any number of ranks can read what any other number wrote.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, override

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import Tensor

from .distributed import World
from .errors import InputError
from .files import share_as_its_folder

_FILE_BYTES = 256 << 20  # one file at a time is copied from a GPU, and several are hashed at once
_HEADER = {"format": "pt", "DCP_VERSION": "1.0"}


def write(tensors: Mapping[str, Tensor], folder: Path, world: World) -> list[Path]:
    """Returns the files that this rank wrote. A piece that several ranks hold is written by one. All must call it."""
    ends = accumulate(tensor.nbytes // world.size for tensor in tensors.values())
    numbers = {name: 1 + end // _FILE_BYTES for name, end in zip(tensors, ends, strict=True)}
    writer = _Writer(folder, numbers, world.rank)
    with _plainly():
        dcp.save(dict(tensors), storage_writer=writer, no_dist=world.size == 1)
    return writer.files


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
    """The library's own builds each file in memory and copies it, which takes several times as long as writing it."""

    def __init__(self, folder: Path, numbers: dict[str, int], rank: int) -> None:
        """`numbers` says in which of a rank's files each tensor goes."""
        super().__init__(str(folder), save_distributed=True)
        self.folder, self.numbers, self.own_rank = folder, numbers, rank
        self.files: list[Path] = []

    @override
    def write_data(self, plan: Any, planner: Any) -> Any:
        items = defaultdict(list)
        for item in plan.items:
            items[self.numbers[item.index.fqn]].append(item)
        for number, own in sorted(items.items()):
            name = f"shard-{self.own_rank + 1:05}-model-{number:05}-of-{max(self.numbers.values()):05}.safetensors"
            pieces = {item.index.fqn: planner.resolve_data(item).detach().cpu().contiguous() for item in own}
            offsets = {item.index.fqn: {"saved_offsets": item.tensor_data.chunk.offsets} for item in own}
            save_file(pieces, self.folder / name, _HEADER | {"DCP_SHARDING_INFO": json.dumps(offsets)})
            share_as_its_folder(self.folder / name)
            self.files.append(self.folder / name)
        done: torch.futures.Future[list[Any]] = torch.futures.Future()
        done.set_result([])
        return done


class _Reader(dcp.HuggingFaceStorageReader):
    _metadata: Any = None

    @override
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
