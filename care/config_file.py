"""A YAML file and dotted overrides become a `Config`, or one message that names the key at fault."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError, create_model

from .config import Config
from .errors import InputError
from .methods import method_keys

BUNDLED = Path(__file__).parent / "configs"
Schema = TypeVar("Schema", bound=BaseModel)


def load_config(name: str, overrides: Sequence[str] = ()) -> Config:
    """`name` is a file, or a bundled config such as `tiny`."""
    tree = _read(name)
    changes = dict(map(_override, overrides))
    method = tree.setdefault("method", {})
    chosen = {
        key.removeprefix("method."): changes[key] for key in ("method.name", "method.advantage") if key in changes
    }
    if chosen:  # the file's keys for its own method mean nothing to another, and should not stop the switch
        dropped = method_keys(method).model_fields.keys() - method_keys(method | chosen).model_fields.keys()
        tree["method"] = {key: value for key, value in method.items() if key not in dropped} | chosen

    schema = create_model("Config", __base__=Config, method=(method_keys(tree["method"]), ...))
    config = build(schema, {"model": {}, "data": {}} | tree, overrides, name)
    if config.cold_start.steps and not config.cold_start.data:
        raise InputError(f"{name}: cold_start.steps is {config.cold_start.steps}, so cold_start.data must name traces")
    return config


def build(schema: type[Schema], tree: dict[str, dict[str, Any]], overrides: Sequence[str], origin: str = "") -> Schema:
    changes = dict(map(_override, overrides))
    for dotted, value in changes.items():
        section, key = dotted.split(".", 1)
        tree = tree | {section: tree.get(section, {}) | {key: value}}
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        # A mistyped key is also a missing one; its spelling is the more useful thing to report.
        first = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        key = ".".join(map(str, first["loc"]))
        place = "command line" if any(f"{dotted}.".startswith(f"{key}.") for dotted in changes) else origin
        raise InputError(f"{place}: {_explain(key, first, schema)}") from None


def _explain(key: str, error: Any, schema: type[BaseModel]) -> str:
    if error["type"] == "missing":
        return f"{key} is required"
    if error["type"] != "extra_forbidden":
        cause = error["msg"].removeprefix("Value error, ")
        return f"{key}: {cause}, not {error['input']!r}" if "." in key else cause
    if "." not in key and isinstance(error["input"], dict) and error["input"]:
        key += f".{next(iter(error['input']))}"
    return f"unknown key {key}; the nearest valid one is {_nearest(key, list(_dotted_keys(schema)))}"


def _nearest(key: str, valid: list[str]) -> str:
    elsewhere = [other for other in valid if other.endswith("." + key.rpartition(".")[2])]  # right name, wrong section
    close = difflib.get_close_matches(key, valid, n=1, cutoff=0.85)
    return (close or difflib.get_close_matches(key, elsewhere or valid, n=1, cutoff=0))[0]


def _dotted_keys(schema: type[BaseModel]) -> Iterator[str]:
    for section, field in schema.model_fields.items():
        yield from (f"{section}.{key}" for key in getattr(field.annotation, "model_fields", ()))


def _override(text: str) -> tuple[str, Any]:
    """The value stays text, for the key's own type to read: a template is not YAML. Null and a method's list are."""
    key, equals, value = text.partition("=")
    if not equals or "." not in key:
        example = f"{_nearest(key, list(_dotted_keys(Config)))}={value or 'VALUE'}"
        raise InputError(f"command line: {text!r} is not of the form section.key=value, such as {example}")
    if key.startswith("method.") and value.startswith("[") and value.endswith("]"):
        return key, _parse(value, f"command line: {key}")
    return key, None if value == "null" else value


def _read(name: str) -> dict[str, dict[str, Any]]:
    file = next((file for file in (Path(name).expanduser(), BUNDLED / f"{name}.yaml") if file.is_file()), None)
    if file is None:
        bundled = sorted(file.relative_to(BUNDLED).with_suffix("").as_posix() for file in BUNDLED.rglob("*.yaml"))
        raise InputError(f"{name}: no such config file; the bundled ones are {', '.join(bundled)}")
    tree = _parse(file.read_bytes(), name)
    if not isinstance(tree, dict):
        raise InputError(f"{name}: a config is a YAML mapping of sections, such as `model:` and `data:`")
    for section, keys in tree.items():
        if keys is not None and not isinstance(keys, dict):
            nearest = _nearest(str(section), [*_dotted_keys(Config), "method.name"])
            raise InputError(f"{name}: {section} is not a section of keys; the nearest valid key is {nearest}")
    return {section: keys or {} for section, keys in tree.items()}


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML lets a repeated key silently replace the first, and with it a whole section."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, place: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{place}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{place}: not UTF-8 text") from None
