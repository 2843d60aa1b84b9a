"""Problems as a folder that stands alone: train.jsonl, and each picture once, byte for byte as it came."""

import hashlib
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from PIL import Image

from ..data import Problem, image_bytes, load_problems
from ..data.fields import fold
from ..data.problem import AGENT_FIELDS, OPTIONAL_TEXTS, ImageSource
from ..data.schemas import OURS, ROLES, recognise
from ..data.stored import Stored
from ..errors import InputError
from .threads import in_threads

ROWS = "train.jsonl"
CHECKLIST_SOURCE = "checklist_source"  # the extra column that says which model wrote a row's checklist
_texts = attrgetter("id", "question", "golds", "choices", "checklist", *AGENT_FIELDS, *OPTIONAL_TEXTS)
_TAKEN = {*ROLES, *ROLES["checklist"], *ROLES["checklist_answers"]}


def write_problems(problems: Sequence[Problem], folder: Path, name_parts: bool) -> None:
    origins = {source: problem.origin for problem in problems for source in problem.images}
    stored = in_threads(lambda source: _stored(source, folder, origins[source]), list(origins), "writing")
    paths = dict(zip(origins, stored, strict=True))

    def line(problem: Problem) -> str:
        def plain(value: Any) -> str:  # parquet has bytes, dates and decimals, and JSON has none
            return _stored(value, folder, problem.origin) if isinstance(value, Stored) else str(value)

        # An empty column is written too, or the reader would look for its role among the extra ones.
        row = {"id": problem.id, "question": problem.question, "answer": problem.answer or None}
        images = [paths[source] for source in problem.images]
        ours: dict[str, Any] = row | {"aliases": problem.aliases, "choices": problem.choices, "images": images}
        ours |= {name: value for name in OPTIONAL_TEXTS if (value := getattr(problem, name)) is not None}
        ours |= problem.agent_fields
        if problem.checklist:
            ours["checklist"] = problem.row["checklist"]
        extra = {"dataset": problem.dataset, **problem.extra} if name_parts else dict(problem.extra)
        if not problem.answer and isinstance(extra.get("answer"), list | dict):  # such as a box, for a user's reward
            ours["answer"] = extra.pop("answer")
        ours |= zip(_free_names(tuple(ours), tuple(extra)), extra.values(), strict=True)
        return json.dumps(ours, default=plain) + "\n"

    with (folder / ROWS).open("w", encoding="utf-8") as file:
        file.writelines(map(line, problems))
    for problem, copy in zip(problems, load_problems(str(folder / ROWS), "train", needs_answer=False), strict=True):
        if _texts(copy) != _texts(problem) or len(copy.images) != len(problem.images):
            raise InputError(f"{problem.origin}: this row would not read back as it is, so nothing was written")


@lru_cache(maxsize=256)
def _free_names(ours: tuple[str, ...], extra: tuple[str, ...]) -> tuple[str, ...]:
    """An extra column keeps its name, unless the reader would take it for ours, or for the mark of another schema."""
    row = ours
    for name in extra:
        while name in row or fold(name) in _TAKEN or recognise((*row, name)) is not OURS:
            name = f"source_{name}"
        row += (name,)
    return row[len(ours) :]


def _stored(source: ImageSource, folder: Path, origin: str) -> str:
    """Named by its content. Some .png files hold a JPEG, so the ending comes from the content too."""
    content, ending = image_bytes(source, origin), "bin"
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(io.BytesIO(content)) as image:
        ending = str(image.format).lower()
    digest = hashlib.sha256(content).hexdigest()[:32]
    name = f"images/{digest[:2]}/{digest}.{ending}"
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (folder / name).open("xb") as file:
        file.write(content)
    return name
