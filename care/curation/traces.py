"""`care-data traces`: a cold start for an agent that searches, from the hop chains of a config's training rows.

Each hop is a search of the run's own back end. A row is kept only if every hop's answer is then shown, or its trace
would teach the model to state what it has not read. No model is asked.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..backends import Backends, Hit
from ..config_file import load_config
from ..console import say
from ..data import Problem
from ..data.conversation import written_call
from ..data.rubrics import asked_by
from ..envs.search import line_of
from ..errors import InputError, ToolError
from ..holdout import hold_out
from ..methods import method_class
from ..problems import checked_problems
from ..verifiers.names import phrase, spaced
from ..verifiers.rubrics import entities_in, filled
from .messages import counted, tally
from .outcome import check_request, described, drafted, write_account
from .threads import in_threads
from .writing import write_problems


class Hop(NamedTuple):
    query: str
    names: Sequence[str]  # of what it finds
    facts: Sequence[str]  # passages of which any one proves it; none if the row knows none
    statement: str  # its rubric, with the names put in


class NoTrace(Exception):
    """Its arguments are a reason, which is counted, and what it is about."""


def write_traces(config_name: str, overrides: Sequence[str], out: Path) -> None:
    config = load_config(config_name, overrides)
    agent = method_class(config.method.name)(config.method).agent(config)
    dress = next((way for tool, way in _WAYS.items() if agent and tool in agent.syntax.tools), None)
    if not (agent and (library := agent.library) and dress and config.data.train):
        raise InputError(f"{config_name}: traces are for an agent that searches; set method.name to search or cgrpo")
    check_request(config.data.train, out)
    problems = checked_problems(config.data.train, "train", config.run.seed)
    if config.data.val_share:
        problems, _ = hold_out(problems, config.data.val_share)
    library.check(problems)

    def traced(problem: Problem) -> Problem | NoTrace:
        try:
            *calls, reply = dress(list(_hops(problem)), library.of(problem), problem, agent.limits.result_chars)
        except NoTrace as lack:
            return lack
        if len(calls) > agent.limits.max_calls:
            return NoTrace("too many calls", f"it takes {len(calls)}, and agent.max_calls is {agent.limits.max_calls}")
        return replace(problem, response="".join([*calls, reply]), reasoning=None, mistake=None, extra={})

    results = list(in_threads(traced, problems, "searching", "row"))
    kept = [each for each in results if isinstance(each, Problem)]
    left = [(p, each) for p, each in zip(problems, results, strict=True) if isinstance(each, NoTrace)]
    reasons = tally(why.args[0] for _, why in left)
    if not kept:
        raise InputError(f"no row gives a trace ({reasons}). For {left[0][0].origin}, {left[0][1].args[1]}")
    with drafted(out) as draft:
        write_problems(kept, draft, name_parts=False)
        lines = [{"reason": why.args[0], "cause": why.args[1], **described(problem)} for problem, why in left]
        write_account(draft / "failed.jsonl", lines)
    if left:
        say(f"left out {counted(len(left), 'row')} ({reasons}); see {out / 'failed.jsonl'}")
    say(f"wrote {counted(len(kept), 'trace')}; train with cold_start.data={out}")


def _hops(problem: Problem) -> Iterator[Hop]:
    """Its rubrics, in an order in which each asks for one entity that is not yet known."""
    if not (problem.rubrics and problem.rubric_entities):
        raise NoTrace("no hop chain", "it has neither question_decomposition, nor rubrics with rubric_entities")
    known: dict[int, str] = {}
    left = list(zip(problem.rubrics, problem.rubric_facts or [()] * len(problem.rubrics), strict=True))
    while ready := [each for each in left if len(entities_in(each[0]) - known.keys()) == 1]:
        rubric, facts = left.pop(left.index(ready[0]))
        [sought] = entities_in(rubric) - known.keys()
        query = " ".join(filled(asked_by(rubric), known | {sought: ""}).split())
        known[sought] = problem.rubric_entities[sought][0]
        yield Hop(query, problem.rubric_entities[sought], facts, filled(rubric, known))
    if 0 not in known:
        raise NoTrace("no hop chain", "its rubrics do not lead to <E0> one entity at a time")


def _by_tags(hops: list[Hop], backends: Backends, problem: Problem, room: int) -> list[str]:
    """The turns of `search`. What lies past `room` characters of a result may be cut, and so does not count."""
    turns, thought = [], "I need to look this up."
    for hop in hops:
        if not _shows("\n".join(map(line_of, _hits(hop, backends)))[:room], hop.names):
            raise _not_found(hop)
        turns.append(f"<reason>{thought}</reason><text_search>{hop.query}</text_search>")
        thought = f"That gives {hop.names[0]}."
    return [*turns, f"<reason>{thought}</reason><answer>{problem.answer}</answer>"]


def _by_json(hops: list[Hop], backends: Backends, problem: Problem, room: int) -> list[str]:
    """The turns of `cgrpo`, whose back end already fits `room`. A hit is opened only if its excerpt lacks the fact."""

    def call(thought: str, name: str, **arguments: str) -> str:
        return f"<think>{thought}</think>\n{written_call(name, arguments)}"

    turns, claims, thought = [], [], "I need to look this up."
    for number, hop in enumerate(hops, 1):
        hits, proofs = _hits(hop, backends), hop.facts or hop.names
        turns.append(call(thought, "search", query=hop.query))
        if not (url := next((hit.url for hit in hits if _shows(hit.text, proofs)), None)):
            if not (url := next((hit.url for hit in hits if _shows(_opened(hit, backends), proofs)), None)):
                raise _not_found(hop)
            turns.append(call("The page may say more.", "open", url=url))
        claims.append(f"{hop.statement} [{number}]({url})")
        thought = f"That gives {hop.names[0]}."
    lines = [f"<think>{thought}</think>", "## Explanation with Citations", *claims, "## Exact Answer", problem.answer]
    return [*turns, "\n".join(lines)]


def _hits(hop: Hop, backends: Backends) -> list[Hit]:
    try:
        return backends.search(hop.query)
    except ToolError as error:
        raise NoTrace("not found", f"{hop.query!r:.200} cannot be searched for: {error}") from None


def _opened(hit: Hit, backends: Backends) -> str:
    try:
        return backends.open(hit.url).text
    except ToolError:
        return ""


def _shows(text: str, sought: Sequence[str]) -> bool:
    return any(phrase(each) in spaced(text) for each in sought)


def _not_found(hop: Hop) -> NoTrace:
    return NoTrace("not found", f"a search for {hop.query!r:.200} does not show {hop.names[0]!r:.80}")


_WAYS: dict[str, Callable[[list[Hop], Backends, Problem, int], list[str]]] = {
    "text_search": _by_tags,
    "search": _by_json,
}
