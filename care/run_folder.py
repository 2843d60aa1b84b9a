"""A run's folder: what it records, and whether this command may go on with what is there."""

import fcntl
import hashlib
import json
import platform
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import yaml

from .config import Config
from .errors import InputError
from .files import by_step, json_lines, replacing, write_text
from .judge_config import FREE_KEYS
from .plugins import is_plugin, plugin_file

FORMAT = 1
_CONTENTS = "run.json config.yaml metrics.jsonl cold_start.jsonl rollouts validation checkpoints model adapter".split()  # noqa: SIM905

# These may differ when a run resumes. A data file may move, since its rows are compared by hash.
_FREE = ("run.dir", "run.steps", "run.save_every", "run.val_every", "run.show_replies", "memory.", *FREE_KEYS)
_HASHED = ("data.train", "data.val", "cold_start.data")


class RunFolder:
    def __init__(self, config: Config, hashes: dict[str, str]) -> None:
        self.path = Path(config.run.dir).expanduser()
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints, self.model = self.path / "checkpoints", self.path / "model"
        self.settings = config.model_dump(mode="json")
        code = {key: plugin_file(value) for key, value in _flat(self.settings).items() if is_plugin(value)}
        self.hashes = hashes | {
            key: hashlib.sha256(file.read_bytes()).hexdigest() for key, file in code.items() if file.is_file()
        }

    def check(self) -> None:
        """Refuse a folder that holds something else, or this run under settings that would change what it learns."""
        record = self._record()
        if not record:
            if taken := [name for name in _CONTENTS if (self.path / name).exists()]:
                raise InputError(f"run.dir: {self.path} is not a run, and already has a {taken[0]}; choose another")
            return
        if record["format"] > FORMAT:
            raise InputError(f"run.dir: {self.path} was written by a later version of care-rl")
        saved = by_step(self.checkpoints)
        if not saved and not self.read_metrics():
            return  # it never got going, so there is nothing to lose
        done = max(saved, default=0)
        if record["exported_step"] > done and self.model.exists():
            raise InputError(
                f"{self.path} holds the model of step {record['exported_step']}, but its checkpoint is gone. "
                f"To train it further, set another run.dir and model.path={self.model}"
            )
        if done > self.settings["run"]["steps"]:
            raise InputError(f"run.steps is {self.settings['run']['steps']}, but {self.path} is already at step {done}")
        before, now = _flat(yaml.safe_load((self.path / "config.yaml").read_bytes())), _flat(self.settings)
        changes = [
            f"{key} was {before[key]!r} and is now {now[key]!r}"
            for key in now
            if key in before and before[key] != now[key] and not key.startswith(_FREE) and key not in _HASHED
        ]
        changes += [
            f"the contents of {key} ({now.get(key)}) changed"
            for key in sorted(record["hashes"].keys() | self.hashes.keys())
            if record["hashes"].get(key) != self.hashes.get(key)
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a run that cannot go on like this: {'; '.join(changes)}. Set another run.dir"
            )

    @contextmanager
    def locked(self, is_main: bool) -> Iterator[None]:
        """Rank 0 keeps other runs out. The system lets go of the lock however the process ends."""
        with ExitStack() as stack:
            try:
                if is_main:
                    self.path.mkdir(parents=True, exist_ok=True)
                    fcntl.flock(stack.enter_context((self.path / ".lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"run.dir: another run is using {self.path}") from None
            except OSError as error:
                raise InputError(f"run.dir: cannot write to {self.path}: {error.strerror}") from None
            yield

    def start(self, step: int) -> None:
        """Record the settings, and forget what was logged after `step`, the checkpoint that the run goes on from."""
        versions = {
            name: next(iter(metadata.distributions(name=name)), None) for name in ("care-rl", "torch", "transformers")
        }
        self._update_record(
            format=FORMAT,
            versions={"python": platform.python_version()} | {k: v and v.version for k, v in versions.items()},
            hashes=self.hashes,
        )
        write_text(self.path / "config.yaml", yaml.safe_dump(self.settings, sort_keys=False, allow_unicode=True))
        self.write_metrics(line for line in self.read_metrics() if line["step"] <= step)
        for kind in ("rollouts", "validation"):
            for logged, file in by_step(self.path / kind).items():
                if logged > step:
                    file.unlink()

    @contextmanager
    def exporting(self, step: int) -> Iterator[Path]:
        """Yields the place to write `model/`."""
        with replacing(self.model) as draft:
            yield draft
        self._update_record(exported_step=step)

    def read_metrics(self) -> list[dict[str, Any]]:
        whole_lines = self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []
        return [json.loads(line) for line in whole_lines]

    def write_metrics(self, lines: Iterable[dict[str, Any]]) -> None:
        write_text(self.metrics, json_lines(lines))

    def log(self, line: dict[str, Any]) -> None:
        with self.metrics.open("a") as file:
            file.write(json_lines([line]))

    def write_cold_start(self, lines: list[dict[str, Any]]) -> None:
        write_text(self.path / "cold_start.jsonl", json_lines(lines))

    def write_step(self, kind: Literal["rollouts", "validation"], step: int, lines: list[dict[str, Any]]) -> None:
        if lines:
            write_text(self.path / kind / f"step-{step:06}.jsonl", json_lines(lines))

    def _record(self) -> dict[str, Any]:
        """Empty if there is no run.json, or it is another program's."""
        try:
            record = json.loads((self.path / "run.json").read_bytes())
        except (OSError, ValueError):
            return {}
        return record if isinstance(record, dict) and {"format", "hashes"} <= record.keys() else {}

    def _update_record(self, **fields: Any) -> None:
        write_text(self.path / "run.json", json.dumps({"exported_step": 0} | self._record() | fields, indent=2))


def _flat(settings: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{section}.{key}": value for section, keys in settings.items() for key, value in keys.items()}
