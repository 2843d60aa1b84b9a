"""Score each benchmark by its official rule, one file to a benchmark. These rules are too lenient to train on.

base       the interface
reading    the text that a rule is applied to
prose      the deterministic stand-in for an LLM that extracts answers
judging    prompts for a judge, and its replies
"""

from .base import Ask, Item, Scored, Scorer
from .chartqa import ChartQA
from .geometry3k import Geometry3K
from .logicvista import LogicVista
from .mathverse import MathVerse
from .mathvision import MathVision
from .mathvista import MathVista
from .mmmu import MMMU, MMMUPro
from .wemath import WeMath

STRICT = Scorer()
SCORERS: dict[str, Scorer] = {
    "mathvista": MathVista(),
    "mathverse": MathVerse(),
    "mathvision": MathVision(),
    "mmmu": MMMU(),
    "mmmu_pro": MMMUPro(),
    "wemath": WeMath(),
    "logicvista": LogicVista(),
    "chartqa": ChartQA(),
    "geometry3k": Geometry3K(),
}

__all__ = ["SCORERS", "STRICT", "Ask", "Item", "Scored", "Scorer"]
