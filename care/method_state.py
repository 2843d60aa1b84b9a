"""What a method remembers between steps, as a checkpoint holds it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from .files import json_lines
from .run_files import POOL, Json

_VALUES = "state.json"


@dataclass(frozen=True)
class MethodState:
    """It is JSON, and the same on every rank."""

    values: Json
    pool: list[Json] = field(default_factory=list)  # problems that it wrote, which are exported beside the model

    @property
    def files(self) -> dict[str, str]:
        return {_VALUES: json_lines([self.values]), POOL: json_lines(self.pool)}

    @classmethod
    def read(cls, folder: Path) -> Self:
        (values,), pool = ([*map(json.loads, (folder / name).read_bytes().splitlines())] for name in (_VALUES, POOL))
        return cls(values, pool)
