"""The whole model: a tower, the decoder and the output layer."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..packing import Packed
from .attention import Attention, TreeAttention
from .decoder import Decoder
from .head import Head
from .linear import Linear
from .shape import Shape
from .vision import Tower


class Targets(NamedTuple):
    """The tokens whose log-probabilities are wanted."""

    rows: np.ndarray  # the packed row that predicts each
    ids: np.ndarray
    temperatures: np.ndarray


class Model(nn.Module):
    def __init__(self, shape: Shape, tower: Tower, banned: list[int], tied: bool, dtype: torch.dtype) -> None:
        """`dtype` is what it computes in. A learner keeps its weights in fp32 all the same."""
        super().__init__()
        self.shape, self.tied, self.dtype = shape, tied, dtype
        self.tower = tower
        self.decoder = Decoder(shape)
        self.head = Head(shape.width, shape.vocab, banned)
        if tied:
            self.head.weight = self.decoder.embed_tokens.weight

    @property
    def device(self) -> torch.device:
        return self.head.banned.device

    def forward(self, packed: Packed, targets: Targets, chunk: int) -> Tensor:
        """[targets] log-probabilities. All of it is inside one forward, which is where FSDP gathers the weights."""
        rows, ids, temperatures = (torch.from_numpy(column).to(self.device) for column in targets)
        states = self.states(packed, TreeAttention(packed, self.device))
        return self.head.logprobs(states.index_select(0, rows), ids, temperatures.float(), chunk)

    def states(self, packed: Packed, attention: Attention) -> Tensor:
        """[rows, width] last-layer states."""
        x = self.decoder.embed_tokens(torch.from_numpy(packed.ids).to(self.device))
        positions = torch.from_numpy(packed.positions).to(self.device)
        if packed.pictures:  # placed by recorded index and never by id, so no text can draw a picture's features
            slots = torch.from_numpy(np.concatenate(packed.slots)).to(self.device)
            features, *deeper = torch.cat(self.tower.features(packed.pictures)).split(self.shape.width, dim=1)
            return self.decoder(x.index_copy(0, slots, features), positions, attention, [(slots, f) for f in deeper])
        if self.tower.trains:  # every rank must run it, and it gets a zero gradient whatever the split of the batch
            x = x + 0 * self.tower.features([self.tower.blank()])[0].sum()
        return self.decoder(x, positions, attention)

    def assign(self, name: str, value: Tensor) -> None:
        """Make `value` the parameter of that name."""
        module, kind = self._place(name)
        setattr(module, kind, nn.Parameter(value, getattr(module, kind).requires_grad))
        if self.tied and module is self.decoder.embed_tokens:
            self.head.weight = module.weight

    def twin(self) -> Self:
        """A model that shares what is frozen, a tower's cache included. The weights that train are yet to assign."""
        stand_ins: dict[int, Any] = {
            id(weight): nn.Parameter(weight.to("meta")) if weight.requires_grad else weight
            for weight in self.parameters()
        }
        return copy.deepcopy(self, stand_ins if self.tower.trains else stand_ins | {id(self.tower): self.tower})

    def recompute_activations(self) -> None:
        """Keep only each block's input for the backward pass, at the price of a second forward."""
        for block in [*self.decoder.layers, *(self.tower.blocks if self.tower.trains else ())]:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)

    def prepare_for_inference(self) -> None:
        """This model then cannot train."""
        for part in (self.decoder, self.head, *([self.tower] if self.tower.trains else [])):
            for module in part.requires_grad_(False).modules():
                if isinstance(module, Linear):
                    module.hold(module.weight)

    @torch.no_grad()
    def follow(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Take a learner's weights. On CUDA they are written in place, since captured graphs hold their addresses."""
        for name, weight in weights:
            module, kind = self._place(name)
            if isinstance(module, Linear) and kind == "weight":
                module.hold(weight)
            else:
                getattr(module, kind).copy_(weight)
            if self.tied and module is self.decoder.embed_tokens:
                self.head.hold(module.weight)
            if name.startswith("tower."):
                self.tower.forget()

    def _place(self, name: str) -> tuple[Any, str]:
        owner, _, kind = name.rpartition(".")
        return self.get_submodule(owner), kind
