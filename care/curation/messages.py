"""Counts and lists, as the commands print them."""

from collections import Counter
from collections.abc import Iterable, Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(title: str, lines: Sequence[str], show: int) -> str:
    shown = [line if line.isprintable() else ascii(line)[1:-1] for line in lines[:show]]
    return "\n  ".join([title, *shown, *[f"and {len(lines) - show:,} more"] * (len(lines) > show > 0)])


def tally(names: Iterable[str] | Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in Counter(names).most_common())
