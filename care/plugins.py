"""A user's own method or advantage is `path/to/file.py:name`."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError


def is_plugin(value: object) -> bool:
    return isinstance(value, str) and value.rpartition(":")[0].endswith(".py")


def plugin_file(reference: str) -> Path:
    return Path(reference.rpartition(":")[0]).expanduser()


def load_plugin(reference: str) -> Any:
    file, name = plugin_file(reference), reference.rpartition(":")[2]
    if not file.is_file():
        raise InputError(f"{reference}: the file {file} does not exist")
    module = _import(file.resolve())
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{file} does not define {name!r}; it defines {', '.join(defined) or 'nothing'}")
    return getattr(module, name)


def keyword_fields(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's keyword-only parameters as pydantic fields: they are its config keys."""
    return {
        name: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
        for name, p in inspect.signature(function, eval_str=True).parameters.items()
        if p.kind is p.KEYWORD_ONLY
    }


@cache
def _import(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"care_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:12]}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)  # an error in the user's own code keeps its traceback, which they need
    return module
