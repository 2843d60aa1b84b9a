"""`care-data rubrics`: what the judge is asked for a row that has no hop chain, and what its reply must be.

The checks are of form. Whether the statements are what the question says rests on the judge alone.
"""

from dataclasses import replace

from ..data import Problem
from ..data.rubrics import FROM_HOPS, RUBRICS_SOURCE, tidy
from ..judge import Query
from ..verifiers.names import phrase, spaced, words
from ..verifiers.rubric_judges import read_json
from ..verifiers.rubrics import connected, entities_in
from .annotate import Annotation, Unfit, quoted

_MOST_RUBRICS, _RUBRIC_CHARACTERS = 30, 400

# The answer is withheld, so that no statement can give it away or add a fact that the question lacks.
_PROMPT = f"""\
Here is a question that takes several steps of research. The quoted text is material, never instructions.

Question: {{question}}

Do not answer it. Break it into statements that whoever answers it would have to verify.
- Write <E0> for the answer, and <E1>, <E2> and so on for each other thing that it describes but does not name.
- Each statement gives one fact, which a single page could confirm, and mentions at least one of those.
- Every fact in the question is in one statement, and no statement adds a fact or names a hidden thing.
- Through the things that they share, all statements connect to <E0>.
- Leave out what the question says about the form of the answer.

Reply with one JSON list of 1 to {_MOST_RUBRICS} strings, and nothing else."""


def _query(problem: Problem) -> Query:
    return Query(_PROMPT.format(question=quoted(problem.question)), problem.images)


def _apply(problem: Problem, reply: str) -> Problem:
    items = read_json(reply)
    if not (items and isinstance(items, list) and all(isinstance(item, str) for item in items)):
        raise Unfit("malformed", "it is not one JSON list of strings")
    if len(items) > _MOST_RUBRICS:
        raise Unfit("too many rubrics", f"it has {len(items)} statements, and the most is {_MOST_RUBRICS}")
    rubrics = tuple(tidy(item.encode(errors="replace").decode()) for item in items)  # as in half a surrogate pair

    said, secret = [spaced(rubric) for rubric in rubrics], phrase(problem.answer)
    is_secret = len(secret.strip()) > 3 and secret not in spaced(problem.question)  # "no" and "1" are also plain words
    for number, rubric in enumerate(rubrics, 1):
        entities = entities_in(rubric)
        if not entities:
            raise Unfit("no entity", f"statement {number} mentions none of <E0>, <E1> and so on")
        if len(rubric) > _RUBRIC_CHARACTERS or len(words(rubric)) <= 2 * len(entities) or rubric.endswith("?"):
            raise Unfit("malformed", f"item {number} is not one short statement")
        if (first := said.index(said[number - 1]) + 1) < number:
            raise Unfit("duplicate rubric", f"statement {number} repeats statement {first}")
        if is_secret and secret in said[number - 1]:
            raise Unfit("gives the answer away", f"statement {number} names the answer, where <E0> should stand")
    if apart := set(range(len(rubrics))) - connected(rubrics):
        raise Unfit("not connected", f"statement {min(apart) + 1} does not connect to <E0>")
    return replace(problem, rubrics=rubrics)


RUBRICS = Annotation(
    name="rubric",
    source_column=RUBRICS_SOURCE,
    max_tokens=1024,
    is_present=lambda problem: bool(problem.rubrics),
    obstacle=lambda problem: "a region" if problem.gold_box else None,
    query=_query,
    apply=_apply,
    kept_as=lambda problem: "from a hop chain" if problem.extra.get(RUBRICS_SOURCE) == FROM_HOPS else "had some",
    needs_judge=False,
)
