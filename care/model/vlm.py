"""The whole model: a tower, the decoder and the output layer."""

import copy
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..packing import Packed
from .attention import Attention, TreeAttention
from .decoder import Decoder, Shape
from .head import Head
from .linear import Linear, for_inference
from .vision import Tower


class Targets(NamedTuple):
    """The tokens whose log-probabilities are wanted."""

    rows: np.ndarray  # the packed row that predicts each
    ids: np.ndarray
    temperatures: np.ndarray


class Model(nn.Module):
    def __init__(self, shape: Shape, tower: Tower, banned: list[int], tied: bool) -> None:
        super().__init__()
        self.shape, self.tied = shape, tied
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
        if packed.pictures:  # placed by recorded index and never by id, so no text can draw a picture's features
            slots = torch.from_numpy(np.concatenate(packed.slots)).to(self.device)
            x = x.index_copy(0, slots, torch.cat(self.tower.features(packed.pictures)))
        elif self.tower.trains:  # every rank must run it, and it gets a zero gradient whatever the split of the batch
            x = x + 0 * self.tower.features([self.tower.blank()])[0].sum()
        return self.decoder(x, torch.from_numpy(packed.positions).to(self.device), attention)

    def replica(self) -> Self:
        """A whole copy, for the sampler or the KL reference. It shares a frozen tower, cache and all."""
        replica = copy.deepcopy(self, {} if self.tower.trains else {id(self.tower): self.tower})
        replica.prepare_for_inference()
        return replica

    def prepare_for_inference(self) -> None:
        trained = [name for name, weight in self.named_parameters() if weight.requires_grad]
        self.requires_grad_(False).follow((name, self.get_parameter(name)) for name in trained)

    @torch.no_grad()
    def follow(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Take a learner's weights, in the layout that is fastest for inference. This model then cannot train."""
        for name, weight in weights:
            owner, _, kind = name.rpartition(".")
            module = self.get_submodule(owner)
            if self.tied and module is self.decoder.embed_tokens:
                self.head.weight = nn.Parameter(for_inference(weight.detach()), requires_grad=False)
            if isinstance(module, Linear) and kind == "weight":
                module.weight = nn.Parameter(for_inference(weight.detach()), requires_grad=False)
            else:
                getattr(module, kind).copy_(weight)
            if owner.startswith("tower."):
                self.tower.forget()
