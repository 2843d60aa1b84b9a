"""Replies to score, and the lines that hold them. A line of `predictions.jsonl` can be read back and scored again."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..data import DataError, Problem
from ..data.benchmarks import flattened
from ..data.fields import Fields
from ..data.locations import local_path
from ..data.rows import read_rows
from ..reward import Score
from ..verifiers.official import Item

_OUR_VERDICT = ("correct", "extracted", "reason", "reward", "parts")


@dataclass(frozen=True, slots=True)
class Response:
    problem: Problem
    text: str
    cut_off: bool | None = None  # a saved reply may not say
    model: str | None = None  # a file of saved replies may hold several models' runs
    sample: int = 0

    @property
    def item(self) -> Item:
        problem = self.problem
        fields = {**problem.extra, "model": self.model}
        return Item(problem.id, problem.question, problem.golds, problem.choices, self.text, fields)

    def line(self, benchmark: str, score: Score) -> dict[str, Any]:
        problem = self.problem
        line = {
            "id": problem.id,
            "response": self.text,
            "extracted": score.extracted,
            "correct": score.correct,
            "reason": score.reason,
            "cut_off": self.cut_off,
            "benchmark": benchmark,
            "sample": self.sample,
            "question": problem.question,
            "choices": problem.choices,
            "answer": problem.golds if problem.aliases else problem.answer,
            **({"model": self.model} if self.model else {}),
        }
        return line | {name: value for name, value in problem.extra.items() if name not in line and _is_json(value)}


def read_responses(file: Path, column: str, needs_answer: bool) -> dict[str, list[Response]]:
    """The rows, by the value of their `benchmark` column, which is "" where there is none."""
    return {
        name: _with_samples([_response(fields, number, column, needs_answer) for number, fields in enumerate(rows)])
        for name, rows in _by_benchmark(file).items()
    }


def read_predictions(file: Path) -> dict[str, tuple[list[Response], list[Score]]]:
    """An eval folder's replies, with the verdicts that they were given."""
    graded = {}
    for name, rows in _by_benchmark(file).items():
        responses, scores = [], []
        for number, fields in enumerate(rows):
            if not isinstance(correct := fields.value("correct"), bool):
                raise fields.error("'correct' must be true or false")
            scores.append(Score(float(correct), correct))
            responses.append(_response(fields, number, "response", needs_answer=False))
        graded[name] = _with_samples(responses), scores
    return graded


def _by_benchmark(file: Path) -> dict[str, list[Fields]]:
    if not local_path(str(file)):  # or it would be sought on the hub
        raise DataError(f"{file}: there is no such file")
    groups = defaultdict(list)
    for fields in map(Fields, read_rows(file)):
        groups[fields.optional("benchmark") or ""].append(fields)
    return groups


def _response(fields: Fields, number: int, column: str, needs_answer: bool) -> Response:
    listed = isinstance(fields.value(column), list)  # letters that were extracted
    text = ", ".join(fields.texts(column)) if listed else fields.text(column, may_be_empty=True)
    if isinstance(fields.value("answer"), list):  # alternatives; a text in brackets is one answer
        golds = fields.texts("answer") or [""]
    else:
        golds = [fields.text("answer", may_be_empty=True) if needs_answer else fields.optional("answer") or ""]
    golds += fields.texts("aliases")
    id, question, model = fields.optional("id") or str(number), fields.optional("question"), fields.optional("model")
    choices = fields.choices("choices") or fields.choices("options")
    cut_off, sample = fields.value("cut_off"), fields.optional("sample") or ""
    fields.value("response")
    columns = flattened(fields.unread)
    if "ID" in fields.row.fields:  # We-Math groups its rows by this, and it may have been read as the `id`
        columns["ID"] = fields.row.fields["ID"]

    # Earlier verdicts are dropped, so that no scorer and no reward can go by them.
    stale = _OUR_VERDICT if fields.has("extracted") else ()
    extra = {name: value for name, value in columns.items() if not name.startswith("official_")}
    extra = {name: value for name, value in extra.items() if name not in stale and name != "verdict_source"}
    problem = Problem(id, question or "", golds[0], (), choices, tuple(golds[1:]), extra=extra, origin=fields.origin)
    number = int(sample) if sample.isdecimal() and len(sample) < 9 else 0
    return Response(problem, text, cut_off if isinstance(cut_off, bool) else None, model, number)


def _with_samples(responses: list[Response]) -> list[Response]:
    """A `sample` column numbers the replies to one problem only if each number has the same problems, in order."""
    problems = defaultdict(list)
    for response in responses:
        problems[response.sample].append((response.model, response.problem.id))
    first, *others = problems.values()
    is_regular = all(other == first for other in others)
    numbers = {sample: index if is_regular else 0 for index, sample in enumerate(problems)}
    return [one if one.sample == numbers[one.sample] else replace(one, sample=numbers[one.sample]) for one in responses]


def _is_json(value: Any) -> bool:
    """A column may hold a picture, a date or a NaN."""
    if value is None or isinstance(value, str | int):
        return True
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
