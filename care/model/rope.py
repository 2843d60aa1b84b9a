"""Rotary positions on three axes (time, row, column). In a text model every frequency reads the first."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def frequencies(head_dim: int, parameters: Mapping[str, Any]) -> tuple[float, ...]:
    values = 1 / parameters["rope_theta"] ** (torch.arange(0, head_dim, 2) / head_dim)
    if parameters["rope_type"] == "llama3":  # waves that turned only a few times in the first context are slowed down
        turns = values * parameters["original_max_position_embeddings"] / (2 * math.pi)
        low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
        values = torch.lerp(values / parameters["factor"], values, ((turns - low) / (high - low)).clamp(0, 1))
    return tuple(values.tolist())


def axes_in_runs(sections: Sequence[int]) -> tuple[int, ...]:
    """Qwen2.5-VL: time takes the fastest frequencies, then rows, then columns."""
    return tuple(axis for axis, count in enumerate(sections) for _ in range(count))


def axes_in_turn(sections: Sequence[int], count: int) -> tuple[int, ...]:
    """Qwen3-VL: the axes take turns until rows and columns have their share, and time has the rest."""
    return tuple(index % 3 if index // 3 < sections[index % 3] else 0 for index in range(count))


class Rope(nn.Module):
    frequencies: Tensor
    axes: Tensor

    def __init__(self, frequencies: Sequence[float], axes: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.tensor(frequencies), persistent=False)
        self.register_buffer("axes", torch.tensor(axes), persistent=False)

    def forward(self, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """[3, rows] -> cos and sin, each [rows, 1, head_dim]. The sine carries the rotation's sign."""
        angles = (positions[self.axes].T * self.frequencies)[:, None]
        cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)  # the angles themselves need fp32
        return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin)


def grid_positions(length: int, grids: Sequence[tuple[int, tuple[int, int]]]) -> np.ndarray:
    """[3, length] positions for text around pictures, each given as (its first token, its rows and columns).

    Text counts up on all axes. A picture's tokens share one time, and the text after it goes on from the largest.
    """
    positions = np.tile(np.arange(length), (3, 1))
    for first, (rows, columns) in grids:
        end = first + rows * columns
        positions[:, first:end] = positions[0, first] + np.indices((1, rows, columns)).reshape(3, -1)
        positions[:, end:] -= rows * columns - max(rows, columns)
    return positions
