"""Verdicts become figures: the headline, categories, pass@k, the majority vote and the paper's mean."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple, get_args

from ..record import Ending
from ..reward import Score
from ..statistics import mean_of, pass_at, score
from ..verifiers import close_reply, verify
from ..verifiers.official import Scorer
from .names import PAPER
from .responses import Played, Response, problem_keys
from .scoring import scorer_of


class Graded(NamedTuple):
    """One model's samples for one problem."""

    response: Response  # the first
    scores: list[Score]

    @property
    def accuracy(self) -> float:
        return sum(score.correct for score in self.scores) / len(self.scores)


def by_problem(responses: Sequence[Response], scores: Sequence[Score]) -> list[Graded]:
    """Every sample has the same problems, in any order."""
    rows: dict[object, Graded] = {}
    replies = zip(problem_keys(responses), responses, scores, strict=True)
    for key, response, verdict in sorted(replies, key=lambda reply: reply[1].sample):
        rows.setdefault(key, Graded(response, [])).scores.append(verdict)
    return list(rows.values())


def units(rows: Sequence[Graded], scorer: Scorer) -> list[float]:
    """The scorer's independent units, each averaged over the samples: more samples are not more questions."""
    items = [row.response.item for row in rows]
    samples = zip(*([score.correct for score in row.scores] for row in rows), strict=True)
    return [fmean(unit) for unit in zip(*(scorer.units(items, correct) for correct in samples), strict=True)]


def summarise(rows: Sequence[Graded], scorer: Scorer, columns: Sequence[str]) -> dict[str, Any]:
    entry = _figures(rows, scorer, columns)
    if len(models := _grouped(rows, "model")) > 1:
        entry["models"] = {model: _figures(part, scorer, columns) for model, part in models.items()}
    return entry


def of_episodes(played: Sequence[Played]) -> dict[str, Any]:
    """The mean counts of calls, and the share of each ending."""
    counts = means([episode.counts for episode in played])
    return counts | {"endings": {end: fmean(each.ending == end for each in played) for end in get_args(Ending)}}


def means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: fmean(row[name] for row in rows if name in row) for name in names}


def half_of(response: Response) -> str | None:
    """Which half of MMMU-Pro a row is from, if it says."""
    setting = response.item.fields.get("setting")
    return None if not setting else "mmmu_pro_vision" if setting == "vision" else "mmmu_pro_standard"


def paper_parts(results: Mapping[str, Sequence[Graded]]) -> dict[str, tuple[Sequence[Graded], Scorer]]:
    """The rows and the scorer of each of the paper's six benchmarks; nothing unless all are there, from one model."""
    both = results.get("mmmu_pro", ())
    parts = {name: results.get(name) or [row for row in both if half_of(row.response) == name] for name in PAPER}
    if not all(parts.values()) or len({row.response.model for rows in parts.values() for row in rows}) > 1:
        return {}
    if any("4" in setting for setting in _grouped(parts["mmmu_pro_standard"], "setting")):  # the paper has ten options
        return {}
    return {name: (rows, scorer_of(name, "official")) for name, rows in parts.items()}


def paper_mean(parts: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    accuracies = {name: part["accuracy"] for name, part in parts.items()}
    mean, interval = mean_of(list(accuracies.values()), [part["interval"] for part in parts.values()])
    count = sum(part["count"] for part in parts.values())
    return {"accuracy": mean, "count": count, "interval": interval, "benchmarks": accuracies}


def headline(rows: Sequence[Graded], scorer: Scorer) -> dict[str, Any]:
    return _on_units(units(rows, scorer), [row.accuracy for row in rows])


def majority(row: Graded) -> bool:
    """Whether the commonest answer is right. Answers that the strict verifier equates, as 0.5 and 1/2, vote together.

    A reply with no answer abstains, and a tie goes to the answer that came first.
    """
    votes: Counter[str] = Counter()
    verdicts = {verdict.extracted: verdict.correct for verdict in reversed(row.scores)}
    choices = row.response.problem.choices
    for answer, count in Counter(verdict.extracted for verdict in row.scores if verdict.extracted).items():
        reply = close_reply(answer, "tags")
        same = next((known for known in votes if verify(reply, known, choices).correct), answer)
        votes[same] += count
    return verdicts[votes.most_common(1)[0][0]] if votes else row.scores[0].correct


def _figures(rows: Sequence[Graded], scorer: Scorer, columns: Sequence[str]) -> dict[str, Any]:
    items, samples = [row.response.item for row in rows], len(rows[0].scores)
    entry = headline(rows, scorer)
    extras = [scorer.extras(items, [row.scores[sample].correct for row in rows]) for sample in range(samples)]
    entry |= {name: value for name, value in _averaged(extras).items() if name not in entry}
    if samples > 1:
        rights = [sum(score.correct for score in row.scores) for row in rows]
        sizes = sorted({2**power for power in range(samples.bit_length())} | {samples})
        entry["pass_at"] = {str(k): score([pass_at(k, right, samples) for right in rights]) for k in sizes}
        voted = [majority(row) for row in rows]
        if all(score.extracted for row in rows for score in row.scores if score.correct):  # a user's reward may not say
            entry["majority_vote"] = _on_units(scorer.units(items, voted), voted)
    entry["categories"] = {}
    for column in columns:
        if groups := _grouped(rows, column):
            entry["categories"][column] = {
                name: score([row.accuracy for row in groups[name]]) for name in sorted(groups)
            }
    return entry


def _on_units(scores: Sequence[float], by_row: Sequence[float]) -> dict[str, Any]:
    """A few of We-Math's rows may hold no whole problem. The figure is then by row, which `units` of 0 tells."""
    return score(scores or by_row) | {"count": len(by_row), "units": len(scores)}


def _averaged(values: Sequence[Any]) -> Any:
    first = values[0]
    if isinstance(first, dict):
        names = dict.fromkeys(name for value in values for name in value)  # a count of 0 may be left out
        return {name: _averaged([value.get(name, 0) for value in values]) for name in names}
    return fmean(values) if all(isinstance(value, int | float) for value in values) and len(set(values)) > 1 else first


def _grouped(rows: Sequence[Graded], column: str) -> dict[str, list[Graded]]:
    """A row with a list of values, such as its skills, counts under each; a row with none, under none."""
    groups = defaultdict(list)
    for row in rows:
        value = row.response.item.fields.get(column)
        for name in dict.fromkeys(map(str, value if isinstance(value, list | tuple) else [value])):
            if value is not None:
                groups[name].append(row)
    return groups
