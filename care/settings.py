"""Sections of keys and dotted overrides become checked settings, or one message that names the key at fault."""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError, create_model

from .errors import InputError
from .reward import reward_keys
from .tools import agent_keys

Schema = TypeVar("Schema", bound=BaseModel)
Tree = dict[str, dict[str, Any]]
_EATEN_LATEX = re.compile(r"[\a\b\f\r\v\x1b][a-z]|\t(ext|imes|heta|an|riangle)")  # as "\boxed" begins with a backspace


def build(schema: type[Schema], tree: Tree, overrides: Sequence[str], origin: str = "") -> Schema:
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


def parse_yaml(text: str | bytes, place: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{place}{line}: not valid YAML: {cause}") from None
    except RecursionError:
        raise InputError(f"{place}: not valid YAML: it is nested too deeply") from None
    except yaml.YAMLError:
        raise InputError(f"{place}: not UTF-8 text") from None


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


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML lets a repeated key silently replace the first, and with it a whole section."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def text(self, node: yaml.ScalarNode) -> str:
        if node.style == '"' and _EATEN_LATEX.search(node.value):
            problem = "in double quotes a backslash is an escape, and spoils LaTeX such as \\boxed; use single quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return self.construct_scalar(node)

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        """To PyYAML 010 is eight and 1:30 is ninety. They stay text, for the key's own type to read."""
        text = self.construct_scalar(node)
        return int(text) if re.fullmatch(r"[-+]?(0|[1-9](_?\d){0,99})", text) else text


_StrictLoader.add_constructor("tag:yaml.org,2002:str", _StrictLoader.text)
_StrictLoader.add_constructor("tag:yaml.org,2002:timestamp", _StrictLoader.text)  # a run's folder may be a date
_StrictLoader.add_constructor("tag:yaml.org,2002:int", _StrictLoader.whole_number)
