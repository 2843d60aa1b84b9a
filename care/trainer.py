"""One step: draw, collect, update, refresh the sampler. It is the same for every method."""

import time
from collections.abc import Sequence

from . import metrics
from .data import Problem, Stream
from .distributed import World
from .errors import Stopped
from .judge import Counts, Judge
from .learner import Learner
from .methods import Method
from .model.chat import Chat
from .model.weights import Stored, load_model
from .plan import Plan
from .policy import Policy
from .reward import Reward, Score
from .rollout import Batch
from .run_files import Json
from .sampler import Decoding, Sampler
from .skips import Skips
from .snapshots import Snapshots
from .stopping import Stop


class Trainer:
    def __init__(self, plan: Plan, world: World) -> None:
        self.plan, self.world, self.stop = plan, world, Stop()
        self.config = config = plan.config
        self.chat = Chat(plan.source, config.prompt)
        memory = config.memory
        # The sampler has a whole copy of its own, so that generation needs no collective.
        replica = load_model(self.chat, world.device, config.model.train_tower, memory.dtype, plan.lora)
        self.learner = Learner(replica, Stored(plan.source, plan.lora).read, config.optim, memory, world)
        self.snapshots = Snapshots(self.learner)
        self.sampler = Sampler(replica, self.chat.text.stop_ids, memory.sampler_rows, memory.micro_batch_tokens)
        self.learner.poll, self.sampler.poll = self.poll_together, self._poll_alone
        if plan.method.needs_reference:
            self.learner.set_reference()
        self.judge = Judge(config.judge, plan.folder.path / "judge", world) if config.judge.model else None
        reward = _Interruptible(config.reward, config.prompt.style, self.judge)
        reward.stop = self.stop
        self.policy = Policy(
            self.chat,
            self.sampler,
            Decoding(**config.sampling.model_dump()),
            world,
            seed=config.run.seed,
            reward=reward,
            max_prompt_tokens=config.data.max_prompt_tokens,
        )
        self.policy.interruptible = self.stop.at_once
        self.policy.agent = plan.agent
        plan.method.attach(self.policy, self.judge)
        self.stream = self.new_stream(plan.train, config.data.prompts_per_step)

    def new_stream(self, problems: list[Problem], per_step: int) -> Stream:
        return Stream(problems, per_step, self.config.run.seed, self.world.rank, self.world.size)

    def step(
        self, method: Method, stream: Stream, step: int, lr: float, skips: Skips | None = None
    ) -> tuple[Batch, Json]:
        """If it raises an error that the ranks share, no weight has changed, nor has the method's state."""
        started = time.perf_counter()
        self.policy.start_step(step)
        stream.start_step()
        if self.judge:
            self.judge.counts = Counts()
        with self.world.failing_together(Exception, Stopped):
            self.snapshots.use()  # validation may have sampled with one
            batch = method.collect(self.policy, stream)
            self.snapshots.use()  # the update reads old log-probs from the sampler's copy
            counts = {"skipped_rows": skips.record_rows(self.policy)} if skips else {}
        collected = time.perf_counter()
        self.chat.read_ahead(stream.upcoming())
        updates = self.config.optim.updates_per_step if method is self.plan.method else 1
        learning = self.learner.update(batch.samples, lr, updates)
        counts |= method.end_step()

        own = {"decoded_tokens": self.policy.decoded_tokens}
        if self.judge:
            own |= {f"judge_{name}": count for name, count in vars(self.judge.counts).items()}
        ranks = self.world.gather(own)
        counts |= {name: sum(each[name] for each in ranks) for name in own}
        line = {"step": step, "accuracy": None} | metrics.means(metrics.batch_metrics(batch) | learning, self.world)
        times = {"collect_seconds": collected - started, "seconds": time.perf_counter() - started}
        return batch, line | {"lr": lr} | counts | times

    def poll_together(self) -> None:
        """Raises on all ranks if any has had a signal."""
        with self.world.failing_together(Stopped):
            self.stop.check()

    def _poll_alone(self) -> None:
        self.stop.check()
        self.world.poll()


class _Interruptible(Reward):
    """A judge or a user's function may take minutes, and a signal does not wait for them."""

    stop: Stop

    def __call__(self, problems: Sequence[Problem], replies: Sequence[str]) -> list[Score]:
        with self.stop.at_once():
            return super().__call__(problems, replies)
