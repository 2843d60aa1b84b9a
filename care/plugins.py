"""A user's own method, advantage or reward is `path/to/file.py:name`."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import create_model

from .errors import InputError
from .section import Section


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


def with_keys_of(reference: object, key: str, base: type[Section]) -> type[Section]:
    """`base`, and a key for each keyword-only parameter of the function that the config names under `key`."""
    if not reference:
        return base
    if not is_plugin(reference) or not callable(function := load_plugin(str(reference))):
        raise InputError(f"{key}: {reference!r} is not of the form path/to/file.py:function")
    try:
        fields = _keyword_fields(function)
    except NameError as error:  # annotations are evaluated only now, so the file's import did not raise it
        raise InputError(f"{reference}: its types must be imported when it runs, but {error}") from None
    if taken := fields.keys() & base.model_fields.keys():
        raise InputError(f"{reference}: rename the parameter {min(taken)!r}, which is already a key beside {key}")
    return create_model(base.__name__, __base__=base, **fields)


def configured(reference: str, keys: Section) -> Callable[..., Any]:
    """The function, with its keyword-only parameters filled from the config."""
    function = load_plugin(reference)
    return partial(function, **{name: getattr(keys, name) for name in _keyword_fields(function)})


def _keyword_fields(function: Callable[..., Any]) -> dict[str, Any]:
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
    sys.path.append(str(file.parent))  # so that it can import its neighbours, as a script can
    spec.loader.exec_module(module)  # an error in the user's own code keeps its traceback, which they need
    return module
