"""Qwen2.5-VL: pictures at their own size, a token for each 28 x 28 pixels, positions by row and column.

The tower has transformers' layers and our own forward. Theirs makes an attention call for each window and waits for
the GPU in every block; here the layout is worked out once on the host, and a block makes one call.
"""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import Qwen2_5_VisionTransformerPretrainedModel
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from ..rollout import Picture
from . import vision
from .attention import Segments
from .device import to_device
from .linear import adopt_linears
from .rope import Rope, axes_in_runs, frequencies, rotate

# Each part of our model, and its prefixes in checkpoints: Qwen's own, and that of transformers in memory.
PREFIXES = {"tower": ["", "model."], "decoder": ["model.", "model.language_model."], "head": ["lm_head."]}

Grid = tuple[int, int]  # a picture's rows and columns of tokens


class Preprocessor(vision.Preprocessor):
    spatial_positions = True

    def __init__(self, folder: Path, config: Any, min_pixels: int, max_pixels: int) -> None:
        self.processor = Qwen2VLImageProcessorPil.from_pretrained(folder, min_pixels=min_pixels, max_pixels=max_pixels)

    def picture(self, image: Image.Image, key: str) -> Picture:
        output = self.processor([image], return_tensors="pt")
        _, rows, columns = output["image_grid_thw"][0].tolist()
        merge = self.processor.merge_size
        return Picture(key, output["pixel_values"], (rows // merge, columns // merge), rows * columns)

    def markup(self, picture: Picture, placeholder: str) -> str:
        return placeholder * (picture.grid[0] * picture.grid[1])


class _Block(nn.Module):
    def __init__(self, upstream: Any) -> None:
        super().__init__()
        self.norm1, self.norm2 = (
            norm if isinstance(norm, nn.LayerNorm) else nn.RMSNorm(len(norm.weight), norm.variance_epsilon)  # fused
            for norm in (upstream.norm1, upstream.norm2)
        )
        self.attn, self.mlp = upstream.attn, upstream.mlp

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, attention: Segments) -> Tensor:
        heads = self.attn.num_heads
        qk, v = self.attn.qkv(self.norm1(x)).view(len(x), 3 * heads, -1).split_with_sizes([2 * heads, heads], dim=1)
        q, k = rotate(qk, cos, sin).chunk(2, dim=1)
        x = x + self.attn.proj(attention(q, k, v).flatten(1))
        return x + self.mlp(self.norm2(x))


class Tower(vision.Tower):
    encoder: ClassVar[Any] = Qwen2_5_VisionTransformerPretrainedModel

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        sizes = config.vision_config
        self.visual = self.encoder._from_config(sizes, dtype=torch.float32)
        self.visual.blocks = nn.ModuleList(map(_Block, self.visual.blocks))
        self.merge: int = sizes.spatial_merge_size  # a token is a square of this many patches a side
        waves = frequencies(sizes.hidden_size // sizes.num_heads // 2, {"rope_type": "default", "rope_theta": 1e4})
        self.rope = Rope(waves * 2, axes_in_runs([len(waves)] * 2))  # half by row, and half by column
        adopt_linears(self)

    def forward(self, pictures: Sequence[Picture]) -> list[Tensor]:
        patches = [picture.pixels.to(self.rope.axes.device, non_blocking=True) for picture in pictures]
        # The kernel covers one whole patch, so the convolution is a matrix product, which is many times faster.
        proj = self.visual.patch_embed.proj
        x = F.linear(torch.cat(patches).to(proj.weight.dtype), proj.weight.flatten(1), proj.bias)
        features = self._encode(x, [picture.grid for picture in pictures])
        return [part.clone() for part in features.split([math.prod(picture.grid) for picture in pictures])]

    def _encode(self, x: Tensor, grids: list[Grid]) -> Tensor:
        """[patches, tower's width] -> [tokens, width]. Most blocks attend within windows, so each is made a run."""
        side, unit = self.visual.window_size // self.visual.patch_size // self.merge, self.merge**2
        tokens, sizes = _by_window(grids, side)
        patches = (tokens[:, None] * unit + np.arange(unit)).ravel()
        x = x.index_select(0, to_device(patches, x.device))
        cos, sin = self.rope(to_device(self._places(grids)[:, patches], x.device), x.dtype)
        windows, whole = self._apart(sizes), self._apart(map(math.prod, grids))
        for depth, block in enumerate(self.visual.blocks):
            x = block(x, cos, sin, whole if depth in self.visual.fullatt_block_indexes else windows)
        return self.visual.merger(x).index_select(0, to_device(np.argsort(tokens), x.device))

    def _places(self, grids: list[Grid]) -> np.ndarray:
        """[2, patches] row and column in its picture. Patches come token by token."""
        indices = [np.indices((*grid, self.merge, self.merge)).reshape(4, -1) for grid in grids]
        return np.concatenate([each[:2] * self.merge + each[2:] for each in indices], axis=1)

    def _apart(self, token_counts: Iterable[int]) -> Segments:
        runs = [count * self.merge**2 for count in token_counts]
        return Segments(runs, runs, False, self.rope.axes.device)

    def blank(self) -> Picture:
        patch_values = self.visual.patch_embed.proj.weight.shape[1:].numel()
        return Picture("0", torch.zeros(self.merge**2, patch_values), (1, 1), 0)


def _by_window(grids: list[Grid], side: int) -> tuple[np.ndarray, list[int]]:
    """All tokens, window after window, and each window's size. In a picture, windows of one size are neighbours."""
    tokens, sizes, first = [], [], 0
    for grid in grids:
        rows, columns = np.indices(grid).reshape(2, -1) // side
        window_of = rows * (columns[-1] + 1) + columns
        size_of = np.bincount(window_of)
        tokens.append(first + np.lexsort((window_of, size_of[window_of])))
        sizes += sorted(size_of.tolist())
        first += len(window_of)
    return np.concatenate(tokens), sizes
