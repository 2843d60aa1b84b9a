"""ChartQA and Geometry3K, which are also trained on. The training data's reader knows all their schemas."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..problem import lettered
from ..reader import Reader
from ..row import Row
from .entry import BY_LETTER, IN_BRIEF, Entry

_AUTHORS = {"0": "human", "human": "human", "human_test": "human"}
_AUTHORS |= {"1": "machine", "machine": "machine", "augmented_test": "machine"}


def chartqa(rows: Iterable[Row]) -> Iterator[Entry]:
    """Who wrote a question is told by a class label on the hub, by `type` in lmms-eval, and natively by the file."""
    for problem in Reader().read(rows):
        extra = dict(problem.extra)
        in_name = {"_human.json,": "human", "_augmented.json,": "machine"}
        label = next((author for end, author in in_name.items() if end in problem.origin), None)
        label = str(extra.get("human_or_machine", extra.get("type", label)))
        if label in _AUTHORS:
            extra = {name: value for name, value in extra.items() if name != "type"}
            extra["human_or_machine"] = _AUTHORS[label]
        yield Entry(replace(problem, extra=extra), f"{problem.question}\n{IN_BRIEF}")


def geometry3k(rows: Iterable[Row]) -> Iterator[Entry]:
    for problem in Reader().read(rows):
        extra = {name: value for name, value in problem.extra.items() if name.startswith("problem_type")}
        options = [*lettered(problem.choices, "{}. {}"), BY_LETTER] if problem.choices else [IN_BRIEF]
        yield Entry(replace(problem, extra=extra), "\n".join([problem.question, *options]))
