"""One model's replies to every problem: shared out among the ranks, and saved as each finishes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from .. import console
from ..agent import Agent
from ..checkpoint import Checkpoint
from ..data import DataError, Problem
from ..distributed import World
from ..errors import InputError
from ..judge import Judge
from ..model.source import Source
from ..policy import Policy
from ..prompting import PromptConfig
from ..reward import Reward
from .agents import AgentUnderTest
from .config import EvalConfig
from .folder import Decoded, EvalFolder, Json
from .responses import Played

_NEIGHBOURS = 10  # rows that go to one rank together, since they often share a picture
_JUDGED_TOGETHER = 32  # problems whose episodes wait for one another, so that a judge is asked in batches


def decode(
    problems: Mapping[str, Problem],
    source: Source,
    prompt: PromptConfig,
    config: EvalConfig,
    folder: EvalFolder,
    setup: Json,
    world: World,
    checkpoint: Checkpoint | None = None,
    tested: AgentUnderTest | None = None,
) -> None:
    """Adds to the folder the replies that it lacks. `problems` are keyed by their hashes."""
    missing = []
    with world.failing_together(InputError):
        if world.is_main:
            done = folder.replies(setup)
            missing = [key for key in problems if key not in done]
    missing = world.gather(missing)[0]  # no rank starts to write before the work is divided
    if len(missing) < len(problems):
        console.say(f"{len(problems) - len(missing)} of {len(problems)} problems have their replies in {folder.path}")

    with world.failing_together(DataError, InputError):
        if keys := _share(missing, world):
            from ..inference import frozen_policy  # brings in the models' code, which a finished run does not need

            judge = Judge(config.judge, folder.path / "judge", world) if tested and config.judge.model else None
            if tested and tested.agent.library:
                tested.agent.library.reach()
            sampling, record = config.sampling, folder.recorder(setup)
            policy = frozen_policy(
                source,
                prompt,
                config.memory,
                sampling.max_tokens,
                world,
                sampling.temperature,
                sampling.top_p,
                sampling.seed,
                checkpoint,
            )
            own, count = [problems[key] for key in keys], sampling.samples
            if tested:
                policy.agent, policy.reward = tested.agent, Reward(config.reward, prompt.style, judge)
                tested.method.attach(policy, judge)
                finished = _episodes(policy, tested.agent, own, count, _JUDGED_TOGETHER if judge else 1)
            with console.progress("decoding", len(keys), "problem") as bar:
                for index, replies in finished if tested else policy.answers(own, count):
                    record(keys[index], list(replies))
                    bar.update()


def _episodes(
    policy: Policy, agent: Agent, problems: Sequence[Problem], count: int, together: int
) -> Iterator[tuple[int, Decoded]]:
    """As `Policy.answers`, with each episode's last turn as its reply.

    Problems with an outage come last. If the back end proves dead they are not saved, and so are played again.
    """
    doubtful: list[tuple[int, Decoded]] = []
    finished = (
        (index, [rollout.episode for rollout in group if rollout.episode])  # a rollout also holds pixels
        for index, group in policy.episodes(problems, agent, count)
    )
    for groups in batched(finished, together):
        scores = iter(policy.score([episode for _, group in groups for episode in group], agent))
        for index, group in groups:
            replies: Decoded = [(each.reply, each.ending != "reply", Played.of(each, next(scores))) for each in group]
            if any(call.is_outage for episode in group for call in episode.calls):
                doubtful.append((index, replies))
            else:
                yield index, replies
    yield from doubtful


def _share(keys: Sequence[str], world: World) -> list[str]:
    """Dealt in turn, so that every rank gets some of each benchmark, with its long or short replies."""
    block = max(1, min(_NEIGHBOURS, len(keys) // (4 * world.size)))
    return [key for index, key in enumerate(keys) if index // block % world.size == world.rank]
