"""InSight-o3's searcher: it gets a picture and the description of a region, zooms, and answers with a box.

The model speaks in its own `Frame`. Crops, gold boxes and rewards are in the pixels of the original picture.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from ..agent import Agent
from ..console import warn
from ..data import DataError, Problem
from ..errors import InputError, ToolError
from ..record import Episode, Part
from ..reward import Reward, Score
from ..section import Section
from ..tools import AgentConfig
from ..verifiers import NOT_THERE, Box, Frame, as_box, loc_reward, verify_zoom
from ..verifiers.boxes import FOUND_IOU, MIN_COVERAGE, Size, ZoomVerdict, coverage, overlap
from .originals import Originals

if TYPE_CHECKING:
    from ..model.chat import Chat

_TASK = (
    "The user describes a region of a picture. Zoom in to find it and to make sure of it, at least once and at most "
    "{zooms} times. Think in <think></think> before each call and before the answer. The answer is the tightest box "
    "that holds the whole region, as <answer>[x1, y1, x2, y2]</answer>, or [0, 0, 0, 0] if there is no such region. "
    "Every box refers to the whole picture, never to a zoom{scale}."
)
_SCALES = {"pixels": ", and is in pixels", "thousandths": ", whose sides each run from 0 to 1000"}


class ZoomKeys(Section):
    max_zooms: int = Field(default=6, ge=1)  # `agent.max_calls` holds too
    frame: Literal["auto", "pixels", "thousandths"] = "auto"  # pixels for Qwen2.5-VL, thousandths for the others
    convert_traces: bool = True  # false if their boxes are in the model's frame already
    min_coverage: float = Field(default=MIN_COVERAGE, ge=0, le=1)


class Zoomer(Agent):
    def __init__(self, limits: AgentConfig, keys: ZoomKeys) -> None:
        limits = limits.model_copy(update={"max_calls": min(limits.max_calls, keys.max_zooms)})
        super().__init__(limits, [self.image_zoom_in_tool])
        self.frame, self.min_coverage, self.convert_traces = keys.frame, keys.min_coverage, keys.convert_traces
        self._tower: Any = None  # its config, once the model is known
        self._misfits: set[str] = set()  # the rows that were warned of
        self.originals = Originals()

    def adapt(self, chat: "Chat") -> None:
        if chat.settings.style != "tags":
            raise InputError("the searcher gives its box in <answer>, so prompt.style must be tags")
        model = chat.source.config
        self._tower = model.vision_config
        if self.frame == "auto":
            self.frame = "pixels" if model.model_type == "qwen2_5_vl" else "thousandths"

    def image_zoom_in_tool(self, episode: Episode, bbox_2d: list[float], label: str = "") -> Part:
        """Look closely at the box bbox_2d, which is [x1, y1, x2, y2]. The label may say what is in it."""
        frame, asked = self.frame_of(episode), as_box(bbox_2d)
        if asked is None or asked == NOT_THERE:
            raise ToolError("bbox_2d must be [x1, y1, x2, y2], with x1 < x2 and y1 < y2")
        if (box := frame.to_original(asked)) is None:
            raise ToolError(f"the box is outside the picture, which is {[0, 0, *frame.extent]}")
        return Part(self.originals.crop(episode.problem, box), source=box)

    def frame_of(self, episode: Episode) -> Frame:
        original = self.originals.size(episode.problem)
        if self.frame == "pixels":
            return Frame.pixels(original, _resized(self._tower, episode.grids[0]))
        return Frame.thousandths(original)

    def instructions(self) -> str:
        task = _TASK.format(zooms=self.limits.max_calls, scale=_SCALES.get(self.frame, ""))
        return f"{task}\n\n{super().instructions()}"

    def check(self, problems: Sequence[Problem]) -> None:
        for problem in problems:
            if len(problem.images) != 1:
                raise DataError(f"{problem.origin}: visual search needs one picture a row, not {len(problem.images)}")

    def trace(self, text: str, episode: Episode) -> str:
        return self.frame_of(episode).rewritten(text) if self.convert_traces else text

    def verdict(self, episode: Episode) -> ZoomVerdict:
        """Its views are the crops that reached the model, whatever its text says."""
        views = [part.source for part in episode.shown if isinstance(part.source, Box)]
        return verify_zoom(episode.turns, views, self.frame_of(episode), self.limits.max_calls)

    def is_well_formed(self, episode: Episode) -> bool:
        return self.verdict(episode).well_formed

    def score(self, episodes: Sequence[Episode], reward: Reward) -> list[Score]:
        """With no gold box, only what the zooms and the format earn."""
        return [self._score(episode) for episode in episodes]

    def _score(self, episode: Episode) -> Score:
        verdict, gold = self.verdict(episode), episode.problem.gold_box
        parts, found = {"tool": verdict.tool}, verdict.box and str([round(value) for value in verdict.box])
        if gold is None:
            return Score(verdict.reward(0), False, parts, found)
        if any(gold):
            gold = self._inside(Box(*gold), episode)
        shared, loc = overlap(verdict.box, gold), loc_reward(verdict.box, gold, self.min_coverage)
        correct = shared >= FOUND_IOU
        parts |= {"iou": shared, "loc": loc, "found": float(correct)}
        return Score(verdict.reward(loc), correct, parts, found, f"IoU {shared:.2f}" if found else "no box")

    def _inside(self, gold: Box, episode: Episode) -> Box:
        """A gold that sticks out of the picture could never be covered."""
        (width, height), origin = self.frame_of(episode).original, episode.problem.origin
        if coverage(whole := Box(0, 0, width, height), gold) < MIN_COVERAGE and origin not in self._misfits:
            self._misfits.add(origin)
            warn(
                f"{origin}: the gold box {list(gold)} reaches outside its picture of {width} x {height}, and is cut "
                "to it. `care-data check` lists all such rows"
            )
        return gold.within(whole)


def _resized(tower: Any, grid: tuple[int, int]) -> Size:
    """The picture as the tower got it. Qwen's grid counts tokens; Idefics3's counts tiles, and is 0 x 0 for one."""
    side = tower.patch_size * tower.spatial_merge_size if hasattr(tower, "spatial_merge_size") else tower.image_size
    return side * max(grid[1], 1), side * max(grid[0], 1)
