"""One short file per method. `method.name` is one of these, or a user's `path/to/file.py:Class`."""

import difflib
import inspect
from typing import Any

from ..errors import InputError
from ..plugins import is_plugin, load_plugin
from ..section import Section
from .asl import ASL
from .base import GroupKeys, Method
from .care import CARE
from .cgrpo import CGRPO
from .dapo import DAPO
from .grpo import GRPO
from .gspo import GSPO
from .pearl import PEARL
from .search import Search
from .sft import SFT
from .visual_search import VisualSearch

__all__ = [
    "ASL",
    "CARE",
    "CGRPO",
    "DAPO",
    "GRPO",
    "GSPO",
    "PEARL",
    "SFT",
    "GroupKeys",
    "Method",
    "Search",
    "VisualSearch",
    "method_class",
    "method_keys",
]

METHODS: dict[str, type[Method]] = {
    "care": CARE,
    "grpo": GRPO,
    "dapo": DAPO,
    "gspo": GSPO,
    "pearl": PEARL,
    "cgrpo": CGRPO,
    "search": Search,
    "visual_search": VisualSearch,
    "asl": ASL,
    "sft": SFT,
}


def method_class(name: str) -> type[Method]:
    if name in METHODS:
        return METHODS[name]
    if not is_plugin(name):
        nearest = max(METHODS, key=lambda known: difflib.SequenceMatcher(None, known, name.lower()).ratio())
        raise InputError(
            f"method.name: there is no method {name!r}; the nearest is {nearest}. "
            f"Use {', '.join(METHODS)} or path/to/file.py:Class"
        )
    found = load_plugin(name)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"method.name: {name} is not a subclass of care.methods.Method")
    if fault := _fault_of(found):
        raise InputError(f"method.name: {name} {fault}")
    return found


def _fault_of(method: type[Method]) -> str | None:
    """Found now: a `state` that is no property would fail only at the first save, and take the run with it."""
    if not issubclass(method.Keys, Method.Keys):
        return "must declare its keys as `class Keys(Method.Keys)`"
    if inspect.isabstract(method):
        return "must define `collect(self, policy, stream)`"
    for hook, default in vars(Method).items():
        if isinstance(default, property) and inspect.isfunction(getattr(method, hook)):
            return f"must make `{hook}` a @property"
    return None


def method_keys(section: dict[str, Any]) -> type[Section]:
    return method_class(str(section.get("name", Method.Keys().name))).keys_for(section)
