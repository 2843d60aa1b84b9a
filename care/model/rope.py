"""Rotary positions on three axes (time, row, column). In a text model every frequency reads the first."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class Rope(nn.Module):
    frequencies: Tensor
    axes: Tensor

    def __init__(self, head_dim: int, theta: float, sections: Sequence[int] | None) -> None:
        super().__init__()
        axes = torch.repeat_interleave(torch.tensor(sections or [head_dim // 2]))  # the axis that each frequency reads
        self.register_buffer("frequencies", 1 / theta ** (torch.arange(0, head_dim, 2) / head_dim), persistent=False)
        self.register_buffer("axes", axes, persistent=False)

    def forward(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """[3, rows] -> cos and sin, each [rows, 1, head_dim]. The sine carries the rotation's sign."""
        angles = (positions[self.axes].T * self.frequencies)[:, None]
        cos, sin = angles.cos(), angles.sin()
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
