"""Problems that can be trained on and scored: what the reader checks, and what only the verifier can tell."""

from .data import DataError, Problem, load_problems
from .verifiers.choices import named_options


def checked_problems(source: str, split: str, seed: int = 0, needs_answer: bool = True) -> list[Problem]:
    """Without `needs_answer`, the answer is for a user's own reward or a trace, and may be anything or nothing."""
    problems = load_problems(source, split, seed, needs_answer)
    for problem in problems if needs_answer else ():
        if problem.choices and not named_options(problem.answer, problem.choices):
            raise DataError(
                f"{problem.origin}: the answer {problem.answer!r} is none of the choices; "
                "give an option's letter or its text, not its index"
            )
    return problems
