"""A judge adds a field to each row. This is the loop: ask, check, ask again, write. An `Annotation` has the rest.

The judge saves each reply as it arrives, fit or not, and each query follows from the replies before it. So a command
that was killed finds its way back through the saved replies, and there is no other state to keep.
"""

import json
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path
from typing import Any

from ..console import progress, say, warn
from ..data import Problem
from ..errors import InputError, writing
from ..judge import Judge, Query
from ..judge_config import JudgeConfig, JudgeRefusal
from ..judge_text import quoted_prose
from ..section import Section
from ..settings import build
from ..verifiers.reply import after_thinking
from .messages import counted, tally
from .outcome import SKIP, check_request, described, drafted, stop_at, write_account
from .reading import read
from .survey import survey
from .writing import write_problems

_ROWS_FOR_A_WORKER = 32  # in one call to the judge, so that its workers seldom wait for the slowest
_QUOTED_REPLY = 2000  # characters of an unfit reply that the judge is shown
_TEXT_END = 2000  # characters shown from each end of a long text of a row
_REFUSED = "refused by the judge"
_AGAIN = """

Attempt {number} was refused: {cause}. It read: {reply}
Write it again, whole, and without that fault."""


class Unfit(Exception):
    """What is wrong with a reply: a `kind`, which is counted, and a `cause` in words that the judge can act on."""

    def __init__(self, kind: str, cause: str) -> None:
        self.kind, self.cause = kind, cause


@dataclass(frozen=True)
class Annotation:
    name: str  # of what is written for one row
    source_column: str  # is given the model's name
    max_tokens: int  # unless judge.max_tokens is set
    is_present: Callable[[Problem], bool]
    obstacle: Callable[[Problem], str | None]  # why a row cannot have one
    query: Callable[[Problem], Query]
    apply: Callable[[Problem, str], Problem]  # the row with what a reply adds; or it raises `Unfit`
    kept_as: Callable[[Problem], str] = lambda _: "had one"  # how a row that needs nothing is counted
    needs_judge: bool = True  # if not, and none is named, the rows that would need it are kept as they are


@dataclass(frozen=True)
class Job:
    source: str
    needs_answer: bool
    skip_faults: bool
    overrides: Sequence[str]  # judge.key=value
    attempts: int
    limit: int | None


@dataclass
class _Entry:
    problem: Problem
    fate: str | None  # None while it waits for a fit reply
    refused: list[dict[str, str]] = field(default_factory=list)  # each attempt's kind, cause and reply


class _Settings(Section):
    judge: JudgeConfig


def annotate(annotation: Annotation, job: Job, out: Path) -> None:
    check_request(job.source, out)
    settings = build(_Settings, {"judge": {"max_tokens": annotation.max_tokens}}, job.overrides, "command line")
    replies = out.resolve().parent / f".{out.resolve().name}.replies"
    judge = Judge(settings.judge, replies) if annotation.needs_judge or job.overrides else None
    problems, faults = _sound_problems(job)

    entries = [
        _Entry(p, annotation.kept_as(p) if annotation.is_present(p) else annotation.obstacle(p)) for p in problems
    ]
    waiting = [entry for entry in entries if not entry.fate]
    if not judge and not any(map(annotation.is_present, problems)):
        raise InputError(f"{job.source}: its rows need a judge: set judge.model, and judge.url too if it is served")
    asked = waiting[: job.limit] if judge else []
    for entry in waiting[len(asked) :]:
        entry.fate = "past --limit" if judge else "needs a judge"
    with writing(out):  # before any reply is paid for
        (replies if judge else replies.parent).mkdir(parents=True, exist_ok=True)
    try:
        if judge:
            _fill(asked, annotation, judge, job.attempts)
        summary = _write(entries, faults, job, judge, out)
    except (InputError, KeyboardInterrupt) as stop:
        if judge:
            stop.add_note(f"The replies so far are in {replies}, and the same command goes on from them")
        raise
    if judge:
        shutil.rmtree(replies, ignore_errors=True)

    _say_summary(summary)
    if not any(annotation.is_present(entry.problem) for entry in entries):
        raise InputError(f"no row has a {annotation.name}, though all were kept; see {out / 'failed.jsonl'}")
    say(f"kept {counted(len(entries), 'row')}; read some before you train with data.train={out}")


def quoted(text: str) -> str:
    """A row's text, for a query."""
    return quoted_prose(text, _TEXT_END)


def _sound_problems(job: Job) -> tuple[list[Problem], list[str]]:
    """Every picture is decoded first, or a bad one would end the command hours in."""
    reading = read(job.source, job.needs_answer)
    stop_at(reading.fatal, "")
    rows = survey(reading.problems, "pictures")
    faults = [*reading.faults, *(row.faults[0] for row in rows if row.faults)]
    problems = [row.problem for row in rows if not row.faults]
    stop_at([] if job.skip_faults and problems else faults, "" if job.skip_faults else SKIP)
    return problems, faults


