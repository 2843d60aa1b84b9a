"""Boxes, and the rewards of visual search (InSight-o3, arXiv 2512.18745).

Every reward is taken in the pixels of the original picture. A `Frame` carries a box there from the model's coordinates.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

from .turns import TOOL_TURNS

type Size = tuple[int, int]  # width, height

IOU_FLOOR = 0.25  # an overlap up to this earns nothing
MIN_COVERAGE = 0.95
FOUND_IOU = 0.5  # from which a box counts as correct, as is usual in grounding
MAX_REPEAT = 0.6  # the IoU of two views in a row, above which the second has not moved
_FORMAT_WEIGHT = 0.2
_LARGEST = 1e9  # far outside any picture, and small enough for areas to stay finite
_NUMBER = r"\s*+(-?[0-9]{1,9}(?:\.[0-9]{1,20})?)\s*+"
_BOX = re.compile(rf"\[{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER}\]")


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float

    @property
    def area(self) -> float:
        return max(self.x2 - self.x1, 0) * max(self.y2 - self.y1, 0)

    def within(self, other: "Box") -> "Box":
        """The part that they share. If there is none, its area is 0."""
        return Box(max(self.x1, other.x1), max(self.y1, other.y1), min(self.x2, other.x2), min(self.y2, other.y2))


NOT_THERE = Box(0, 0, 0, 0)


@dataclass(frozen=True)
class Frame:
    """How a model's coordinates lie on a picture."""

    original: Size
    extent: Size  # the model's coordinates of the bottom right corner

    @classmethod
    def pixels(cls, original: Size, resized: Size) -> Self:
        """Qwen2.5-VL's: the pixels of the picture as the model was given it."""
        return cls(original, resized)

    @classmethod
    def thousandths(cls, original: Size) -> Self:
        """Qwen3-VL's: 0 to 1000 along each side."""
        return cls(original, (1000, 1000))

    def to_original(self, box: Box) -> Box | None:
        """Cut to the picture; None if it lies outside."""
        if box == NOT_THERE:
            return box
        inside = _scaled(box, self.extent, self.original).within(Box(0, 0, *self.original))
        return inside if inside.area else None

    def to_model(self, box: Sequence[float]) -> Box:
        """In whole numbers, for a trace. They are rounded outwards, so that a small box is still covered."""
        x1, y1, x2, y2 = _scaled(box, self.original, self.extent)
        return Box(math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2))

    def rewritten(self, trace: str) -> str:
        """Every `[x1, y1, x2, y2]` in it, from the original's pixels into the model's coordinates."""
        return _BOX.sub(lambda match: str(list(self.to_model([float(each) for each in match.groups()]))), trace)


def as_box(value: object) -> Box | None:
    """A tool call's `bbox_2d`, if it is four numbers with the corners in order, or four zeros."""
    if not isinstance(value, list | tuple) or len(value) != 4:
        return None
    if not all(isinstance(each, int | float) and not isinstance(each, bool) and abs(each) < _LARGEST for each in value):
        return None
    box = Box(*value)
    return box if box.area or box == NOT_THERE else None


def read_box(reply: str) -> Box | None:
    """The box that a reply's answer consists of. An answer that offers several, or anything else, has none."""
    return _parsed(TOOL_TURNS.answer([reply]))


def boxes_in(text: str) -> list[Box]:
    """All that it holds, in order. For a grounding model's reply; a policy's is held to `read_box`."""
    return [box for match in _BOX.finditer(text) if (box := _parsed(match[0]))]


def iou(one: Sequence[float], other: Sequence[float]) -> float:
    one, other = Box(*one), Box(*other)
    shared = one.within(other).area
    return shared / (one.area + other.area - shared) if shared else 0.0


def overlap(box: Sequence[float] | None, gold: Sequence[float]) -> float:
    """An answer's IoU. "Not there" has 1 where it is true, and no box has 0."""
    return 0.0 if box is None else 1.0 if Box(*box) == Box(*gold) == NOT_THERE else iou(box, gold)


def coverage(box: Sequence[float], gold: Sequence[float]) -> float:
    """The share of `gold` that lies in `box`."""
    shared = Box(*box).within(Box(*gold)).area
    return shared / Box(*gold).area if shared else 0.0


def loc_reward(box: Sequence[float] | None, gold: Sequence[float], min_coverage: float = MIN_COVERAGE) -> float:
    """max(0, IoU − 0.25)/0.75, if the box covers the gold. "Not there" earns 1 where it is true, and 0 elsewhere."""
    if box is None:
        return 0.0
    if Box(*gold) == NOT_THERE:
        return overlap(box, gold)
    return max(0.0, iou(box, gold) - IOU_FLOOR) / (1 - IOU_FLOOR) if coverage(box, gold) >= min_coverage else 0.0


def tool_reward(views: Sequence[Sequence[float]], size: Size) -> float:
    """1 if it zoomed, and every zoom moved. The whole picture is the first view, and is not in `views`."""
    whole = Box(0, 0, *size)
    shown = [Box(*view).within(whole) for view in views]  # or a box far larger than the picture would count as a move
    moved = all(view.area and iou(last, view) <= MAX_REPEAT for last, view in pairwise([whole, *shown]))
    return float(bool(shown) and moved)


@dataclass(frozen=True)
class ZoomVerdict:
    box: Box | None  # the answer, in the original's pixels
    well_formed: bool
    tool: float

    def reward(self, loc: float) -> float:
        """tool·(0.2·format + 0.8·loc). `loc` is `loc_reward(self.box, gold)`, or in the loop, helpful and right."""
        return self.tool * (_FORMAT_WEIGHT * self.well_formed + (1 - _FORMAT_WEIGHT) * loc * (self.box is not None))


def verify_zoom(
    turns: Sequence[str], views: Sequence[Sequence[float]], frame: Frame, max_calls: int = 6
) -> ZoomVerdict:
    """`turns` are the policy's own. `views` are the crops that the environment made, in the original's pixels."""
    answer = _parsed(TOOL_TURNS.answer(turns))
    box = frame.to_original(answer) if answer else None
    well_formed = box is not None and TOOL_TURNS.is_followed(turns, max_calls)
    return ZoomVerdict(box, well_formed, tool_reward(views, frame.original))


def _parsed(answer: str | None) -> Box | None:
    match = _BOX.fullmatch(answer or "")
    return as_box([float(number) for number in match.groups()]) if match else None


def _scaled(box: Sequence[float], source: Size, target: Size) -> Box:
    return Box(*(value * target[axis % 2] / source[axis % 2] for axis, value in enumerate(box)))
