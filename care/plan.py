"""Everything about a run that can be checked before the model loads."""

from dataclasses import dataclass, replace

from .agent import Agent
from .config import Config
from .data import DataError, Problem, fingerprint, load_image
from .distributed import World
from .errors import InputError
from .holdout import hold_out
from .methods import SFT, Method, method_class
from .model.lora import Lora
from .model.source import Source, locate
from .problems import checked_problems
from .replay import check_traces
from .resuming import check_folder
from .run_files import CHECKPOINTS, RECORD, by_step
from .run_folder import RunFolder


@dataclass(frozen=True)
class Plan:
    config: Config  # resolved
    source: Source
    method: Method
    agent: Agent | None
    cold_start: Method
    train: list[Problem]
    val: list[Problem]
    traces: list[Problem]
    folder: RunFolder

    @property
    def lora(self) -> Lora | None:
        return lora_of(self.config)


def lora_of(config: Config) -> Lora | None:
    return Lora(config.model.lora_rank, config.model.lora_alpha, config.run.seed) if config.model.lora_rank else None


def make_plan(config: Config, world: World, dry_run: bool = False) -> Plan:
    def load(source: str | None, split: str, needs_answer: bool) -> list[Problem]:
        return checked_problems(source, split, config.run.seed, needs_answer) if source else []

    by_answer = not config.reward.function
    train = load(
        config.data.train, "train", by_answer and config.method.name != "sft" and not config.method.writes_problems
    )
    val = load(config.data.val, "val", by_answer)
    if config.data.val_share:
        train, held = hold_out(train, config.data.val_share)
        val += (replace(problem, dataset=f"held out of {problem.dataset}") for problem in held)
    traces = load(config.cold_start.data if config.cold_start.steps else None, "train", needs_answer=False)
    method = method_class(config.method.name)(config.method)
    cold_start = SFT(SFT.Keys(name="sft", probes=bool(config.cold_start.probes)))
    agent = method.agent(config)
    method.check(train)
    method.check_length(config.run.steps)
    train = method.mixture(train)
    cold_start.check(traces)
    data = {"data.train": train, "data.val": val, "cold_start.data": traces}  # as given, for the hashes
    library = None
    if agent:
        if getattr(config.method, "repair", False):
            raise InputError("method.repair cannot go on from the middle of an episode; set method.repair=false")
        agent.check([*train, *val, *traces])
        if (library := agent.library) and not dry_run:
            library.reach()
    train, traces = method.prepare(train, val, traces)
    check_traces([*traces, *train] if isinstance(method, SFT) else traces, agent)
    if traces and not by_step(config.run.folder / CHECKPOINTS):
        _decode_pictures(val, world)  # or a bad one would be found only after the cold start

    source = locate(config.model.path)
    if config.sampling.max_tokens >= source.shape.context:
        raise InputError(f"sampling.max_tokens must be less than the model's context of {source.shape.context} tokens")
    source.check([*train, *val, *traces])
    prompt = config.prompt.resolved(source.folder, world.device.type == "cuda")
    config = config.model_copy(update={"prompt": prompt, "memory": config.memory.on(world.device)})

    hashes = {key: fingerprint(problems) for key, problems in data.items() if problems}
    hashes |= library.fingerprints if library else {}
    # A dry run downloads no weights, unless there is a run to compare them with.
    towers = agent.towers(source, config.model.train_tower) if agent else {}
    for key, model in ({"model.path": source} | towers).items():
        if not (dry_run and model.is_remote) or (config.run.folder / RECORD).exists():
            hashes[key] = model.fingerprint()
    folder = RunFolder(config, hashes)
    check_folder(folder)
    return Plan(config, source, method, agent, cold_start, train, val, traces, folder)


def _decode_pictures(problems: list[Problem], world: World) -> None:
    pictures = {image: problem.origin for problem in problems[world.rank :: world.size] for image in problem.images}
    with world.failing_together(DataError):
        for image, origin in pictures.items():
            load_image(image, origin)
