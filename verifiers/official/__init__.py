"""Score each benchmark by its official rule."""

from .base import Ask, Item, Scored, Scorer

STRICT = Scorer()
SCORERS: dict[str, Scorer] = dict.fromkeys(
    ["mathvista", "mathverse", "mathvision", "mmmu", "mmmu_pro", "wemath", "logicvista", "chartqa", "geometry3k"],
    STRICT,
)

__all__ = ["SCORERS", "STRICT", "Ask", "Item", "Scored", "Scorer"]
