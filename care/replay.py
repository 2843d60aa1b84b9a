"""A trace as the episode that it stands for. It goes through the driver that sampling does, and so is framed alike."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from .agent import Agent
from .data import DataError, Problem
from .episode import Dialogue
from .errors import ToolError
from .pauses import wait_for
from .rollout import Prompt, Rollout

_ANSWERED_CALL = re.compile(r"<tool_response>|search>\s*<information>")


def check_traces(problems: Sequence[Problem], agent: Agent | None) -> None:
    """Before the model loads, so that a cold start does not end at the step that draws a bad one."""
    for problem in problems:
        if agent and problem.response:
            _turns_in(problem.response, problem, agent)
        elif _ANSWERED_CALL.search(problem.response or ""):
            raise DataError(
                f"{problem.origin}: the trace holds a tool's result, which would be trained, since this run has no "
                "tools; set agent.tools, or a method.name that has its own"
            )


def replay(traces: Sequence[tuple[Dialogue, str]], poll: Callable[[], None]) -> list[Rollout | None]:
    """None for a trace that passes a limit.

    A call whose result the trace does not hold is made now, which is how a picture gets into a trace.
    """
    scripts = [(dialogue, _turns_in(trace, dialogue.episode.problem, dialogue.agent)) for dialogue, trace in traces]
    going = scripts
    while going:
        futures = [future for dialogue, turns in going if (future := _recite(dialogue, *turns.pop(0), not turns))]
        try:
            wait_for(futures, poll)
        finally:
            for future in futures:
                future.cancel()
        going = [(dialogue, turns) for dialogue, turns in going if not dialogue.episode.ending]
    return [each.rollout() if each.episode.ending == "reply" and each.room >= 0 else None for each, _ in scripts]


def _turns_in(trace: str, problem: Problem, agent: Agent) -> list[tuple[str, str | None]]:
    try:
        return agent.syntax.split(trace)
    except (ValueError, ToolError) as error:
        raise DataError(f"{problem.origin}: the trace is no episode: {error}") from None


def _recite(dialogue: Dialogue, said: str, result: str | None, is_last: bool) -> Future[Prompt] | None:
    chat = dialogue.chat
    lead = "" if dialogue.agent.syntax.inline and dialogue.sampled else chat.reply_lead
    return dialogue.hear(chat.text.encode(lead + said) + [chat.stop_id] * is_last, [], result)
