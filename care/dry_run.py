"""`--dry-run`: what the model will be shown, and what it will take to train. No weight is read."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import torch

from .config_file import load_config
from .console import say
from .data import Problem
from .distributed import World, joined
from .memory_plan import plan_memory
from .plan import Plan, make_plan
from .prompting import probe_of
from .sharding import node_sizes, shard_size

if TYPE_CHECKING:
    from .model.chat import Chat

_GIB = 1 << 30
_CUDA_OWN = 2 * _GIB  # the context, NCCL's buffers and the allocator's slack
_NODE = 8


def dry_run(config_name: str, overrides: Sequence[str], gpus: int | None) -> None:
    """With `gpus`, the plan is for that many, in nodes of eight, whatever this machine has."""
    config = load_config(config_name, overrides)
    with joined() as world:
        nodes = [min(gpus, _NODE)] * gpus if gpus else node_sizes(world)
        device = torch.device("cuda") if gpus else world.device
        plan = make_plan(config, World(device=device), dry_run=True)
        _say_data(plan)
        _say_prompts(plan)
        _say_memory(plan, device, len(nodes), shard_size(nodes, config.memory.shard_ranks))


def _say_data(plan: Plan) -> None:
    for key, problems in (("data.train", plan.train), ("validation", plan.val), ("cold_start.data", plan.traces)):
        if problems:
            counts = Counter(problem.dataset for problem in problems)
            say(f"{key}: " + ", ".join(f"{count:,} rows of {name}" for name, count in counts.items()))


def _say_prompts(plan: Plan) -> None:
    from .model.chat import Chat  # brings in transformers, which a bad key should not wait for

    chat = Chat(plan.source, plan.config.prompt)
    if plan.agent:
        plan.agent.adapt(chat)
    _say_prompt("prompt", chat.worded(*plan.agent.wording) if plan.agent else chat, plan.train[0])
    if plan.config.method.asks_checklists and (probed := next((row for row in plan.train if row.checklist), None)):
        _say_prompt("probe", chat.worded(chat.settings.probe_template), probe_of(probed))


def _say_prompt(kind: str, chat: "Chat", problem: Problem) -> None:
    prompt = chat.prompt(problem)
    slots = {int(index) for slot in prompt.slots for index in slot}
    pieces = []
    for is_picture, indices in groupby(range(len(prompt.ids)), key=slots.__contains__):
        ids = prompt.ids[list(indices)].tolist()
        pieces.append(f"[{len(ids)} picture tokens]" if is_picture else chat.text.decode(ids)[0])
    say(f"\nthe {kind} for {problem.origin}, {len(prompt.ids)} tokens:\n{''.join(pieces)}")
    if problem.answer:
        say(f"its answer: {problem.answer}")


def _say_memory(plan: Plan, device: torch.device, ranks: int, shard_ranks: int) -> None:
    from .model.weights import empty_model

    config = plan.config
    model = empty_model(plan.source, (), config.model.train_tower, config.memory.dtype, plan.lora)
    memory = plan_memory(model, config, shard_ranks, plan.method.needs_reference, plan.method.most_snapshots)
    for source in (plan.agent.towers(plan.source) if plan.agent else {}).values():
        weights = empty_model(source).tower.parameters()
        memory.always["the tools' vision tower"] = model.dtype.itemsize * sum(weight.numel() for weight in weights)
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    say(
        f"\nmemory on each of {ranks} x {device.type}, in {config.memory.precision}, "
        f"with {trained / 1e6:,.1f}M trained weights sharded over {shard_ranks}:"
    )
    for when, parts in (("always", memory.always), ("in an update", memory.training), ("on the host", memory.host)):
        for name, size in parts.items():
            say(f"  {size / _GIB:6.2f} GiB  {name} ({when})")
    on_gpu = device.type == "cuda"
    peak = memory.peak + on_gpu * _CUDA_OWN
    say(f"  {peak / _GIB:6.2f} GiB  estimated peak" + (f", with {_CUDA_OWN // _GIB} for CUDA itself" if on_gpu else ""))
    say(f"  while sampling, a GiB of free memory caches {_GIB // memory.cache_per_token:,} tokens")
    if on_gpu and torch.cuda.is_available() and peak > (total := torch.cuda.mem_get_info()[1]):
        say(
            f"this GPU has {total / _GIB:.0f} GiB, so it may not fit: try more ranks, memory.offload_optimizer=true, "
            "model.lora_rank=32, or a lower memory.micro_batch_tokens"
        )
