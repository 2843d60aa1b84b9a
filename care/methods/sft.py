"""Supervised learning on traces. It is also the cold start.

A trace with a `mistake` is taught twice: plainly, and as a repair, in which the mistake and the cue are given and
only what follows is trained. So the model learns what the cue means, and does not learn to make the mistake.
With `probes`, a trace with a checklist also teaches the answers to that, in the form that PEARL asks for.
With an agent, a trace is an episode: the tools' results are given, and only the model's turns are trained.
"""

from collections.abc import Sequence

from ..data import DataError, Problem, Stream
from ..loss import Likelihood
from ..policy import Policy
from ..rollout import Batch, Rollout, Sample
from ..verifiers import THINK_OPEN
from .base import Method


class SFT(Method):
    class Keys(Method.Keys):
        probes: bool = False

    keys: Keys

    def check(self, problems: Sequence[Problem]) -> None:
        for problem in problems:
            if not (problem.reasoning or problem.response):
                raise DataError(f"{problem.origin}: SFT and the cold start need a 'reasoning' or a 'response' field")
            if problem.mistake and not problem.reasoning:
                raise DataError(f"{problem.origin}: a 'mistake' needs the 'reasoning' that repairs it")

    def collect(self, policy: Policy, stream: Stream) -> Batch:
        problems = stream.draw()
        policy.chat.read_ahead(problems)
        if policy.agent:
            lessons = [[trace] for trace in policy.episode_traces(problems, policy.agent)]
        else:
            lessons = [lesson for problem in problems if (lesson := _reply_and_repair(policy, problem))]
        for lesson in lessons:
            if self.keys.probes and lesson[0].problem.checklist:
                lesson += policy.probe_traces(lesson[0].problem)
        traces = [trace for lesson in lessons for trace in lesson]
        for trace in traces:
            trace.advantage = 1.0
        return Batch([Sample.token_mean(trace, Likelihood()) for trace in traces])


def _reply_and_repair(policy: Policy, problem: Problem) -> list[Rollout]:
    """Neither, if the problem is skipped."""
    settings, lead = policy.chat.settings, policy.chat.reply_lead
    reply = lead + settings.reply(problem)
    if not (prompt := policy.prompt(problem, len(policy.encode(reply)) + 1)):
        return []
    traces = [policy.trace(problem, prompt, reply)]
    if problem.mistake:
        given = policy.encode(lead + THINK_OPEN + problem.mistake + settings.repair_cue)
        traces.append(policy.trace(problem, prompt, " " + settings.after_opening(problem), given))
    return traces
