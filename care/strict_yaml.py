"""YAML, without the readings that would silently change what a config says."""

import re
from typing import Any, override

import yaml

from .errors import InputError

_EATEN_LATEX = re.compile(r"[\a\b\f\r\v\x1b][a-z]|\t(ext|imes|heta|an|riangle)")  # as "\boxed" begins with a backspace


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


class _StrictLoader(yaml.SafeLoader):
    @override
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
