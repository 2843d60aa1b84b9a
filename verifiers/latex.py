"""Match LaTeX commands to their closing braces, in one pass and without recursion."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

# An escaped character is a token of its own, so that `\{` and `\}` are not counted as braces.
_TOKEN = re.compile(r"\\(?P<command>[a-zA-Z]++)\s*+\{|\\.|[{}]")


class Group(NamedTuple):
    """Offsets in `\\command{content}`: of the backslash, of the content, and of the closing brace."""

    command: int
    start: int
    end: int


def find_groups(text: str, commands: Collection[str], start: int = 0, end: int | None = None) -> Iterator[Group]:
    """Yield the balanced uses of `commands` in text[start:end], in the order in which they close."""
    opened: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text, start, len(text) if end is None else end):
        if token["command"] or token[0] == "{":
            opened.append(token)
        elif token[0] == "}" and opened:
            opener = opened.pop()
            if opener["command"] in commands:
                yield Group(opener.start(), opener.end(), token.start())


def unwrap(text: str, commands: Collection[str]) -> str:
    """Replace each `\\command{content}` by its content."""
    chars = list(text)
    for command, start, end in find_groups(text, commands):
        # Blanked rather than deleted, or `\text{1}\text{2}` would become twelve.
        chars[command:start] = " " * (start - command)
        chars[end] = " "
    return "".join(chars)
