"""A checkpoint: `weights/` and `optimizer/`, as shards, and `checkpoint.json`, which has the rest and every hash.

A method may add frozen snapshots, which are further parts like `weights/`, and a state of its own in `method/`.
Format 1 must open in every later version; tests/format_1/ holds one.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from . import shards
from .distributed import World
from .errors import InputError, writing
from .files import draft_of, file_hash, json_lines, replacing, sync, write_text
from .method_state import MethodState
from .model.builtins import BUILTINS
from .model.lora import Lora
from .model.source import Source, locate
from .prompting import PromptConfig

FORMAT = 1
MANIFEST = "checkpoint.json"
_METHOD = "method"


class Damaged(InputError):
    """Its arguments are the checkpoint and the cause."""

    def __str__(self) -> str:
        return "{} is damaged: {}".format(*self.args)


@dataclass(frozen=True)
class Progress:
    """With the tensors, the whole state of a run: its randomness comes from the seed and the step."""

    phase: str  # "cold-start" or "step"
    step: int
    position: int  # of the stream
    line: dict[str, Any]  # the step's metrics, which are logged after the save and so may be lost to a kill


@dataclass(frozen=True)
class Base:
    """What makes a model of the weights that train, with no run folder at hand."""

    path: str
    fingerprint: str
    lora: Lora | None
    prompt: dict[str, Any]
    agent: dict[str, Any] | None = None  # if it has tools; see saved_agent.py

    @classmethod
    def of(
        cls, source: Source, fingerprint: str, lora: Lora | None, prompt: PromptConfig, agent: dict[str, Any] | None
    ) -> Self:
        path = source.path if source.is_remote or source.path in BUILTINS else str(source.folder.resolve())
        return cls(path, fingerprint, lora, prompt.model_dump(mode="json"), agent)


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
            self.hash = manifest.pop("sha256")
        except OSError as error:
            raise Damaged(path, f"cannot read {MANIFEST} ({error.strerror})") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Damaged(path, f"{MANIFEST} is not as it was written") from None
        if self.hash != _hash_of(manifest):
            raise Damaged(path, f"{MANIFEST} is not as it was written")
        if manifest["format"] > FORMAT:
            raise InputError(f"{path} was written by a later version of care-rl")
        self.progress, self.files = Progress(**manifest["progress"]), manifest["files"]
        lora = manifest["base"]["lora"]
        self.base = Base(**manifest["base"] | {"lora": lora and Lora(**lora)})
        self.parts = sorted({name.partition("/")[0] for name in self.files})
        self._verified: set[str] = set()

    @staticmethod
    def save(
        path: Path,
        parts: Mapping[str, Mapping[str, Tensor]],
        progress: Progress,
        base: Base,
        world: World,
        state: MethodState | None = None,
    ) -> None:
        """All ranks must call it. The folder gets its name once every rank's files are on the disk."""
        draft = draft_of(path)
        files: dict[str, Any] = {}
        with world.failing_together(InputError), writing(path), replacing(path) if world.is_main else nullcontext():
            if world.is_main:
                draft.mkdir()
                check_space(draft.parent, parts)
            world.barrier()
            for part, tensors in parts.items():
                own = shards.write(tensors, draft / part, world)
                sync(own)
                entries = [(f"{part}/{file.name}", entry) for file, entry in zip(own, _entries(own), strict=True)]
                files |= dict(world.concat(entries))
            if world.is_main:
                for name, text in state.files.items() if state else ():
                    write_text(draft / _METHOD / name, text)
                    (files[f"{_METHOD}/{name}"],) = _entries([draft / _METHOD / name])
                fields = {"format": FORMAT, "progress": asdict(progress), "base": asdict(base), "files": files}
                manifest = json.loads(json_lines([fields]))
                (draft / MANIFEST).write_text(json.dumps(manifest | {"sha256": _hash_of(manifest)}, indent=2) + "\n")

    def verify(self, parts: Sequence[str], world: World) -> None:
        """Compare every file of these parts with its hash. All ranks must call it, and each reads a share."""
        parts = [part for part in parts if part not in self._verified]
        names = sorted(name for name in self.files if name.partition("/")[0] in parts)
        with world.failing_together(Damaged):
            found = {f"{part}/{file.name}" for part in parts for file in self.path.glob(f"{part}/*.safetensors")}
            found |= {name for name in names if (self.path / name).exists()}
            for name in sorted(found.symmetric_difference(names)):
                raise Damaged(self.path, f"{name} {'does not belong in it' if name in found else 'is missing'}")
            own = names[world.rank :: world.size]
            try:
                entries = _entries([self.path / name for name in own])
            except OSError as error:
                raise Damaged(self.path, f"cannot read {error.filename or 'a file'} ({error.strerror})") from None
            for name, entry in zip(own, entries, strict=True):
                if entry["bytes"] != self.files[name]["bytes"]:
                    raise Damaged(self.path, f"{name} has {entry['bytes']} bytes of {self.files[name]['bytes']}")
                if entry["sha256"] != self.files[name]["sha256"]:
                    raise Damaged(self.path, f"{name} does not match its hash")
        self._verified.update(parts)

    def tensors(self, part: str) -> shards.Shards:
        assert part in self._verified
        return shards.Shards(self.path / part)

    def method_state(self, world: World) -> MethodState | None:
        """Verified; None if its method had none. All ranks must call it."""
        if _METHOD not in self.parts:
            return None
        self.verify([_METHOD], world)
        return MethodState.read(self.path / _METHOD)

    def source(self, base: Source | str | None = None) -> Source:
        """The model that the run started from, which has what did not train. `base` is it, or where it is now."""
        advice = f"`care-export {self.path} --base PATH --out DIR` takes it from elsewhere"
        try:
            source = base if isinstance(base, Source) else locate(base or self.base.path)
        except InputError as error:
            if base is None:
                error.add_note(f"It is the base of this checkpoint; {advice}")
            raise
        if source.fingerprint() != self.base.fingerprint:
            raise InputError(f"{source.path} is not the model that this checkpoint was trained from; {advice}")
        return source


def checkpoint_at(path: Path, world: World) -> Checkpoint | None:
    """With its weights verified; None if the folder is something else. All ranks must call it."""
    if not (path / MANIFEST).is_file() and not any(path.glob("weights/shard-*.safetensors")):
        return None
    checkpoint = Checkpoint(path)
    checkpoint.verify(["weights"], world)
    return checkpoint


def check_space(folder: Path, parts: Mapping[str, Mapping[str, Tensor]]) -> None:
    """Some file systems give no sizes, and none knows of a quota; there, the write itself fails."""
    needed = sum(tensor.nbytes for tensors in parts.values() for tensor in tensors.values())
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < needed:
        raise InputError(
            f"no space left for a checkpoint in {folder}: it takes {needed / 1e6:,.1f} MB, "
            f"and {disk.free / 1e6:,.1f} MB are free"
        )


def _entries(files: Sequence[Path]) -> list[dict[str, Any]]:
    def entry(file: Path) -> dict[str, Any]:
        return {"bytes": file.stat().st_size, "sha256": file_hash(file)}

    with ThreadPoolExecutor(8) as pool:  # one core hashes more slowly than a good disk reads
        return list(pool.map(entry, files))


def _hash_of(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
