"""Where commands are run as a user runs them, each in a new process, and where their inputs are kept."""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.turns import MAXRSS_PER_GIB

ROOT = Path(__file__).parents[2]
COMMANDS: dict[str, str] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
_LAUNCH = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launch.py"))]


class Cost(NamedTuple):
    seconds: float
    peak_gib: float
    size: float | None = None  # of the job, where that can only be counted afterwards


class Failed(Exception):
    """A command did. This has the end of its output."""


class Desk:
    def __init__(self, folder: Path, tiny: bool) -> None:
        self.folder, self.tiny = folder, tiny
        self._kept: dict[Hashable, Any] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def once[T](self, function: Callable[..., T], *arguments: Hashable) -> T:
        if (key := (function, *arguments)) not in self._kept:
            self._kept[key] = function(*arguments)
        return self._kept[key]

    def made[T](self, write: Callable[..., T], *arguments: Hashable) -> T:
        """An input, written once into a folder of its own."""
        return self.once(self._make, write, *arguments)

    def _make[T](self, write: Callable[..., T], *arguments: Hashable) -> T:
        return write(self.new_folder(), *arguments)

    def command(self, name: str, *arguments: object) -> Cost:
        """What the installed script of that name does."""
        module, function = COMMANDS[name].split(":")
        return self.python(f"from {module} import {function}; {function}()", *arguments)

    def python(self, code: str, *arguments: object) -> Cost:
        words = [*_LAUNCH, sys.executable, "-c", f"from sys import argv; {code}", *map(str, arguments)]
        caches = {"HF_ASSETS_CACHE": str(self.new_folder())}  # no run finds what another has cached
        env = os.environ | caches | {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", cwd=ROOT, env=env, check=True)
        status, seconds, maxrss = done.stdout.split()
        if int(status):
            raise Failed(" ".join([f"status {status}:", *done.stderr.splitlines()[-1:]]))
        return Cost(float(seconds), int(maxrss) / MAXRSS_PER_GIB)
