"""The method: it runs a step of whichever phase it is, and hands the learner from role to role."""

import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from statistics import fmean
from typing import Any

from ...agent import Agent, AgentSettings
from ...console import warn
from ...data import Problem, Stream
from ...envs.roles import GENERATOR, JUDGE, ROLES, SOLVER, plain_answer
from ...envs.search import Searcher, SearchKeys
from ...errors import InputError
from ...method_state import MethodState
from ...policy import Policy
from ...rollout import Batch
from ...snapshots import Snapshots
from ..grpo import GRPO
from .cast import Cast
from .generator import generate
from .judge import judge
from .keys import ASLKeys
from .material import Material
from .phases import Phase
from .pool import Pool
from .solver import solve
from .step import Step, means

_PHASES = {GENERATOR: generate, JUDGE: judge, SOLVER: solve}


class ASL(GRPO):
    Keys = ASLKeys
    keys: ASLKeys

    def agent(self, config: AgentSettings) -> Agent:
        self.searcher = Searcher(config, SearchKeys(max_image_searches=0))
        return self.searcher

    def prepare(
        self, train: list[Problem], val: list[Problem], traces: list[Problem]
    ) -> tuple[list[Problem], list[Problem]]:
        assert self.searcher.library
        self.material = material = Material(train, val, self.searcher.library, self.keys.likeness)
        if self.keys.real_share and not material.labels:
            raise InputError("method.real_share is above 0, so data.train must have questions with answers")
        if material.labels and not self.keys.real_share:
            warn(f"data.train: {len(material.labels)} rows have answers, and are not used while method.real_share is 0")
        worded = [self.keys.trace(row) for row in material.without_held_out(traces, "cold_start.data")]
        if traces and not worded:
            raise InputError("cold_start.data: every trace holds a held-out question")
        return [self.keys.asking(topic, None) for topic in material.topics.values()], worded

    def check_length(self, steps: int) -> None:
        """Where phases end on a plateau, nothing is known beforehand."""
        cycle = sum(map(self.keys.most_steps, ROLES))
        if not self.keys.plateau_steps and 0 < (idle := steps % cycle) <= cycle - self.keys.solver_steps:
            warn(
                f"run.steps={steps} ends before a solver's phase, so its last {idle} steps add nothing to model/, "
                f"which is the solver. A cycle has {cycle} steps: the next ends at run.steps={steps - idle + cycle}"
            )

    @property
    def most_snapshots(self) -> int:
        return len(ROLES) - all(map(self.keys.trains, ROLES))

    def start(self, snapshots: Snapshots, state: MethodState | None) -> None:
        self.snapshots, snapshots.model = snapshots, SOLVER
        self.phase = Phase(**state.values) if state else Phase()
        self.pool = Pool.from_rows(self.keys.pool_size, state.pool if state else [])

    @property
    def state(self) -> MethodState:
        return MethodState(asdict(self.phase), self.pool.rows())

    def collect(self, policy: Policy, stream: Stream) -> Batch:
        if self.phase == Phase():  # the first step. All roles begin alike, so step 0's checkpoint needs no snapshot
            self.snapshots.keep(*ROLES)
            self._take_turn()
        role, rng = self.phase.role, random.Random(f"{policy.seed} {policy.step}")
        cast = Cast(policy, self.snapshots, self.keys)
        leaks = cache(self.material.is_leaked_by)
        step = Step(self.keys, self.material, self.pool, self.phase.cycle, cast, stream, rng, leaks)
        groups, entries, fields = _PHASES[role](step)

        batch = Batch(rollouts=[rollout for group in groups for rollout in group], asides=cast.asides)
        for rollout in batch.rollouts:
            rollout.notes["role"] = role
        for group in groups if self.keys.trains(role) else ():
            if len(clean := [rollout for rollout in group if not leaks(rollout)]) > 1:
                batch.samples += self.credit(clean, policy.decoding.max_tokens)
        if not self.keys.trains(role):
            batch.metrics["skipped_updates"] = [0]  # or the run would warn that nothing has had a gradient
        rewards = policy.world.concat([rollout.reward for rollout in batch.rollouts])
        self._pending = entries, fmean(rewards or [0]), fields
        return batch

    def end_step(self) -> dict[str, Any]:
        (entries, reward, fields), phase = self._pending, self.phase
        self.pool = self.pool.updated(entries)
        self.phase = phase.after(reward, self.keys, may_end=bool(self.pool.entries))
        if self.phase.role != phase.role:
            if self.keys.trains(phase.role):
                self.snapshots.keep(phase.role)
            self._take_turn()
        elif not self.pool.entries and len(self.phase.rewards) == self.keys.generator_steps:
            warn("no question has passed the guards, so the generator's phase goes on; the model may need a cold start")
        line = {"cycle": phase.cycle, "phase": phase.role, "pool_size": len(self.pool.entries)} | fields
        return line | ({"ends_cycle": True} if self.phase.cycle > phase.cycle else {})

    def wants_validation(self, line: dict[str, Any]) -> bool:
        return "ends_cycle" in line

    def review(self, policy: Policy, problems: Sequence[Problem], predictions: list[dict[str, Any]]) -> dict[str, Any]:
        """The judge, against the truth. Nothing of this is trained on or kept."""
        greedy = Policy(policy.chat, policy.sampler, replace(policy.decoding, temperature=0), policy.world)
        greedy.agent = policy.agent
        answers = [[plain_answer(each["extracted"])] for each in predictions]
        paid = [verdict for (verdict,) in Cast(greedy, self.snapshots, self.keys).pay(problems, answers)]
        right = [each["correct"] for each in predictions]
        judged = [said == truth for said, truth, (answer,) in zip(paid, right, answers, strict=True) if answer]
        line = means(val_judge_agreement=judged, val_judge_pay=paid, val_judge_gap=[fmean(paid) - fmean(right)])
        return line | ({"cycle": 0, "phase": "cold_start"} if self.phase == Phase() else {})

    def _take_turn(self) -> None:
        if self.keys.trains(self.phase.role):
            self.snapshots.train(self.phase.role, restore=self.keys.weights == "separate")
