"""Qwen3-VL: Qwen2.5-VL's handling of pictures at 32 x 32 pixels a token, and features from several depths."""

import math

import numpy as np
import torch
from torch import Tensor
from transformers.models.qwen3_vl.modeling_qwen3_vl import Qwen3VLVisionModel

from . import qwen2_5_vl
from .device import to_device

PREFIXES = {"tower": ["model."], "decoder": ["model.language_model."], "head": ["lm_head."]}

Preprocessor = qwen2_5_vl.Preprocessor


class Tower(qwen2_5_vl.Tower):
    encoder = Qwen3VLVisionModel

    def _encode(self, x: Tensor, grids: list[qwen2_5_vl.Grid]) -> Tensor:
        """There are no windows."""
        visual, places = self.visual, self._places(grids)
        x = x + self._learned_positions(places, grids).to(x.dtype)
        cos, sin = self.rope(to_device(places, x.device), x.dtype)
        whole, deeper = self._apart(map(math.prod, grids)), []
        mergers = dict(zip(visual.deepstack_visual_indexes, visual.deepstack_merger_list, strict=True))
        for depth, block in enumerate(visual.blocks):
            x = block(x, cos, sin, whole)
            if depth in mergers:
                deeper.append(mergers[depth](x))
        return torch.cat([visual.merger(x), *deeper], dim=1)

    def _learned_positions(self, places: np.ndarray, grids: list[qwen2_5_vl.Grid]) -> Tensor:
        """A square table, stretched over each picture from corner to corner and read bilinearly."""
        table, sides = self.visual.pos_embed, np.array(grids) * self.merge
        size, device = math.isqrt(table.num_embeddings), self.rope.axes.device
        at = places * (size - 1) / np.maximum(np.repeat(sides, sides.prod(1), axis=0).T - 1, 1)  # [2, patches]
        low = at.astype(np.int64)
        rows, columns = np.stack([low, np.minimum(low + 1, size - 1)], axis=-1)  # each [patches, 2]
        of_rows, of_columns = np.stack([1 - (at - low), at - low], axis=-1).astype(np.float32)
        corners = table(to_device(rows[:, :, None] * size + columns[:, None], device))  # [patches, 2, 2, width]
        return (corners * to_device(of_rows[:, :, None] * of_columns[:, None], device)[..., None]).sum((1, 2))
