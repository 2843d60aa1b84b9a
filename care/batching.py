"""Samples become micro-batches. FSDP makes ranks wait for each other in every one, so all get the same amount."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from .data import Problem
from .distributed import World
from .loss import SequenceClip
from .model.vlm import Targets
from .packing import Packed, Tokens, pack, rows_needed, split
from .rollout import Prompt, Sample


@dataclass
class MicroBatch:
    samples: list[Sample]
    needed: list[np.ndarray]  # per sample, [chosen tokens] bool: those that bear a loss, and so get a target
    packed: Packed
    targets: Targets
    old_logprobs: Tensor | None = None  # None before the batch's first update, when they are the new ones
    reference_logprobs: Tensor | None = None


def micro_batches(samples: Sequence[Sample], budget: int, count_patches: bool, world: World) -> list[MicroBatch]:
    """Equally many on every rank. Samples with no gradient are dropped, and others may move to another rank."""
    samples = [sample for sample in samples if _needed(sample).any()]
    if world.size > 1:
        samples = _balanced(samples, count_patches, world)
    inputs = [_inputs(sample) for sample in samples]
    parts = split(inputs, budget, count_patches)
    count = max(world.gather(len(parts)))
    if world.size > 1 and count > 1:  # the smallest budget that takes no more parts makes them even
        budgets = [budget * sixteenths // 16 for sixteenths in range(8, 17)]
        least = bisect_left(budgets[:-1], True, key=lambda less: len(split(inputs, less, count_patches)) <= count)
        parts = split(inputs, budgets[least], count_patches)
    own = [_micro_batch([samples[index] for index in part]) for part in parts]
    return own + [_padding() for _ in range(count - len(own))]


def moves(costs: Sequence[Sequence[int]]) -> dict[tuple[int, int], int]:
    """Given each rank's items, (rank, item) -> its new rank. The fullest gives to the emptiest while that helps."""
    loads, moved = [sum(own) for own in costs], dict[tuple[int, int], int]()
    while True:
        giver, taker = int(np.argmax(loads)), int(np.argmin(loads))
        gap = loads[giver] - loads[taker]
        items = [item for item, cost in enumerate(costs[giver]) if 0 < cost < gap and (giver, item) not in moved]
        if not items:
            return moved
        item = min(items, key=lambda item: abs(2 * costs[giver][item] - gap))
        moved[giver, item] = taker
        loads[giver] -= costs[giver][item]
        loads[taker] += costs[giver][item]


def _balanced(samples: list[Sample], count_patches: bool, world: World) -> list[Sample]:
    """A problem's samples move together, so that its pictures and each of its prompts still run once."""
    by_problem: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_problem[sample.rollout.problem.id].append(sample)
    groups = list(by_problem.values())
    moved = moves(world.gather([rows_needed([_inputs(each) for each in group], count_patches) for group in groups]))
    kept = [sample for item, group in enumerate(groups) if (world.rank, item) not in moved for sample in group]
    for (giver, item), taker in moved.items():
        kept += world.hand_over(list(map(_bare, groups[item])) if giver == world.rank else None, giver, taker) or []
    return kept


def _bare(sample: Sample) -> Sample:
    """Without what the learner has no use for, and may not pickle: the row's picture sources, notes, calls."""
    problem = Problem(sample.rollout.problem.id, "", "", order=sample.rollout.problem.order)
    return replace(sample, rollout=replace(sample.rollout, problem=problem, parts={}, notes={}, episode=None))


def _needed(sample: Sample) -> np.ndarray:
    """The KL and a sequence's ratio are over all of its tokens, those without credit too."""
    credited = sample.weights * sample.rollout.advantage != 0
    return credited | (sample.term.kl > 0 or (isinstance(sample.term, SequenceClip) and credited.any()))


def _places(sample: Sample) -> np.ndarray:
    """Where in the continuation the loss-bearing tokens are."""
    return np.flatnonzero(sample.rollout.chosen)[_needed(sample)]


def _inputs(sample: Sample) -> Tokens:
    """The last loss-bearing token is only a target, and nothing after it matters."""
    rollout, last = sample.rollout, _places(sample)[-1]
    if rollout.whole:
        return Tokens(rollout.whole.between(0, len(rollout.prompt.ids) + last), [])
    return Tokens(rollout.prompt, rollout.ids[:last])


def _micro_batch(samples: list[Sample]) -> MicroBatch:
    packed = pack([_inputs(sample) for sample in samples])
    columns = []
    for sample, path in zip(samples, packed.paths, strict=True):
        rollout, places = sample.rollout, _places(sample)
        rows = path[len(rollout.prompt.ids) - 1 + places]  # a token is predicted by the row before it
        columns.append((rows, np.array(rollout.ids)[places], np.full(len(places), rollout.temperature)))
    targets = Targets(*(np.concatenate(column) for column in zip(*columns, strict=True)))
    return MicroBatch(samples, [_needed(sample) for sample in samples], packed, targets)


def _padding() -> MicroBatch:
    """One token and no target, for a rank with less to do: FSDP needs the same collectives from all."""
    return MicroBatch([], [], pack([Tokens(Prompt.of_text([0]), [])]), Targets(np.arange(0), np.arange(0), np.ones(0)))
