"""Sections of keys and dotted overrides become checked settings, or one message that names the key at fault."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError, create_model

from .errors import InputError
from .reward import reward_keys
from .strict_yaml import parse_yaml
from .tools import agent_keys

type Tree = dict[str, dict[str, Any]]


def build[Schema: BaseModel](schema: type[Schema], tree: Tree, overrides: Sequence[str], origin: str = "") -> Schema:
    changes = read_overrides(overrides, schema)
    for dotted, value in changes.items():
        section, key = dotted.split(".", 1)
        tree = tree | {section: tree.get(section, {}) | {key: value}}
    for section, keys_of in ("reward", reward_keys), ("agent", agent_keys):  # a user's code brings keys of its own
        if section in schema.model_fields and section in tree:
            own: dict[str, Any] = {section: (keys_of(tree[section]), ...)}
            schema = create_model(schema.__name__, __base__=schema, **own)
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        # A mistyped key is also a missing one; its spelling is the more useful thing to report.
        first = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        key = ".".join(map(str, first["loc"]))
        place = "command line" if any(f"{dotted}.".startswith(f"{key}.") for dotted in changes) else origin
        raise InputError(f"{place}: {_explain(key, first, schema)}") from None


def read_overrides(overrides: Sequence[str], schema: type[BaseModel]) -> dict[str, Any]:
    """A value stays text, for the key's own type to read: a template is not YAML. Null and a list are."""
    changes = {}
    for text in overrides:
        key, equals, value = text.partition("=")
        if not equals or "." not in key:
            example = f"{nearest_key(key, schema)}={value or 'VALUE'}"
            raise InputError(f"command line: {text!r} is not of the form section.key=value, such as {example}")
        is_list = (
            key.startswith(("method.", "reward.", "agent.", "data.", "cold_start."))
            and value.startswith("[")
            and value.endswith("]")
        )
        changes[key] = parse_yaml(value, f"command line: {key}") if is_list else None if value == "null" else value
    return changes


def nearest_key(key: str, schema: type[BaseModel]) -> str:
    valid = list(_dotted_keys(schema))
    elsewhere = [other for other in valid if other.endswith("." + key.rpartition(".")[2])]  # right name, wrong section
    close = difflib.get_close_matches(key, valid, n=1, cutoff=0.85)
    return (close or difflib.get_close_matches(key, elsewhere or valid, n=1, cutoff=0))[0]


def _explain(key: str, error: Any, schema: type[BaseModel]) -> str:
    if error["type"] == "missing":
        return f"{key} is required"
    if error["type"] != "extra_forbidden":
        cause = error["msg"].removeprefix("Value error, ")
        if "." not in key:
            return cause
        # What is refused for the judge may be a secret in the wrong place.
        return f"{key}: {cause}" if key.startswith("judge.") else f"{key}: {cause}, not {error['input']!r}"
    if "." not in key and isinstance(error["input"], dict) and error["input"]:
        key += f".{next(iter(error['input']))}"
    return f"unknown key {key}; the nearest valid one is {nearest_key(key, schema)}"


def _dotted_keys(schema: type[BaseModel]) -> Iterator[str]:
    for section, field in schema.model_fields.items():
        yield from (f"{section}.{key}" for key in getattr(field.annotation, "model_fields", ["name"]))
