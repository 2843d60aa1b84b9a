"""ASL's roles at work, each with its own weights. All ranks must make every call, and with the same arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...agent import in_order
from ...data import Problem
from ...envs.roles import JUDGE, SOLVER, Wording, answer_of, is_right, verdict_of
from ...policy import Policy
from ...rollout import Rollout
from ...snapshots import Snapshots

type Answers = list[str | None]  # None for a try that gave none


@dataclass
class Cast:
    policy: Policy
    snapshots: Snapshots
    wording: Wording
    asides: list[Rollout] = field(default_factory=list)  # this rank's tries and verdicts, which are only logged
    _asked: int = 0  # problems so far, on all ranks

    def share(self, problems: Sequence[Problem]) -> list[Problem]:
        """This rank's, each with its place among all as its `order`."""
        world = self.policy.world
        return [replace(problem, order=at) for at, problem in list(enumerate(problems))[world.rank :: world.size]]

    def groups(self, role: str, own: Sequence[Problem], count: int) -> list[list[Rollout]]:
        """Unscored episodes of this rank's problems, in their order. Only here do the ranks' arguments differ."""
        assert self.policy.agent
        self.snapshots.use(role)
        return in_order(self.policy.episodes(own, self.policy.agent, count))

    def gathered(self, groups: list[list[Rollout]], problems: int, count: int) -> list[Answers]:
        """The answers of all ranks' groups, by `order`. A problem that was skipped has none."""
        own = [(group[0].problem.order, [answer_of(rollout) for rollout in group]) for group in groups]
        found = dict(self.policy.world.concat(own))
        return [found.get(order, [None] * count) for order in range(problems)]

    def tries(self, problems: Sequence[Problem], count: int) -> list[Answers]:
        answers, own = self._answers(SOLVER, problems, count)
        for at, rollout in own:
            answer = answer_of(rollout)
            rollout.well_formed, rollout.correct = bool(answer), is_right(answer, problems[at])
            rollout.notes["role"] = "try"
        return answers

    def verdicts(self, cases: Sequence[tuple[Problem, str]], count: int) -> list[list[bool]]:
        """Whether the judge calls each answer correct. What cannot be read is no."""
        asked = [replace(self.wording.judging(*case), id=f"{case[0].id}/verdict-{at}") for at, case in enumerate(cases)]
        answers, own = self._answers(JUDGE, asked, count)
        for at, rollout in own:
            (problem, candidate), said = cases[at], verdict_of(answer_of(rollout))
            truth = is_right(candidate, problem)
            rollout.well_formed, rollout.correct = said is not None, said is truth
            rollout.notes |= {"role": "verdict", "candidate": candidate, "truth": truth}
        return [[verdict_of(answer) is True for answer in each] for each in answers]

    def pay(self, problems: Sequence[Problem], tries: Sequence[Answers]) -> list[list[bool]]:
        """The judge sees each distinct answer once, so equal answers earn the same and its own noise is no signal."""
        cases = list(dict.fromkeys((at, answer) for at, answers in enumerate(tries) for answer in answers if answer))
        verdicts = self.verdicts([(problems[at], answer) for at, answer in cases], 1)
        paid = {case for case, (verdict,) in zip(cases, verdicts, strict=True) if verdict}
        return [[(at, answer) in paid for answer in answers] for at, answers in enumerate(tries)]

    def _answers(
        self, role: str, problems: Sequence[Problem], count: int
    ) -> tuple[list[Answers], list[tuple[int, Rollout]]]:
        """Those of all ranks, and this rank's episodes, each with the place of its problem."""
        if not problems:
            return [], []
        groups = self.groups(role, self.share(problems), count)
        answers = self.gathered(groups, len(problems), count)
        own = [(rollout.problem.order, rollout) for group in groups for rollout in group]
        for at, rollout in own:  # the log has them in the order of asking
            rollout.problem = replace(rollout.problem, order=self._asked + at)
            self.asides.append(rollout)
        self._asked += len(problems)
        return answers, own
