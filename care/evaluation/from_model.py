"""`--model`: decode the replies that the folder lacks, and score them all."""

from dataclasses import replace
from pathlib import Path

from ..config import AGENT_SECTIONS
from ..data import fingerprint
from ..data.sources import parse_source
from ..errors import InputError
from ..settings import Tree, build
from .config import EvalConfig
from .folder import EvalFolder, hash_of
from .job import Job
from .names import benchmark_names, known_name
from .responses import Played, Response
from .results import write_results
from .scoring import graders_for
from .suites import load_suites


def score_model(
    job: Job, model: str, data: str | None, own_prompt: bool, config_name: str | None = None, no_tools: bool = False
) -> None:
    if no_tools:
        job.refuse(AGENT_SECTIONS, "--no-tools makes no agent")
    tree: Tree = {}
    if config_name:
        from .agents import sections_of

        tree = sections_of(config_name, own_prompt)
    # The agent's own sections are read once the model is found, since they may have been saved with it.
    plain = {section: keys for section, keys in tree.items() if section not in AGENT_SECTIONS}
    overrides = [text for text in job.overrides if text.partition(".")[0] not in AGENT_SECTIONS]
    config, folder = build(EvalConfig, plain, overrides, config_name or ""), EvalFolder(job.out)
    names = benchmark_names(job.benchmark) if job.benchmark else [known_name(parse_source(data or "")[0].name)]
    suites = load_suites(names, data, job.limit, own_prompt, needs_answer=not config.reward.function)
    # A reply is saved under a hash of its problem, so a row that was mended is decoded again, and no other is.
    keys = {name: [f"{name}/{fingerprint([problem])}" for problem in suites[name].asked] for name in names}

    from ..checkpoint import checkpoint_at  # torch takes seconds to import, which a bad row should not wait for
    from ..distributed import joined
    from ..model.source import locate
    from .agents import agent_for, was_agent
    from .decoding import decode

    with joined() as world:
        checkpoint = checkpoint_at(Path(model).expanduser(), world)
        source, saved = (checkpoint.source(), checkpoint.base.prompt) if checkpoint else (locate(model), {})
        bare = {"system": None, "template": "{question}"} if own_prompt else {}
        prompt = config.prompt.model_validate(saved | bare | config.prompt.model_dump(exclude_unset=True))
        prompt = prompt.resolved(source.folder, world.device.type == "cuda")
        tested = None if no_tools else agent_for(model, source, checkpoint, tree, config_name, job.overrides)
        config = config.model_copy(update={"sampling": tested.sampling}) if tested else config
        setup = {
            "model": model,
            "weights_hash": checkpoint.hash if checkpoint else source.fingerprint(),
            "prompt": {"wording": "benchmark" if own_prompt else "trained"} | prompt.model_dump(exclude={"repair_cue"}),
            "decoding": config.sampling.model_dump() | {"precision": config.memory.on(world.device).precision},
        }
        if tested:
            tested.agent.check([problem for suite in suites.values() for problem in suite.asked])
            setup |= tested.setup
        elif was_agent(source, checkpoint):
            setup["agent"] = {"tool_names": []}
        graders = graders_for(names, config, job.out, tested)
        setups = {
            name: {"data": suite.data, "split": suite.split, "limit": job.limit}
            | {"data_hash": hash_of([keys[name], fingerprint(suite.problems)]), "scorer": graders[name].description}
            | setup
            for name, suite in suites.items()
        }
        folder.check(setups)
        # A reply's randomness comes from its problem's id, and benchmarks have ids in common.
        asked = {
            key: replace(problem, id=f"{name}/{problem.id}")
            for name in names
            for key, problem in zip(keys[name], suites[name].asked, strict=True)
        }
        decode(asked, source, prompt, config, folder, setup, world, checkpoint, tested)
    if not world.is_main:  # the ranks have parted, so a slow judge keeps none waiting
        return

    decoded = folder.replies(setup)
    if missing := asked.keys() - decoded.keys():
        raise InputError(f"--out: {job.out} lacks {len(missing)} replies; it must be a folder that all ranks share")
    responses = {
        name: [
            Response(problem, text, cut_off, sample=sample, episode=Played(*played[0]) if played else None)
            for key, problem in zip(keys[name], suites[name].problems, strict=True)
            for sample, (text, cut_off, *played) in enumerate(decoded[key])
        ]
        for name in names
    }
    write_results(job, responses, graders, setups, prompt.style)
