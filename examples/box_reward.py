"""A reward of your own: overlap with the box in the row's `box` column. The rows need no `answer`.

care-train --config FILE reward.function=examples/box_reward.py:overlap reward.threshold=0.7
"""

import re
from typing import Any

from care.verifiers import parse_reply


def overlap(response: str, row: dict[str, Any], *, threshold: float = 0.5) -> tuple[float, bool, dict[str, float]]:
    """The reward, whether the reply counts as right, and parts to log."""
    reply = parse_reply(response)
    answer = response[slice(*reply.answer)] if reply.answer else ""
    numbers = [float(number) for number in re.findall(r"-?\d{1,9}(?:\.\d+)?", answer)]
    iou = _iou(numbers, row["box"]) if len(numbers) == 4 else 0.0
    return 0.9 * iou + 0.1 * reply.well_formed, iou >= threshold, {"iou": iou}


def _iou(a: list[float], b: list[float]) -> float:
    """Boxes are [left, top, right, bottom]."""
    common = _area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])])
    return common and common / (_area(a) + _area(b) - common)


def _area(box: list[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
