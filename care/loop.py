"""A run from wherever it stands to its last step: the cold start, and then step, validate, save, log.

Whatever ends it early finds the weights at a completed step, and saves them if the ranks can still work together.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from . import console, explorer, metrics
from .checkpoint import Progress
from .data import Problem, Stream
from .distributed import World
from .errors import InputError, RankLost, Stopped, is_shared, writing
from .methods import Method
from .plan import Plan
from .report.live import LiveReport
from .rollout import Batch
from .run_files import COLD_START, EXPLORER, ROLLOUTS, STEP, VALIDATION
from .saver import Saver
from .skips import Skips
from .trackers import Trackers
from .trainer import Trainer
from .validation import validate

_LABELS = {COLD_START: "cold start", STEP: "step"}


class Loop:
    def __init__(self, plan: Plan, world: World) -> None:
        self.plan, self.world, self.config, self.folder = plan, world, plan.config, plan.folder
        self.saver = Saver(plan, world)
        self.trainer = Trainer(plan, world)
        self.learner, self.snapshots = self.trainer.learner, self.trainer.snapshots
        self.saver.restore(self.snapshots)
        # The last completed step.
        self.done = self.saver.resumed.progress if self.saver.resumed else _start(COLD_START if plan.traces else STEP)
        self.replies: list[tuple[Problem, str, bool]] = []  # of the latest validation, or with none, the latest step
        self.report, self.trackers = LiveReport(self.folder.path), Trackers(self.config.trackers, self.folder)

    def run(self) -> None:
        config, plan, trainer = self.config, self.plan, self.trainer
        with trainer.stop.listening(), self._leaving_together(), ExitStack() as ending:
            self._begin()
            if self.world.is_main:  # however the run ends
                self.trackers.start()
                ending.callback(self.trackers.close)
                ending.callback(self.report.refresh)
            if self.done.phase == COLD_START:
                stream = trainer.new_stream(plan.traces, config.cold_start.prompts_per_step)
                self._steps(plan.cold_start, stream, config.cold_start.steps, config.cold_start.rate)
                self.learner.optimizer.reset()  # the moments of SFT's gradients say nothing of RL's
                if self.learner.reference:
                    self.learner.set_reference()
                self.done = _start(STEP)
                self.saver.save(self.snapshots, self.done)
                self._conclude()
            self._steps(plan.method, trainer.stream, config.run.steps, config.optim.rate)
            self.saver.save(self.snapshots, self.done)
            with self._saving_on_failure():
                trainer.poll_together()
        self._summarise()

    def _begin(self) -> None:
        """Make the logs end at `done`. A stop may have come between that step and its validation or its line."""
        done = self.done
        if self.saver.resumed:
            console.say(f"resuming {self.folder.path} after {_LABELS[done.phase]} {done.step}")
        self.saver.prepare(self.snapshots)
        with self._writing():
            lines = self.folder.read_log(done.phase) if self.world.is_main else ()
            logged = self.world.gather(next((line for line in lines if line["step"] == done.step), {}))[0]
            done.line.update(logged)
            is_concluded = bool(logged) and not self._lacks_validation()
            if self.world.is_main:
                self.folder.start(done.phase, done.step, keep_line=is_concluded)
        if not is_concluded:
            self._conclude()

    def _steps(self, method: Method, stream: Stream, steps: int, rate: Callable[[int], float]) -> None:
        phase, first, stream.position = self.done.phase, self.done.step, self.done.position
        label, skips, started = _LABELS[phase], Skips(stream), time.perf_counter()
        with console.progress(label, steps, "step", first) as bar:
            for step in range(first + 1, steps + 1):
                if self._is_out_of_tokens():
                    break
                with self._saving_on_failure():
                    batch, line = self.trainer.step(method, stream, step, rate(step), skips)
                line["total_decoded_tokens"] = self._total_decoded_tokens + line["decoded_tokens"]
                self.done = Progress(phase, step, stream.position, line)
                if phase == STEP:
                    self.replies = [(rollout.problem, rollout.text, rollout.correct) for rollout in batch.rollouts]
                    self._record(step, batch)
                del batch  # its pixels, before the next one's
                # This may well fail, since Ctrl-C also ends a `| tee`.
                with self._saving_on_failure(), self.world.failing_together(InputError), writing("the output"):
                    bar.update()
                    pace = (time.perf_counter() - started) / (step - first)
                    console.say_step(label, line, steps, pace * self._steps_left(steps))
                with self.world.failing_together(InputError):  # a model that has diverged is not worth saving
                    skips.record_updates(f"{label} {step}", line.get("skipped_updates"))
                self._conclude()

    def _record(self, step: int, batch: Batch) -> None:
        started, totals = time.perf_counter(), metrics.totals(batch, self.world)
        rollouts = metrics.rollout_lines(step, batch.rollouts, self.world)
        rollouts += metrics.rollout_lines(step, batch.asides, self.world)
        groups = explorer.group_lines(step, batch, self.config.prompt.repair_cue, self.world)
        with self._writing():
            if self.world.is_main:
                self.folder.write_step(ROLLOUTS, step, rollouts)
                self.folder.write_step(EXPLORER, step, groups)
        self.done.line.update(totals, log_seconds=time.perf_counter() - started)

    def _conclude(self) -> None:
        if self._lacks_validation():
            with self._saving_on_failure(), self.world.failing_together(Exception, Stopped):
                self._validate()
        self.saver.save_if_due(self.snapshots, self.done)
        with self._writing():
            if self.world.is_main and (self.done.step or "val_accuracy" in self.done.line):
                self.folder.log(self.done.phase, self.done.line)
                self.trackers.log(self.done.phase, self.done.line)
                if self.saver.has(self.done):
                    self.report.refresh_if_rested()

    @property
    def _total_decoded_tokens(self) -> int:
        return self.done.line.get("total_decoded_tokens", 0)

    def _steps_left(self, steps: int) -> float:
        """Or as many as the budget of tokens will pay for, at the rate so far."""
        step, budget, spent = self.done.step, self.config.run.max_decoded_tokens, self._total_decoded_tokens
        return min(steps - step, max(budget - spent, 0) * step / spent) if budget and spent else steps - step

    def _is_out_of_tokens(self) -> bool:
        budget = self.config.run.max_decoded_tokens
        return budget is not None and self._total_decoded_tokens >= budget

    def _lacks_validation(self) -> bool:
        done, run = self.done, self.config.run
        is_due = done.step in (0, run.steps) or (run.val_every > 0 and done.step % run.val_every == 0)
        is_due = is_due or self._is_out_of_tokens() or self.plan.method.wants_validation(done.line)
        return is_due and done.phase == STEP and bool(self.plan.val) and "val_accuracy" not in done.line

    def _validate(self) -> None:
        started = time.perf_counter()
        self.snapshots.use(self.snapshots.model)
        fields, predictions = validate(self.trainer.policy, self.plan.val)
        fields |= self.plan.method.review(self.trainer.policy, self.plan.val, predictions)
        pairs = zip(self.plan.val, predictions, strict=True)
        self.replies = [(problem, each["response"], each["correct"]) for problem, each in pairs]
        with self._writing():
            if self.world.is_main:
                self.folder.write_step(VALIDATION, self.done.step, predictions)
        self.done.line.update(fields, val_seconds=time.perf_counter() - started)
        with writing("the output"):
            console.say_validation(self.done.step, fields)

    @contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            done = self.done
            if is_shared(error) and (done.step or self.saver.has(done)):
                what = f"{_LABELS[done.phase].capitalize()} {done.step}"
                try:
                    self.saver.save(self.snapshots, done)
                    error.add_note(f"{what} is saved, and the same command goes on from there")
                except InputError as failure:
                    error.add_note(f"{what} could not be saved: {failure}")
            raise

    @contextmanager
    def _leaving_together(self) -> Iterator[None]:
        """Once a rank has failed, torchrun soon kills rank 0, which may be waiting for a tracker and yet to say why."""
        try:
            yield
        except BaseException as error:
            if is_shared(error):
                with suppress(RankLost):
                    self.world.barrier()
            raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self.world.failing_together(InputError), writing(self.folder.path):
            yield

    def _summarise(self) -> None:
        if not self.world.is_main:
            return
        if shown := min(self.config.run.show_replies, len(self.replies)):
            console.say("\nsample replies:")
            for problem, response, correct in random.Random(0).sample(self.replies, shown):
                console.say_reply(problem.question, response, correct, problem.answer)
        if scores := [line["val_accuracy"] for line in self.folder.read_log() if "val_accuracy" in line]:
            gain = 100 * (scores[-1] - scores[0])
            console.say(f"\nvalidation accuracy: {scores[0]:.1%} -> {scores[-1]:.1%} ({gain:+.1f} points)")
        if (best := self.saver.best) and best.path != self.saver.latest:
            console.say(f"the best checkpoint, at {best.accuracy:.1%}, is {best.path}")


def _start(phase: str) -> Progress:
    return Progress(phase, 0, 0, {"step": 0, "accuracy": None, "decoded_tokens": 0, "seconds": 0.0})
