"""Replies that were saved in a file: a user's own, or an earlier `predictions.jsonl`."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from .. import console
from ..data import DataError, Problem
from ..data.benchmarks import flattened
from ..data.fields import Fields, fold
from ..data.locations import local_path
from ..data.rows import read_rows
from ..reward import Score
from .responses import Response, problem_keys

_OUR_VERDICT = ("correct", "extracted", "reason", "reward", "parts")


def read_responses(file: Path, column: str, needs_answer: bool) -> dict[str, list[Response]]:
    """The rows, by the value of their `benchmark` column, which is "" where there is none."""
    groups = {}
    for name, rows in _by_benchmark(file).items():
        responses = [_response(fields, number, column, needs_answer) for number, fields in enumerate(rows)]
        if needs_answer and not any(response.problem.answer for response in responses):
            raise rows[0].error("'answer' is empty, as in every row; a split whose answers are withheld has no score")
        groups[name] = _with_samples(responses)
    return groups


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
    texts = fields.texts(column) if isinstance(fields.value(column), list) else [fields.text(column, may_be_empty=True)]
    if len(texts) > 1 and any(len(text) > 2 for text in texts):  # a list of labels is one reply's choice of several
        raise fields.error(
            f"{column!r} holds several replies; give each a row, with the same 'id' and its own 'sample'"
        )
    if isinstance(fields.value("answer"), list):  # alternatives; a text in brackets is one answer
        golds = fields.texts("answer") or [""]
    else:
        golds = [fields.text("answer", may_be_empty=True) if needs_answer else fields.optional("answer") or ""]
    golds += fields.texts("aliases")
    id, question, model = fields.optional("id") or str(number), fields.optional("question"), fields.optional("model")
    choices = fields.choices("choices") or fields.choices("options")
    cut_off, sample = fields.value("cut_off"), fields.optional("sample") or ""
    fields.value("response")

    # Earlier verdicts are dropped, so that no scorer and no reward can go by them.
    stale = _OUR_VERDICT if fields.has("extracted") else ()
    extra = {name: value for name, value in flattened(fields.unread).items() if not fold(name).startswith("official_")}
    extra = {name: value for name, value in extra.items() if name not in stale and name != "verdict_source"}
    problem = Problem(id, question or "", golds[0], (), choices, tuple(golds[1:]), extra=extra, origin=fields.origin)
    number = int(sample) if sample.isdecimal() and len(sample) < 9 else 0
    return Response(problem, ", ".join(texts), cut_off if isinstance(cut_off, bool) else None, model, number)


def _with_samples(responses: list[Response]) -> list[Response]:
    """A `sample` column numbers the replies to one problem only if each number has the same problems."""
    samples = sorted({response.sample for response in responses})
    if not (is_regular := len(set(problem_keys(responses))) * len(samples) == len(responses)):
        console.warn("the values of 'sample' do not all have the same ids, so each row counts as a question of its own")
    numbers = {sample: index if is_regular else 0 for index, sample in enumerate(samples)}
    return [one if one.sample == numbers[one.sample] else replace(one, sample=numbers[one.sample]) for one in responses]
