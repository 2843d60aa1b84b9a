"""What a data key may name: `LOCATION[@split][,option=value...]`, or several joined by ` + `."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

from .locations import local_path
from .problem import DataError
from .schemas import ROLES
from .splits import SUFFIXES, is_split, suffix

GENERATED = "generated:"
JOIN = " + "
_FILE_OPTIONS = ("name", "weight", "config", "image_dir", *ROLES)
_GENERATED_OPTIONS = ("name", "weight", "pictures", "seed")


@dataclass(frozen=True)
class Part:
    location: str
    split: str | None
    options: dict[str, str]

    @property
    def name(self) -> str:
        path = Path(self.location.removeprefix(GENERATED)).absolute()
        path = path.parent if is_split(path.name) else path
        stem = Path(path.name.removesuffix(".gz")).stem if suffix(path.name) in SUFFIXES else path.name
        return self.options.get("name") or stem

    @property
    def columns(self) -> dict[str, str]:
        return {role: column for role, column in self.options.items() if role in ROLES}

    @property
    def image_dir(self) -> Path | None:
        folder = self.options.get("image_dir")
        return (local_path(folder) or Path(folder)) if folder else None


def parse_source(source: str) -> list[Part]:
    parts, rest = [], JOIN + source.strip()
    while rest:
        location, rest = _take(rest.removeprefix(JOIN), r"[@,]| \+ ", is_path=True)
        if not location:
            raise DataError(f"{source!r}: a file, a folder or a hub id is missing")
        split, options = None, dict[str, str]()
        if rest.startswith("@"):
            split, rest = _take(rest[1:], r",| \+ ")
        allowed = _GENERATED_OPTIONS if location.startswith(GENERATED) else _FILE_OPTIONS
        while rest.startswith(","):
            name, rest = _take(rest[1:], r"[=,]| \+ ")
            if name not in allowed or name in options or not rest.startswith("="):
                if allowed is _FILE_OPTIONS and not rest.startswith("=") and not local_path(location):
                    raise DataError(f"{source}: there is no such file or folder")
                nearest = [] if name in allowed else difflib.get_close_matches(name, allowed, n=1)
                hint = f"did you mean {nearest[0]}=?" if nearest else f"each of {', '.join(allowed)} may be set once"
                raise DataError(f"{source}: cannot use the option {name!r}; {hint}")
            options[name], rest = _take(rest[1:], r",| \+ ", is_path=name == "image_dir")
        parts.append(Part(location, split, options))
    return parts


def _take(text: str, stop: str, is_path: bool = False) -> tuple[str, str]:
    """The text up to the first `stop`, and the rest. A path goes on past it for as long as that names a real one."""
    ends = [*(match.start() for match in re.finditer(stop, text)), len(text)]
    real = [end for end in ends if is_path and local_path(text[:end].strip())]
    end = max(real, default=ends[0])
    return text[:end].strip(), text[end:]
