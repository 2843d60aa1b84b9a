"""Samples in, optimiser steps out. It knows no method.

The loss is Σ over terms of (Σ over the term's samples) / (Σ of their shares), with both sums over all ranks. So the
gradient is the same for any micro-batch size and any number of ranks, and a sample that has no gradient can be
dropped once it has been counted.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .config import MemoryConfig, OptimConfig
from .distributed import World, shard, whole
from .loss import kl_estimate
from .model.vlm import Model, Targets
from .packing import Packed, Tokens, pack, split
from .rollout import Prompt, Sample

Metrics = dict[str, list[float]]


@dataclass
class MicroBatch:
    samples: list[Sample]
    needed: list[np.ndarray]  # per sample, [chosen tokens] bool: those that bear a loss, and so get a target
    packed: Packed
    targets: Targets
    old_logprobs: Tensor | None = None  # None before the batch's first update, when they are the new ones


class Learner:
    def __init__(self, model: Model, optim: OptimConfig, memory: MemoryConfig, world: World) -> None:
        self.model, self.optim, self.memory, self.world = model, optim, memory, world
        self.reference: Model | None = None
        shard(model, [*model.decoder.layers, *([model.tower] if model.tower.trains else [])], world)
        self.trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.reset_optimizer()

    def reset_optimizer(self) -> None:
        self.optimizer = torch.optim.AdamW(self.trained.values(), weight_decay=self.optim.weight_decay, fused=True)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Those that train, whole, one at a time. All ranks must go through them."""
        return ((name, whole(weight.detach())) for name, weight in self.trained.items())

    def update(self, samples: Sequence[Sample], lr: float, updates: int = 1) -> Metrics:
        """Up to `updates` optimiser steps, over the batch's problems in the order in which they were drawn."""
        orders = sorted(set(self.world.concat([sample.rollout.problem.order for sample in samples])))
        parts = [set(part.tolist()) for part in np.array_split(orders, updates) if len(part)]
        plans = [self._plan([sample for sample in samples if sample.rollout.problem.order in part]) for part in parts]
        plans = [(micro_batches, denominators) for micro_batches, denominators in plans if micro_batches]
        with torch.no_grad():
            for micro_batches, _ in plans[1:]:
                for micro in micro_batches:
                    micro.old_logprobs = self._logprobs(self.model, micro)

        metrics: Metrics = defaultdict(list)
        self.optimizer.param_groups[0]["lr"] = lr
        for micro_batches, denominators in plans:
            loss = sum(self._backward(micro, denominators, metrics) for micro in micro_batches)
            norm = whole(torch.nn.utils.clip_grad_norm_(self.trained.values(), self.optim.max_grad_norm)).item()
            finite = bool(np.isfinite(norm))  # the norm is over all ranks, so they skip together
            metrics["skipped_updates"].append(not finite)
            if finite:
                self.optimizer.step()
                metrics["loss"].append(sum(self.world.gather(loss)))
                metrics["grad_norm"].append(norm)
            self.optimizer.zero_grad()
        return metrics

    def _plan(self, samples: list[Sample]) -> tuple[list[MicroBatch], Counter[str]]:
        """One update's micro-batches, equally many on every rank, and its denominators."""
        shares: Counter[str] = Counter()
        for name, share in self.world.concat([(sample.term.name, sample.share) for sample in samples]):
            shares[name] += share  # type: ignore[assignment]
        samples = [sample for sample in samples if _needed(sample).any()]
        parts = split([_inputs(sample) for sample in samples], self.memory.micro_batch_tokens, self.model.tower.trains)
        micro_batches = [_micro_batch([samples[index] for index in part]) for part in parts]
        return micro_batches + [_padding() for _ in range(max(self.world.gather(len(parts))) - len(parts))], shares

    def _logprobs(self, model: Model, micro: MicroBatch) -> Tensor:
        return model(micro.packed, micro.targets, self.memory.logit_rows)

    def _backward(self, micro: MicroBatch, denominators: Counter[str], metrics: Metrics) -> float:
        reference = None
        if any(sample.term.kl for sample in micro.samples):
            assert self.reference, "a method whose terms have a KL weight must say so in `needs_reference`"
            with torch.no_grad():
                reference = self._logprobs(self.reference, micro)
        logprobs = self._logprobs(self.model, micro)
        old_logprobs = logprobs.detach() if micro.old_logprobs is None else micro.old_logprobs

        loss, end = 0 * logprobs.sum(), 0  # so that padding, too, reaches every weight
        for sample, needed in zip(micro.samples, micro.needed, strict=True):
            rollout, term = sample.rollout, sample.term
            own = slice(end, end := end + int(needed.sum()))
            weights = torch.from_numpy(sample.weights[needed]).to(logprobs)
            value = (weights * term(logprobs[own], old_logprobs[own], rollout.advantage)).sum()
            if reference is not None and term.kl:
                kl = kl_estimate(logprobs[own], reference[own]).mean()
                value = value + term.kl * sample.share * kl
                metrics["kl"].append(kl.item())
            loss = loss + value / denominators[term.name]
            if len(rollout.logprobs):
                metrics["sampler_gap"].append(np.abs(rollout.logprobs[needed] - old_logprobs[own].cpu().numpy()).mean())
        loss.backward()
        return loss.item()


def _needed(sample: Sample) -> np.ndarray:
    return (sample.weights * sample.rollout.advantage != 0) | (sample.term.kl > 0)


def _places(sample: Sample) -> np.ndarray:
    """Where in the continuation the loss-bearing tokens are."""
    return np.flatnonzero(sample.rollout.chosen)[_needed(sample)]


def _inputs(sample: Sample) -> Tokens:
    """The last loss-bearing token is only a target, and nothing after it matters."""
    return Tokens(sample.rollout.prompt, sample.rollout.ids[: _places(sample)[-1]])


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
    prompt = Prompt(np.zeros(1, dtype=np.int64), np.zeros((3, 1), dtype=np.int64))
    return MicroBatch([], [], pack([Tokens(prompt, [])]), Targets(np.arange(0), np.arange(0), np.ones(0)))
