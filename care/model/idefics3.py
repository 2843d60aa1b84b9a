"""SmolVLM and other Idefics3 models: square tiles through SigLIP, a fixed number of tokens for each."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.idefics3.modeling_idefics3 import Idefics3Connector, Idefics3VisionTransformer

from ..rollout import Picture
from . import vision
from .linear import adopt_linears

# Each part of our model, and its prefixes in checkpoints.
PREFIXES = {"tower": ["model."], "decoder": ["model.text_model."], "head": ["lm_head."]}

_FENCE, _WHOLE = "<fake_token_around_image>", "<global-img>"


class Preprocessor(vision.Preprocessor):
    spatial_positions = False

    def __init__(self, folder: Path, config: Any, min_pixels: int, max_pixels: int) -> None:
        """The budget buys a square of whole tiles, and always one. Every image is scaled to it, small ones too."""
        self.processor = Idefics3ImageProcessorPil.from_pretrained(folder)
        tile = config.vision_config.image_size
        tiles_a_side = min(max(math.isqrt(max_pixels) // tile, 1), 4096 // tile, 6)  # the tile tags stop at 6 x 6
        self.processor.size = type(self.processor.size)(longest_edge=tiles_a_side * tile)
        self.processor.do_image_splitting = tiles_a_side > 1
        self.tile_patches = (tile // config.vision_config.patch_size) ** 2
        self.tile_tokens = self.tile_patches // config.scale_factor**2

    def picture(self, image: Image.Image, key: str) -> Picture:
        output = self.processor([[image]], return_row_col_info=True, return_tensors="pt", do_pad=False)
        tiles = output["pixel_values"][0]  # [tiles, 3, side, side]
        return Picture(
            key, tiles, (int(output["rows"][0][0]), int(output["cols"][0][0])), len(tiles) * self.tile_patches
        )

    def markup(self, picture: Picture, placeholder: str) -> str:
        tile = placeholder * self.tile_tokens
        rows, columns = picture.grid
        lines = ["".join(f"{_FENCE}<row_{r + 1}_col_{c + 1}>{tile}" for c in range(columns)) for r in range(rows)]
        return ("\n".join(lines) + "\n\n" if lines else "") + f"{_FENCE}{_WHOLE}{tile}{_FENCE}"


class Tower(vision.Tower):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.vision_model = Idefics3VisionTransformer._from_config(config.vision_config, dtype=torch.float32)
        self.connector = Idefics3Connector(config)
        adopt_linears(self)

    def forward(self, pictures: Sequence[Picture]) -> list[Tensor]:
        tiles = torch.cat([picture.pixels for picture in pictures]).to(
            self.vision_model.device, self.vision_model.dtype
        )
        features = self.connector(self.vision_model(pixel_values=tiles).last_hidden_state)  # [tiles, tokens, width]
        return [part.flatten(0, 1).clone() for part in features.split([len(picture.pixels) for picture in pictures])]

    def blank(self) -> Picture:
        side = self.vision_model.config.image_size
        return Picture("0", torch.zeros(1, 3, side, side), (0, 0), 0)
