"""Everything about a run that can be checked before the model loads."""

from dataclasses import dataclass

from .config import Config
from .data import Problem, fingerprint, load_image
from .distributed import World
from .errors import InputError
from .methods import SFT, Method, method_class
from .model.source import Source, locate
from .problems import checked_problems
from .run_folder import RunFolder


@dataclass(frozen=True)
class Plan:
    config: Config  # resolved
    source: Source
    method: Method
    cold_start: Method
    train: list[Problem]
    val: list[Problem]
    traces: list[Problem]
    folder: RunFolder


def make_plan(config: Config, world: World) -> Plan:
    def load(source: str | None, split: str) -> list[Problem]:
        return checked_problems(source, split, config.run.seed) if source else []

    train, val = load(config.data.train, "train"), load(config.data.val, "val")
    traces = load(config.cold_start.data if config.cold_start.steps else None, "train")
    method, cold_start = method_class(config.method.name)(config.method), SFT(SFT.Keys(name="sft"))
    method.check(train)
    cold_start.check(traces)
    if traces:  # otherwise the first validation is the first thing that runs, and finds these itself
        pictures = {image: problem.origin for problem in val for image in problem.images if not callable(image)}
        for image, origin in pictures.items():
            load_image(image, origin)

    source = locate(config.model.path)
    if config.sampling.max_tokens >= source.shape.context:
        raise InputError(f"sampling.max_tokens must be less than the model's context of {source.shape.context} tokens")
    config = config.model_copy(update={"prompt": config.prompt.resolved(source.folder, world.device.type == "cuda")})

    data = {"data.train": train, "data.val": val, "cold_start.data": traces}
    hashes = {key: fingerprint(problems) for key, problems in data.items() if problems}
    folder = RunFolder(config, hashes | {"model.path": source.fingerprint()})
    folder.check()
    return Plan(config, source, method, cold_start, train, val, traces, folder)
