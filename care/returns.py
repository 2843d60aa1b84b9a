"""Rows that come back from a pause: which of them still share a row, and the prefill of their results."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .model.attention import Segments
from .model.device import to_device
from .pauses import Pause
from .rollout import Prompt

_KEYS_PER_TOKEN = 16  # a prefill gathers one layer's past keys; they may be this many times its budget of new tokens


class Return(NamedTuple):
    """Those of a pause that got the same result, and so still share a row."""

    pause: Pause
    seats: np.ndarray
    context: Prompt
    news: Prompt  # the end of it, which the cache has yet to see


def returns(pauses: Sequence[Pause]) -> Iterator[Return]:
    for pause in pauses:
        alike: dict[tuple[Any, ...], list[int]] = {}
        for seat, future in pause.contexts.items():
            context = future.result()
            alike.setdefault((context.ids.tobytes(), *(each.key for each in context.pictures)), []).append(seat)
        for seats in alike.values():
            context = pause.contexts[seats[0]].result()
            yield Return(pause, np.array(seats), context, context.between(pause.length, len(context.ids)))


def in_parts(entering: Sequence[Return], budget: int) -> list[list[Return]]:
    """Parts of at most `budget` new tokens; a longer result goes alone."""
    parts: list[list[Return]] = []
    tokens = keys = 0
    for each in entering:
        tokens, keys = tokens + len(each.news.ids), keys + len(each.context.ids)
        if not parts or tokens > budget or keys > _KEYS_PER_TOKEN * budget:
            parts.append([])
            tokens, keys = len(each.news.ids), len(each.context.ids)
        parts[-1].append(each)
    return parts


class OnwardAttention:
    """Each run of new tokens attends to a held past, and to itself."""

    def __init__(self, recall: Callable[[int], Tensor], part: Sequence[Return], device: torch.device) -> None:
        pasts, news = [each.pause.length for each in part], [len(each.news.ids) for each in part]
        self.recall, self.segments = recall, Segments(news, np.add(pasts, news).tolist(), True, device)
        owners = np.repeat(np.tile(np.arange(len(part)), 2), pasts + news)
        self.order = to_device(np.argsort(owners, kind="stable"), device)  # from all pasts and then all new tokens

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        kv = torch.cat([self.recall(layer), torch.stack([k, v], dim=1)]).index_select(0, self.order)
        return self.segments(q, *kv.unbind(1))
