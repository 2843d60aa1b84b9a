"""Find the options that a question lists in its own text."""

import re
from collections.abc import Sequence


def label_runs(question: str, label: re.Pattern[str]) -> list[list[re.Match[str]]]:
    """Each run of labels A, B, ... An A starts another: the question may mention its options before it lists them.

    The last group that matches in `label` is the capital.
    """
    runs: list[list[re.Match[str]]] = []
    for match in label.finditer(question):
        place = ord(match[match.lastindex or 0]) - ord("A")
        if place == 0:
            runs.append([match])
        elif runs and place == len(runs[-1]):
            runs[-1].append(match)
    return runs


def texts_after(run: Sequence[re.Match[str]]) -> list[str]:
    """From each label to the next, and from the last to the end."""
    ends = [*(label.start() for label in run[1:]), None]
    return [label.string[label.end() : end] for label, end in zip(run, ends, strict=True)]
