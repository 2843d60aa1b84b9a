"""What every benchmark's adapter makes of a row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..fields import Fields
from ..problem import ImageSource, Problem

MARKER = re.compile(r"<image ?(\d+)>")
IN_THE_PICTURE = "Answer the question that is shown in the image."
# MMMU's instructions, from its configs/llava1.5.yaml. They also serve the benchmarks whose authors give none.
BY_LETTER = "Answer with the option's letter from the given choices directly."
IN_BRIEF = "Answer the question using a single word or phrase."


@dataclass(frozen=True, slots=True)
class Entry:
    problem: Problem  # as it is scored: the question and the options apart, and the benchmark's columns in `extra`
    own_prompt: str  # the whole text that the benchmark's authors give a model
    question: str | None = None  # for our prompt, where the problem's will not do; no options are added to it

    def asked(self, own_prompt: bool) -> Problem:
        """The problem as a model is to see it."""
        text = self.own_prompt if own_prompt else self.question
        return self.problem if text is None else replace(self.problem, question=text, choices=None)


def problem_of(
    fields: Fields,
    id: str,
    question: str,
    golds: Sequence[str],
    images: tuple[ImageSource, ...],
    choices: tuple[str, ...] | None = None,
    **extra: Any,
) -> Problem:
    """Call it last: the columns that nothing has read become `extra`."""
    columns = flattened(fields.unread) | extra
    return Problem(id, question, golds[0], images, choices, tuple(golds[1:]), extra=columns, origin=fields.origin)


def flattened(columns: dict[str, Any]) -> dict[str, Any]:
    """With the members of `metadata` beside the other columns."""
    if not isinstance(metadata := columns.get("metadata"), dict):
        return dict(columns)
    return metadata | {name: value for name, value in columns.items() if name != "metadata"}


def picture(fields: Fields, *columns: str, may_be_empty: bool = False) -> tuple[ImageSource, ...]:
    """From the first of the columns that the row has. The hub adds the picture itself beside the repository's path."""
    present = [column for column in columns if fields.has(column)]
    fields.need(present[0] if present else columns[-1])
    for column in present[1:]:
        fields.value(column)
    folder: Path = fields.row.folder
    images = fields.images(present[0], [folder, folder / "images", folder.parent])
    if not images and not may_be_empty:
        raise fields.error(f"{present[0]!r} is empty")
    return images
