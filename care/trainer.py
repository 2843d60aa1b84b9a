"""The loop: draw, collect, update, refresh the sampler, log, save. It is the same for every method."""

import random
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import console, metrics
from .checkpoint import Checkpoints
from .data import Problem, Stream
from .distributed import World
from .errors import is_shared
from .files import replacing
from .judge import Counts, Judge
from .learner import Learner
from .methods import Method
from .model.chat import Chat
from .model.export import export, export_adapter
from .model.weights import Stored, load_model
from .plan import Plan
from .policy import Policy
from .reward import Reward
from .rollout import Batch
from .sampler import Decoding, Sampler
from .sharding import whole
from .skips import Skips
from .validation import validate

Line = dict[str, Any]


class Trainer:
    def __init__(self, plan: Plan, world: World) -> None:
        self.plan, self.world, self.folder = plan, world, plan.folder
        self.config = config = plan.config
        self.checkpoints = Checkpoints(self.folder.checkpoints)
        self.chat = Chat(plan.source, config.prompt)
        memory = config.memory
        # The sampler has a whole copy of its own, so that generation needs no collective.
        replica = load_model(self.chat, world.device, config.model.train_tower, memory.dtype, plan.lora)
        self.learner = Learner(replica, Stored(plan.source, plan.lora).read, config.optim, memory, world)
        self.sampler = Sampler(replica, self.chat.text.stop_ids, memory.sampler_rows, memory.micro_batch_tokens)
        if plan.method.needs_reference:
            self.learner.set_reference()
        self.sampler.poll = world.poll
        self.judge = judge = Judge(config.judge, self.folder.path / "judge", world) if config.judge.model else None
        self.policy = Policy(
            self.chat,
            self.sampler,
            Decoding(**config.sampling.model_dump()),
            world,
            seed=config.run.seed,
            reward=Reward(config.reward, config.prompt.style, judge),
            max_prompt_tokens=config.data.max_prompt_tokens,
        )
        self.stream = self._stream(plan.train, config.data.prompts_per_step)
        self.replies: list[tuple[Problem, str, bool]] = []  # of the latest validation, or with none, the latest step

    def run(self) -> None:
        started, run = time.perf_counter(), self.config.run
        done = self._restore()
        position = self.stream.position
        try:
            for batch, line in self._steps(
                "step", self.plan.method, self.stream, done, run.steps, self.config.optim.rate
            ):
                done, position = line["step"], self.stream.position
                self.replies = [(rollout.problem, rollout.text, rollout.correct) for rollout in batch.rollouts]
                rollouts = metrics.rollout_lines(done, batch.rollouts, self.world)
                try:
                    if done == run.steps or _is_due(done, run.val_every):
                        line |= self._validate(done)
                finally:
                    if self.world.is_main:
                        self.folder.write_step("rollouts", done, rollouts)
                        self.folder.log(line)
                if done == run.steps or _is_due(done, run.save_every):
                    self.checkpoints.save(done, self.learner, position)
        except Exception as error:
            if is_shared(error) and done:
                self.checkpoints.save(done, self.learner, position)
                error.add_note(f"Step {done} is saved, and the same command goes on from there")
            raise
        self._export()
        self._summarise(time.perf_counter() - started)

    def step(self, method: Method, stream: Stream, step: int, lr: float) -> tuple[Batch, Line]:
        started = time.perf_counter()
        self.policy.start_step(step)
        stream.start_step()
        if self.judge:
            self.judge.counts = Counts()
        with self.world.failing_together(Exception):
            batch = method.collect(self.policy, stream)
        collected = time.perf_counter()
        self.chat.read_ahead(stream.upcoming())
        updates = self.config.optim.updates_per_step if method is self.plan.method else 1
        learning = self.learner.update(batch.samples, lr, updates)
        line = {"step": step, "accuracy": None} | metrics.means(metrics.batch_metrics(batch) | learning, self.world)
        if self.judge:
            counts = self.world.gather(vars(self.judge.counts))
            line |= {f"judge_{name}": sum(own[name] for own in counts) for name in counts[0]}
        return batch, line | {
            "lr": lr,
            "decoded_tokens": sum(self.world.gather(self.policy.decoded_tokens)),
            "collect_seconds": collected - started,
            "seconds": time.perf_counter() - started,
        }

    def _steps(
        self, label: str, method: Method, stream: Stream, done: int, steps: int, rate: Callable[[int], float]
    ) -> Iterator[tuple[Batch, Line]]:
        skips, started = Skips(stream), time.perf_counter()
        with console.progress(label, steps, "step", done) as bar:
            for step in range(done + 1, steps + 1):
                batch, line = self.step(method, stream, step, rate(step))
                line["skipped_rows"] = skips.record_rows(self.policy)
                skips.record_updates(f"{label} {step}", line.get("skipped_updates"))
                bar.update()
                console.say_step(label, line, steps, (time.perf_counter() - started) / (step - done) * (steps - step))
                yield batch, line

    def _restore(self) -> int:
        """Bring everything to the newest checkpoint, or to the end of the cold start. Returns that step."""
        saved = self.checkpoints.steps()
        done = max(saved, default=0)
        self.world.barrier()
        if self.world.is_main:
            self.folder.start(done)
        if saved:
            console.say(f"resuming {self.folder.path} after step {done}")
            if self.learner.reference and self.config.cold_start.steps:
                self.checkpoints.load(0, self.learner)
                self.learner.set_reference()
            self.stream.position = self.checkpoints.load(done, self.learner)
            self.learner.refresh_replica()
        elif self.config.cold_start.steps:
            self._cold_start()

        # The first and the last step have a validation, even if the run was stopped or shortened just there.
        lines = self.world.gather(self.folder.read_metrics() if self.world.is_main else [])[0]
        lines = lines or [{"step": 0, "accuracy": None, "decoded_tokens": 0, "seconds": 0.0}]
        if done in (0, self.config.run.steps) and "val_accuracy" not in lines[-1] and self.plan.val:
            lines[-1] |= self._validate(done)
            if self.world.is_main:
                self.folder.write_metrics(lines)
        return done

    def _cold_start(self) -> None:
        settings = self.config.cold_start
        stream = self._stream(self.plan.traces, settings.prompts_per_step)
        steps = self._steps("cold start", self.plan.cold_start, stream, 0, settings.steps, settings.rate)
        lines = [line for _, line in steps]
        self.learner.optimizer.reset()  # the moments of SFT's gradients say nothing of RL's
        if self.learner.reference:
            self.learner.set_reference()
        if self.world.is_main:
            self.folder.write_cold_start(lines)
        self.checkpoints.save(0, self.learner, 0)

    def _validate(self, step: int) -> Line:
        if not self.plan.val:
            return {}
        line, predictions = validate(self.policy, self.plan.val)
        pairs = zip(self.plan.val, predictions, strict=True)
        self.replies = [(problem, each["response"], each["correct"]) for problem, each in pairs]
        console.say_validation(step, line)
        if self.world.is_main:
            self.folder.write_step("validation", step, predictions)
        return line

    def _export(self) -> None:
        trained = {name: whole(weight.detach()).cpu() for name, weight in self.learner.trained.items()}
        if self.world.is_main:
            with self.folder.exporting(self.config.run.steps) as draft:
                export(self.chat, trained, draft, self.plan.lora)
            if self.plan.lora:
                with replacing(self.folder.path / "adapter") as draft:
                    export_adapter(self.plan.source, trained, draft, self.plan.lora)

    def _summarise(self, seconds: float) -> None:
        if not self.world.is_main:
            return
        if shown := min(self.config.run.show_replies, len(self.replies)):
            console.say("\nsample replies:")
            for problem, response, correct in random.Random(0).sample(self.replies, shown):
                console.say_reply(problem.question, response, correct, problem.answer)
        if scores := [line["val_accuracy"] for line in self.folder.read_metrics() if "val_accuracy" in line]:
            gain = 100 * (scores[-1] - scores[0])
            console.say(f"\nvalidation accuracy: {scores[0]:.1%} -> {scores[-1]:.1%} ({gain:+.1f} points)")
        console.say(f"done in {seconds / 60:.1f} min; the model is in {self.folder.model}")

    def _stream(self, problems: list[Problem], per_step: int) -> Stream:
        return Stream(problems, per_step, self.config.run.seed, self.world.rank, self.world.size)


def _is_due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
