"""From replies to results, for both ways in: each benchmark's grader, the folder's files, and what is printed."""

from collections.abc import Mapping
from statistics import fmean

from .. import console
from ..judge_config import JudgeError
from ..reward import Score
from ..verifiers import Style
from .folder import EvalFolder, Json
from .job import Job
from .names import PAPER_MEAN
from .responses import Response
from .scoring import Grader
from .summary import by_problem, headline, means, of_episodes, paper_mean, paper_parts, summarise

_USUAL_CATEGORIES = ("category", "kind")  # of rows that belong to no benchmark


def write_results(
    job: Job,
    responses: Mapping[str, list[Response]],
    graders: Mapping[str, Grader],
    setups: Mapping[str, Json],
    style: Style,
) -> None:
    summary, official, lines = {}, {}, []
    for name, replies in responses.items():
        grader = graders[name]
        try:
            scores, unreadable = grader(replies, style)
        except JudgeError as error:
            raise JudgeError(f"{error}; the work so far is saved, and the same command goes on from there") from None
        rows = by_problem(replies, scores)
        entry = summarise(rows, grader.scorer, [*(grader.scorer.categories or _USUAL_CATEGORIES), *job.columns])
        for column in set(job.columns) - entry["categories"].keys():
            console.warn(f"--by: no row of {name} has a {column!r}")
        known = [reply.cut_off for reply in replies if reply.cut_off is not None]
        entry["cut_off"] = sum(known) / len(known) if known else None
        entry["no_answer"] = sum(not score.extracted for score in scores) / len(scores)
        if grader.is_judged:
            entry["judge_unreadable"] = unreadable
        if grader.kind == "function" or (grader.kind == "agent" and not any(score.extracted for score in scores)):
            del entry["no_answer"]  # these need not say what they extracted
        rewards: list[Json] = [{}] * len(scores)
        if played := [reply.episode for reply in replies if reply.episode]:
            entry |= of_episodes(played)
            if lost := sum(any(turn.get("is_outage") for turn in episode.turns) for episode in played):
                console.warn(f"{name}: in {lost:,} episodes a tool did not answer, so the score may be too low")
        if played or grader.kind == "function":
            earned = [Score(**episode.score) for episode in played] or scores  # beside an official verdict too
            rewards = [{"reward": score.reward, "parts": dict(score.parts)} for score in earned]
            entry |= {"reward": fmean(score.reward for score in earned), "parts": means([s.parts for s in earned])}
        if grader.kind == "official":
            official[name] = rows
        summary[name] = entry | setups[name]
        lines += [r.line(name, score) | reward for r, score, reward in zip(replies, scores, rewards, strict=True)]
    if parts := paper_parts(official):
        summary[PAPER_MEAN] = paper_mean({name: headline(*part) for name, part in parts.items()})
    EvalFolder(job.out).write(setups, summary, lines)
    for name, entry in summary.items():
        _say(name, entry)


def _say(name: str, entry: Json) -> None:
    notes = [f"{entry['scorer']['name']} scorer"] if "scorer" in entry else []
    if "calls" in entry:
        notes.append(f"{entry['calls']:.2f} calls in an episode, of which {entry['failed_calls']:.2f} failed")
    notes += [f"{part} {mean:.3g}" for part, mean in entry.get("parts", {}).items()]
    if entry.get("cut_off"):
        notes.append(f"{entry['cut_off']:.1%} of the replies were cut off")
    if entry.get("no_answer"):
        notes.append(f"{entry['no_answer']:.1%} gave no answer")
    if entry.get("judge_unreadable"):
        notes.append(f"{entry['judge_unreadable']} of the judge's replies were unreadable")
    if entry.get("units") == 0:
        notes.append("'ID' and 'key' make no whole problem of these rows, so this is by row and not the official score")
    console.say("; ".join([f"{name}: {console.describe(entry)}", *notes]))
    parts = {f"pass@{k}": figures for k, figures in entry.get("pass_at", {}).items() if k != "1"}
    parts |= {"majority vote": entry["majority_vote"]} if "majority_vote" in entry else {}
    for label, figures in (parts | entry.get("models", {})).items():
        console.say(f"  {label}: {console.describe(figures)}")
