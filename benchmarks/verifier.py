"""Time our verifier and Math-Verify on the same responses, in one process.

The two take turns on batches, so a change in the machine's load falls on both, and each sees a response once, so
that neither gains from a cache that training would not fill. Imports and a warm-up are not timed.
"""

import json
import logging
import os
import random
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from care.verifiers import verify

BATCH = 256  # of the order of one training step's rollouts
WARM_UP = 100
GENERATED = 5000


class Case(NamedTuple):
    response: str
    golds: list[str]  # any of which is right
    choices: list[str] | None = None


def graded_cases(folder: Path) -> list[Case]:
    rows = (json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().splitlines())
    return [
        Case(row["response"], row["answer"] if isinstance(row["answer"], list) else [row["answer"]], row["choices"])
        for row in rows
    ]


def generated_cases(count: int, rng: random.Random) -> list[Case]:
    """Some lines of working, then a number, a formula or an option, which is right about half of the time."""
    forms = ["{0}", "{0}.{1}", r"{0}\%", r"\frac{{{0}}}{{{1}}}", r"{0}\sqrt{{{1}}}", r"{0}^\circ", "y = {0}x + {1}"]
    cases = []
    for _ in range(count):
        form = rng.choice(forms)
        values = [form.format(first, rng.randint(2, 30)) for first in rng.sample(range(2, 500), 4)]
        terms = [(rng.randint(2, 99), rng.randint(2, 99)) for _ in range(rng.randint(2, 12))]
        working = "".join(f"Reading the figure, the next two parts give ${a} + {b} = {a + b}$.\n" for a, b in terms)
        if rng.random() < 0.5:
            cases.append(Case(f"{working}Answer: {rng.choice('AB')}", ["A"], values))
        else:
            cases.append(Case(f"{working}So the result is $\\boxed{{{rng.choice(values[:2])}}}$.", values[:1]))
    return cases


def math_verify_grader() -> Callable[[Case], bool]:
    """Math-Verify with only the extractors that a case needs, and each gold parsed once."""
    import math_verify

    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    letters = [math_verify.StringExtractionConfig(strings=tuple("ABCDEFGHIJKL"))]
    maths = [math_verify.LatexExtractionConfig(boxed_match_priority=0), math_verify.ExprExtractionConfig()]

    @cache
    def read_gold(gold: str) -> tuple[list[Any], list[Any]]:
        if gold in letters[0].strings:
            return math_verify.parse(gold, letters), letters
        return math_verify.parse(gold if "$" in gold else f"${gold}$", maths), maths

    def grade(case: Case) -> bool:
        golds = [read_gold(gold) for gold in case.golds]
        answer = math_verify.parse(case.response, golds[0][1])
        return any(math_verify.verify(gold, answer) for gold, _ in golds)

    return grade


def compare(limit: int | None = None) -> dict[str, Any]:
    """Seconds a response on each side, and the share that each accepts."""
    rng = random.Random(0)
    folder = os.environ.get("CARE_TEST_DATA")
    cases = graded_cases(Path(folder) / "graded") if folder else generated_cases(GENERATED, rng)
    if not cases:
        raise SystemExit(f"CARE_TEST_DATA: no responses in {folder}/graded/*.jsonl")
    rng.shuffle(cases)
    cases = cases[:limit]

    graders = {"ours": lambda case: verify(*case).correct, "peer": math_verify_grader()}
    for case in generated_cases(WARM_UP, rng):
        for grade in graders.values():
            grade(case)
    seconds, accepted = dict.fromkeys(graders, 0.0), dict.fromkeys(graders, 0)
    for start in range(0, len(cases), BATCH):
        for side in rng.sample(list(graders), 2):
            began = time.perf_counter()
            accepted[side] += sum(map(graders[side], cases[start : start + BATCH]))
            seconds[side] += time.perf_counter() - began
    return {
        "name": "verifier",
        **{side: seconds[side] / len(cases) for side in graders},
        "ratio": seconds["peer"] / seconds["ours"],
        **{f"{side}_accepted": accepted[side] / len(cases) for side in graders},
        "responses": len(cases),
        "source": "graded" if folder else "generated",
    }


def report(result: dict[str, Any]) -> str:
    cells = [f"{result[side] * 1000:.3f}, accepts {result[f'{side}_accepted']:.0%}" for side in ("ours", "peer")]
    source = "real, from CARE_TEST_DATA" if result["source"] == "graded" else "generated, as CARE_TEST_DATA is unset"
    return (
        f"{'ms a response':16}{'care-rl':>32}{'Math-Verify':>32}{'ratio':>8}\n"
        f"{'verifier':16}{cells[0]:>32}{cells[1]:>32}{result['ratio']:7.1f}x\n"
        f"{result['responses']:,} responses: {source}"
    )
