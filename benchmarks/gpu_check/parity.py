"""Both of our paths against transformers, and against each other, on the whole model.

What rounding may cost depends on the model, so it is measured. The truth is transformers in fp32, and we may be three
times as far from it as transformers itself is in our precision.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from care.cache import DenseCache
from care.config import MemoryConfig
from care.cuda.paged import BLOCK, PagedCache, attend_plainly, eager
from care.data import Problem, generate
from care.model.attention import TreeAttention
from care.model.chat import Chat
from care.model.device import difference
from care.model.vlm import Model
from care.model.weights import load_model
from care.packing import Tokens, pack
from care.rollout import Prompt
from care.sampler import Completion, Decoding, Request, Sampler

from .report import Report, free_memory
from .stock import Stock

_GROUP, _REPLY = 3, 2 * BLOCK  # every reply crosses into new blocks
_SLACK, _FLOOR = 3, 1e-3
# Gradients are compared on each layer's first norm, whose name both models share and which is behind its attention.
_WATCHED = {"the decoder's gradients": "input_layernorm.weight", "the tower's gradients": "norm1.weight"}

Readings = dict[str, Tensor]


def check_parity(chat: Chat, memory: MemoryConfig, device: torch.device, report: Report) -> None:
    stock, problems = Stock(chat), _problems(chat.source.reads_pictures)
    prompts, inputs = [chat.prompt(problem) for problem in problems], [stock.prompt(problem) for problem in problems]
    same = [ours.ids.tolist() == theirs["input_ids"][0].tolist() for ours, theirs in zip(prompts, inputs, strict=True)]
    report.check("prompts, against transformers", all(same), f"{sum(same)} of {len(same)} have the same ids")
    if not all(same):
        return

    model = load_model(chat, device, train_tower=True, dtype=memory.dtype)
    replies = _sample(model, prompts, memory)
    model.recompute_activations()
    scored = next(iter(replies.values()))
    fast = _our_readings(model, prompts, scored)
    with patch("care.model.attention.flash_works", return_value=False):
        portable = _our_readings(model, prompts, scored)
    weights = sum(weight.numel() for weight in model.parameters())
    del model
    free_memory()

    oracle = stock.model(memory.dtype).to(device)
    rounded = _stock_readings(oracle, stock, inputs, replies, chat.banned_ids)
    free_memory()
    if device.type == "cuda" and torch.cuda.mem_get_info(device)[0] < 2 * weights + (16 << 30):
        oracle.cpu()  # slow, but fp32 would not fit
    truth = _stock_readings(oracle.float(), stock, inputs, replies, chat.banned_ids)

    for name in fast:
        limit = _SLACK * difference(rounded[name], truth[name]) + _FLOOR
        report.at_most(f"{name}, against transformers", difference(fast[name], truth[name]), limit)
        report.at_most(f"{name}, against the portable path", difference(fast[name], portable[name]), limit)
    for name, completions in replies.items():
        ours = torch.tensor([value for completion in completions for value in completion.logprobs])
        error, noise = (float((values - truth[name]).square().mean().sqrt()) for values in (ours, rounded[name]))
        report.at_most(f"log-probs sampled {name}, against transformers", error, _SLACK * noise + _FLOOR)


def _problems(with_pictures: bool) -> list[Problem]:
    """With none, one and two pictures."""
    first, second = (generate(task, "bench", 1, seed=0)[0] for task in ("charts", "geometry"))
    layouts = [(first.question, ()), (second.question, second.images), ("Compare them.", first.images + second.images)]
    return [Problem(text, text, "0", images * with_pictures) for text, images in layouts]


def _sample(model: Model, prompts: list[Prompt], memory: MemoryConfig) -> dict[str, list[Completion]]:
    sampler = Sampler(model, frozenset(), memory.sampler_rows, memory.micro_batch_tokens)
    requests = [Request(Tokens(prompt, []), range(_GROUP)) for prompt in prompts]

    def completions() -> list[Completion]:
        return sorted(sampler.generate(requests, Decoding(_REPLY)), key=lambda each: (each.request, each.index))

    # On a CPU the paged cache runs with plain attention, so that the small mode goes through the same code.
    usual = sampler.new_cache()
    forward = usual.forward if isinstance(usual, PagedCache) else eager(model.decoder, attend_plainly)
    usual.release()
    paged = partial(PagedCache, forward, model.shape, model.decoder.embed_tokens.weight)
    if model.device.type != "cuda":
        sampler.new_cache = partial(paged, 200)
    replies = {"from the paged cache": completions()}
    sampler.new_cache = partial(paged, max(len(prompt.ids) for prompt in prompts) // BLOCK + 4)  # less than one group
    replies["from a full cache"] = completions()
    sampler.new_cache = partial(DenseCache, model.decoder, model.shape)
    with patch("care.model.attention.flash_works", return_value=False):
        replies["on the portable path"] = completions()
    return replies


def _our_readings(model: Model, prompts: list[Prompt], completions: list[Completion]) -> Readings:
    """All in one prefix tree, as in training."""
    packed = pack([Tokens(prompts[each.request], each.ids[:-1]) for each in completions])
    rows = torch.from_numpy(np.concatenate([path[-_REPLY:] for path in packed.paths])).to(model.device)
    ids = torch.tensor([id for each in completions for id in each.ids], device=model.device)
    states = model.states(packed, TreeAttention(packed, model.device))[rows]
    logprobs = model.head.logprobs(states, ids, torch.ones(len(ids), device=model.device), 256)
    return {"logits": model.head(states.detach()).detach().float().cpu()} | _gradients(model, [logprobs])


def _stock_readings(
    model: Any, stock: Stock, prompts: list[Readings], replies: dict[str, list[Completion]], banned: list[Any]
) -> Readings:
    """One sequence at a time. Logits and gradients are those of the first set of replies."""
    logits: list[Tensor] = []

    def logprobs(completion: Completion) -> Tensor:
        inputs = stock.continued(prompts[completion.request], completion.ids[:-1])
        scores = model(**{key: x.to(model.device) for key, x in inputs.items()}).logits[0, -_REPLY:].float()
        if torch.is_grad_enabled():
            logits.append(scores.detach().cpu())
        allowed = scores.index_fill(1, torch.tensor(banned, dtype=torch.long, device=model.device), -torch.inf)
        return allowed.log_softmax(-1)[range(_REPLY), completion.ids].cpu()

    readings = _gradients(model, map(logprobs, next(iter(replies.values()))))
    with torch.no_grad():
        readings |= {name: torch.cat([*map(logprobs, completions)]) for name, completions in replies.items()}
    return readings | {"logits": torch.cat(logits)}


def _gradients(model: nn.Module, logprobs: Iterable[Tensor]) -> Readings:
    """Of the sum of all the log-probs."""
    watched = {
        name: weights
        for name, ending in _WATCHED.items()
        if (weights := [weight for key, weight in model.named_parameters() if key.endswith(ending)])
    }
    weights = [weight for group in watched.values() for weight in group]
    totals = {weight: torch.zeros(weight.shape) for weight in weights}
    for part in logprobs:
        for weight, grad in zip(weights, torch.autograd.grad(part.sum(), weights, materialize_grads=True), strict=True):
            totals[weight] += grad.cpu()
    return {name: torch.cat([totals[weight] for weight in group]) for name, group in watched.items()}