def _fill(entries: list[_Entry], annotation: Annotation, judge: Judge, attempts: int) -> None:
    size = _ROWS_FOR_A_WORKER * judge.config.concurrency
    mark = {annotation.source_column: f"model-written by {judge.config.model}"}
    with progress(f"{annotation.name}s", len(entries), "row") as bar:
        for start in range(0, len(entries), size):
            waiting = entries[start : start + size]
            while waiting:
                for entry, reply in zip(waiting, _replies(waiting, annotation, judge), strict=True):
                    _take(entry, reply, annotation, mark, attempts)
                    bar.update(bool(entry.fate))
                waiting = [entry for entry in waiting if not entry.fate]
            if start == 0 and len(entries) > size and (cause := _why_all_were_refused(entries[:size])):
                warn(f"the first {size} rows were all refused, and it goes on with the rest. {cause}")
    if cause := _why_all_were_refused(entries):
        raise InputError(f"every row was refused, so nothing was written. {cause}")


def _why_all_were_refused(entries: list[_Entry]) -> str | None:
    if entries and all(entry.refused and entry.refused[0]["kind"] == _REFUSED for entry in entries):
        return f"For {entries[0].problem.origin}, {entries[0].refused[0]['cause']}"
    return None


def _take(entry: _Entry, reply: str | InputError, annotation: Annotation, mark: dict[str, str], attempts: int) -> None:
    if isinstance(reply, InputError):  # the same query would only be refused again
        entry.refused.append({"kind": _REFUSED, "cause": str(reply), "reply": ""})
        entry.fate = "failed"
        return
    try:
        if (said := after_thinking(reply)) is None:
            raise Unfit("cut off while thinking", "the reply ran out of tokens while it was still thinking")
        filled = annotation.apply(entry.problem, said)
        entry.problem, entry.fate = replace(filled, extra={**filled.extra, **mark}), "written"
    except Unfit as unfit:
        entry.refused.append({"kind": unfit.kind, "cause": unfit.cause, "reply": reply})
        entry.fate = "failed" if len(entry.refused) == attempts else None


def _replies(entries: Sequence[_Entry], annotation: Annotation, judge: Judge) -> list[str | InputError]:
    """For each row, the reply, or the judge's refusal to take its query."""
    try:
        # Read by `str`, every reply is saved, even a blank one.
        return [reply or "" for reply in judge.verdicts([_query(entry, annotation) for entry in entries], str)]
    except InputError as error:
        is_refusal = isinstance(error, JudgeRefusal)
        if len(entries) == 1:
            if is_refusal:
                return [error]
            error.add_note(f"It was asked about {entries[0].problem.origin}")
            raise
    # One row may be the cause. Halves keep the others side by side; after an outage, one more try is enough.
    size = (len(entries) + 1) // 2 if is_refusal else 1
    return [reply for part in batched(entries, size) for reply in _replies(part, annotation, judge)]


def _query(entry: _Entry, annotation: Annotation) -> Query:
    """Decoding is greedy, so each attempt must be asked in other words: it is told what was wrong with the last."""
    query = annotation.query(entry.problem)
    if not entry.refused:
        return query
    last = entry.refused[-1]
    reply = json.dumps(last["reply"][-_QUOTED_REPLY:], ensure_ascii=False)
    again = _AGAIN.format(number=len(entry.refused), cause=last["cause"], reply=reply)
    return replace(query, text=query.text + again.replace("<image>", ""))


def _write(entries: list[_Entry], faults: list[str], job: Job, judge: Judge | None, out: Path) -> dict[str, Any]:
    failed = [entry for entry in entries if entry.fate == "failed"]
    summary = {
        "source": job.source,
        "model": judge and judge.config.model,
        "rows": Counter([entry.fate for entry in entries] + ["faulty, left out"] * len(faults)),
        "failed": Counter(entry.refused[-1]["kind"] for entry in failed),
        "replies": judge.counts.asked if judge else 0,
        "replies_reused": judge.counts.cached if judge else 0,
    }
    lines: list[dict[str, Any]] = [{"reason": "fault", "message": fault} for fault in faults]
    lines += [{"reason": e.refused[-1]["kind"], **described(e.problem), "attempts": e.refused} for e in failed]
    problems = [entry.problem for entry in entries]
    with drafted(out) as draft:
        write_problems(problems, draft, name_parts=len({problem.dataset for problem in problems}) > 1)
        write_account(draft / "failed.jsonl", lines, summary)
    return summary


def _say_summary(summary: dict[str, Any]) -> None:
    kinds = tally(summary["failed"])
    for fate, count in ({"written": 0} | summary["rows"]).items():
        say(f"{fate:17}{count:,}" + f" ({kinds})" * (fate == "failed"))
    say(f"{'replies':17}{summary['replies']:,}, of which {summary['replies_reused']:,} had been saved")
