"""Qwen3-VL: Qwen2.5-VL's handling of pictures at 32 x 32 pixels a token, and features from several depths."""

from typing import Any

import torch
from torch import Tensor
from transformers.models.qwen3_vl.modeling_qwen3_vl import Qwen3VLVisionModel

from . import qwen2_5_vl

PREFIXES = {"tower": ["model."], "decoder": ["model.language_model."], "head": ["lm_head."]}

Preprocessor = qwen2_5_vl.Preprocessor


class Tower(qwen2_5_vl.Tower):
    encoder = Qwen3VLVisionModel

    def _features(self, output: Any) -> Tensor:
        return torch.cat([output.pooler_output, *output.deepstack_features], dim=1)
