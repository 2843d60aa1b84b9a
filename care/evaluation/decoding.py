"""One model's replies to every problem: shared out among the ranks, and saved as each finishes."""

from collections.abc import Mapping, Sequence

from .. import console
from ..checkpoint import Checkpoint
from ..data import DataError, Problem
from ..distributed import World
from ..errors import InputError
from ..model.source import Source
from ..prompting import PromptConfig
from .config import EvalConfig
from .folder import EvalFolder, Json

_NEIGHBOURS = 10  # rows that go to one rank together, since they often share a picture


def decode(
    problems: Mapping[str, Problem],
    source: Source,
    prompt: PromptConfig,
    config: EvalConfig,
    folder: EvalFolder,
    setup: Json,
    world: World,
    checkpoint: Checkpoint | None = None,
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
            with console.progress("decoding", len(keys), "problem") as bar:
                for index, answers in policy.answers([problems[key] for key in keys], sampling.samples):
                    record(keys[index], list(answers))
                    bar.update()


def _share(keys: Sequence[str], world: World) -> list[str]:
    """Dealt in turn, so that every rank gets some of each benchmark, with its long or short replies."""
    block = max(1, min(_NEIGHBOURS, len(keys) // (4 * world.size)))
    return [key for index, key in enumerate(keys) if index // block % world.size == world.rank]
