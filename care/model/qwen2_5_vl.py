"""Qwen2.5-VL: pictures at their own size, a token for each 28 x 28 pixels, positions by row and column."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import Qwen2_5_VisionTransformerPretrainedModel
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from ..rollout import Picture
from . import vision
from .linear import adopt_linears

# Each part of our model, and its prefixes in checkpoints: Qwen's own, and that of transformers in memory.
PREFIXES = {"tower": ["", "model."], "decoder": ["model.", "model.language_model."], "head": ["lm_head."]}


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


class _PatchEmbedding(nn.Module):
    """The kernel covers one whole patch, so the convolution is a matrix product, which is many times faster."""

    def __init__(self, proj: nn.Conv3d) -> None:
        super().__init__()
        self.proj = proj

    def forward(self, patches: Tensor) -> Tensor:
        return F.linear(patches.to(self.proj.weight.dtype), self.proj.weight.flatten(1), self.proj.bias)


class Tower(vision.Tower):
    encoder: ClassVar[Any] = Qwen2_5_VisionTransformerPretrainedModel

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.visual = self.encoder._from_config(config.vision_config, dtype=torch.float32)
        self.visual.patch_embed = _PatchEmbedding(self.visual.patch_embed.proj)
        adopt_linears(self)

    def forward(self, pictures: Sequence[Picture]) -> list[Tensor]:
        merge, device = self.visual.spatial_merge_size, self.visual.device
        grids = [picture.grid for picture in pictures]
        patches = torch.cat([picture.pixels for picture in pictures]).to(device)
        grid_thw = torch.tensor([(1, rows * merge, columns * merge) for rows, columns in grids], device=device)
        features = self._features(self.visual(patches, grid_thw=grid_thw))
        return [part.clone() for part in features.split([rows * columns for rows, columns in grids])]

    def _features(self, output: Any) -> Tensor:
        return output.pooler_output

    def blank(self) -> Picture:
        patch_values = self.visual.patch_embed.proj.weight.shape[1:].numel()
        return Picture("0", torch.zeros(self.visual.spatial_merge_size**2, patch_values), (1, 1), 0)
