"""Problems that can be trained on and scored: what the reader checks, and what only the verifier can tell."""

from .data import Problem, RowError, load_problems
from .data.problem import Report, stop
from .verifiers.choices import named_options


def checked_problems(
    source: str, split: str, seed: int = 0, needs_answer: bool = True, report: Report = stop
) -> list[Problem]:
    """Without `needs_answer`, the answer is for a user's own reward or a trace, and may be anything or nothing."""
    sound = []
    for problem in load_problems(source, split, seed, needs_answer, report):
        if needs_answer and problem.choices and not named_options(problem.answer, problem.choices):
            cause = "is none of the choices; give an option's letter or its text, not its index"
            report(RowError(f"{problem.origin}: the answer {problem.answer!r:.80} {cause}"))
        else:
            sound.append(problem)
    return sound
