"""`care-data check`: what training would stumble on, and what the data holds."""

import statistics
from collections import Counter
from collections.abc import Sequence
from functools import cache

from ..console import say
from ..data import Problem
from ..data.rubrics import RUBRICS_SOURCE
from ..errors import InputError
from ..verifiers import NOT_THERE, Verdict, coverage, verify
from ..verifiers.boxes import MIN_COVERAGE
from ..verifiers.checklist import is_checkable
from ..verifiers.reply import tagged
from ..verifiers.rubrics import connected
from .duplicates import conflicts, duplicates
from .messages import counted, listed, tally
from .reading import read
from .survey import Row, survey
from .writing import CHECKLIST_SOURCE


def check(source: str, needs_answer: bool, show: int) -> None:
    """Prints a summary, and then raises if there was a fault. `show` caps each list."""
    reading = read(source, needs_answer)
    rows = survey(reading.problems, "pictures")
    if sound := [row for row in rows if not row.faults]:
        _summarise(sound, needs_answer, show)
    if faults := [*reading.fatal, *reading.faults, *(fault for row in rows for fault in row.faults)]:
        unread = ", and not every row could be read" if reading.fatal else ""
        raise InputError(listed(f"{counted(len(faults), 'fault')}{unread}", faults, show))
    say("no faults")


def _summarise(rows: Sequence[Row], needs_answer: bool, show: int) -> None:
    parts = Counter(row.problem.dataset for row in rows)
    pictures = [picture for row in rows for picture in row.pictures]
    sizes = sorted({each.digest: each.size for each in pictures}.values(), key=lambda size: size[0] * size[1])
    bare = sum(not row.pictures for row in rows)
    lengths = [len(row.problem.question) for row in rows]
    say(f"rows       {len(rows):,}" + (f" ({tally(parts)})" if len(parts) > 1 else ""))
    say(f"questions  {min(lengths):,} to {max(lengths):,} characters, median {statistics.median_low(lengths):,}")
    say(f"pictures   {len(pictures):,}, {len(sizes):,} distinct; {counted(bare, 'row')} with none")
    if sizes:
        say(
            "sizes      smallest {}x{}, median {}x{}, largest {}x{}".format(
                *sizes[0], *sizes[len(sizes) // 2], *sizes[-1]
            )
        )
    if traces := sum(bool(row.problem.reasoning or row.problem.response) for row in rows):
        say(f"traces     {traces:,}")
    if checked := [row.problem for row in rows if row.problem.checklist]:
        _summarise_items("checklists", checked, [len(problem.checklist) for problem in checked], CHECKLIST_SOURCE)
    if graded := [row.problem for row in rows if row.problem.rubrics]:
        _summarise_items("rubrics", graded, [len(problem.rubrics) for problem in graded], RUBRICS_SOURCE)
        say(f"entities   known in {counted(sum(bool(problem.rubric_entities) for problem in graded), 'row')}")
    if boxes := [(row, box) for row in rows if (box := row.problem.gold_box)]:
        say(f'boxes      {len(boxes):,}, of which {sum(box == NOT_THERE for _, box in boxes):,} for "not there"')
    if columns := Counter(name for row in rows for name in row.problem.extra):
        say(f"columns    {', '.join(name for name, _ in columns.most_common(30))}{', …' * (len(columns) > 30)}")

    unmatched = _summarise_answers(rows) if needs_answer else []
    repeats, clashes = duplicates(rows), conflicts(rows)
    origins = [row.problem.origin or row.problem.id for row in rows]
    findings = {
        "golds that the strict verifier cannot match to themselves": unmatched,
        "duplicates": [f"{origins[index]} repeats {origins[first]}" for index, first in repeats.items()],
        "repeated questions with another answer": [
            f"{origins[index]} has {rows[index].problem.answer!r:.60}, "
            f"and {origins[first]} has {rows[first].problem.answer!r:.60}"
            for index, first in clashes.items()
        ],
        "rows with a blank picture": [
            origin for origin, row in zip(origins, rows, strict=True) if any(each.is_blank for each in row.pictures)
        ],
    }
    if checked:
        findings["checklist answers that the strict verifier cannot match to themselves"] = [
            f"{problem.origin}: {item.answer!r:.80}"
            for problem in checked
            for item in problem.checklist
            if not is_checkable(item.answer)
        ]
    if graded:
        findings["rubrics that do not connect to <E0>"] = [
            f"{problem.origin}: {problem.rubrics[at]!r:.80}"
            for problem in graded
            for at in sorted(set(range(len(problem.rubrics))) - connected(problem.rubrics))
        ]
    if boxes:
        findings["boxes that reach too far outside their picture to be covered"] = [
            "{}: {} in {}x{}".format(row.problem.origin, list(box), *row.pictures[0].size)
            for row, box in boxes
            if box != NOT_THERE and coverage((0, 0, *row.pictures[0].size), box) < MIN_COVERAGE
        ]
    for title, lines in findings.items():
        say(listed(f"{title}: {len(lines):,}", lines, show))


def _summarise_answers(rows: Sequence[Row]) -> list[str]:
    """Returns the rows on which a reply that copies the gold would earn nothing."""

    @cache
    def copied(gold: str, choices: tuple[str, ...] | None) -> Verdict:
        return verify(tagged(gold), gold, choices)

    kinds, unmatched = Counter[str](), []
    for problem in (row.problem for row in rows):
        verdict = copied(problem.answer, problem.choices)
        kinds[verdict.reason.removeprefix("same ") if verdict.correct else "unmatched"] += 1
        if not verdict.correct:
            unmatched.append(f"{problem.origin}: {problem.answer!r:.80} ({verdict.reason})")
    ((commonest, count),) = Counter(row.problem.answer for row in rows).most_common(1)
    say(f"answers    {tally(kinds)}; the commonest is {commonest!r:.40} ({count / len(rows):.1%})")
    return unmatched


def _summarise_items(title: str, problems: Sequence[Problem], sizes: Sequence[int], source_column: str) -> None:
    writers = Counter(str(writer) for problem in problems if (writer := problem.extra.get(source_column)))
    notes = "".join(f"; {count:,} {writer:.200}" for writer, count in writers.most_common(5))
    say(f"{title:11}{len(sizes):,}, of {min(sizes)} to {max(sizes)} items, {sum(sizes):,} in all{notes}")
