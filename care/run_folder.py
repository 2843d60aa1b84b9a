"""A run's folder, as the run writes it."""

import json
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from .checkpoint import MANIFEST
from .config import Config
from .console import warn
from .files import append_text, file_hash, json_lines, read_object, write_text
from .plugins import is_plugin, plugin_file
from .run_files import (
    ADAPTER,
    CHECKPOINTS,
    COLD_START,
    EXPLORER,
    LOGS,
    MODEL,
    RECORD,
    ROLLOUTS,
    SETTINGS,
    STEP,
    VALIDATION,
    Json,
    by_step,
    dotted,
    read_lines,
    step_name,
)

FORMAT = 1


class RunFolder:
    def __init__(self, config: Config, hashes: dict[str, str]) -> None:
        self.path = config.run.folder
        self.run = config.run
        self.checkpoints, self.model = self.path / CHECKPOINTS, self.path / MODEL
        self.settings = config.model_dump(mode="json")
        self.code = {key: plugin_file(value) for key, value in dotted(self.settings).items() if is_plugin(value)}
        self.hashes = hashes | {key: file_hash(file) for key, file in self.code.items() if file.is_file()}

    def record(self) -> Json:
        """Empty if there is no run.json, or it is another program's."""
        record = read_object(self.path / RECORD)
        return record if {"format", "hashes"} <= record.keys() else {}

    def changed(self) -> list[str]:
        """The keys whose files are not as recorded."""
        before = self.record()["hashes"]
        return [key for key in sorted(before.keys() | self.hashes.keys()) if before.get(key) != self.hashes.get(key)]

    def checkpoint(self, phase: str, step: int) -> Path:
        return self.checkpoints / step_name(step, phase)

    def saved(self) -> list[Path]:
        """The checkpoints, oldest first."""
        return [path for phase in LOGS for path in by_step(self.checkpoints, phase).values()]

    def start(self, phase: str, step: int, keep_line: bool) -> None:
        """Record the settings, and forget what was logged after the step that the run goes on from."""
        code_changes = self.record().get("code_changes", [])
        for key in self.changed() if self.saved() else ():
            warn(f"{self.code[key]} has changed; the run goes on with it")
            code_changes.append({"key": key, "after": self.checkpoint(phase, step).name})
        versions = {
            name: next(iter(metadata.distributions(name=name)), None) for name in ("care-rl", "torch", "transformers")
        }
        self._update_record(
            format=FORMAT,
            versions={"python": platform.python_version()} | {k: v and v.version for k, v in versions.items()},
            hashes=self.hashes,
            code_changes=code_changes,
        )
        write_text(self.path / SETTINGS, yaml.safe_dump(self.settings, sort_keys=False, allow_unicode=True))
        self._cut_log(phase, step if keep_line else step - 1)
        if phase == COLD_START:
            self._cut_log(STEP, -1)
        elif not self.saved():  # a cold start that was given up may have left this
            (self.path / LOGS[COLD_START]).unlink(missing_ok=True)
        for kind in (ROLLOUTS, VALIDATION, EXPLORER):
            for logged, file in by_step(self.path / kind).items():
                if phase == COLD_START or logged > step:
                    file.unlink()

    @property
    def is_exported(self) -> bool:
        parts = [MODEL, ADAPTER] if self.settings["model"]["lora_rank"] else [MODEL]
        is_there = all((self.path / part).is_dir() for part in parts)
        return is_there and self._newest().items() <= self.record().items()

    def mark_exported(self) -> None:
        self._update_record(**self._newest())

    def _newest(self) -> Json:
        """The step alone does not tell a checkpoint, since a step may be trained again."""
        step, path = max(by_step(self.checkpoints).items())
        return {"exported_step": step, "exported_hash": file_hash(path / MANIFEST)}

    def read_log(self, phase: str = STEP) -> Iterator[Json]:
        return read_lines(self.path / LOGS[phase])

    def log(self, phase: str, line: Json) -> None:
        append_text(self.path / LOGS[phase], json_lines([line]))

    def write_step(self, kind: str, step: int, lines: list[Json]) -> None:
        if lines:
            write_text(self.path / kind / f"{step_name(step)}.jsonl", json_lines(lines))

    def _cut_log(self, phase: str, last: int) -> None:
        file, text = self.path / LOGS[phase], json_lines(line for line in self.read_log(phase) if line["step"] <= last)
        if not file.exists() or file.read_bytes() != text.encode():  # otherwise a `tail -f` can go on
            write_text(file, text)

    def _update_record(self, **fields: Any) -> None:
        write_text(self.path / RECORD, json.dumps(self.record() | fields, indent=2))
