"""A page is a list of sections, and a section is made of a few kinds of block. All text in them stays text."""

import base64
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

from ..errors import writing
from ..files import write_text
from ..run_files import Json
from .curves import AXES, Axis, Curve

MARK = '<meta name="generator" content="care-report">'
_TEMPLATES = Path(__file__).with_name("templates")


class Figure(NamedTuple):
    name: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    curves: dict[str, list[Curve]]  # by x axis: each of `AXES`, for the reader to switch between, or one of its own
    unit: Literal["share", "number"] = "number"
    note: str = ""
    is_large: bool = False
    shares_legend: bool = False  # with the section's other charts

    @classmethod
    def on_all_axes(cls, title: str, curves: Callable[[Axis], list[Curve]], **options: Any) -> "Chart":
        return cls(title, {axis: [each for each in curves(axis) if len(each.x)] for axis in AXES}, **options)


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    is_text: bool = False  # otherwise all columns but the first are numbers


@dataclass
class Section:
    title: str
    text: str = ""
    figures: list[Figure] = field(default_factory=list)
    parts: list[tuple[Figure, float]] = field(default_factory=list)  # of one bar, each with its share
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    groups: list[Json] = field(default_factory=list)  # lines of explorer/*.jsonl
    is_folded: bool = False

    def __post_init__(self) -> None:
        self.charts = [chart for chart in self.charts if any(chart.curves.values())]

    def __bool__(self) -> bool:
        """A section with nothing to show is left out, so one that does not apply to a method need not check."""
        return any([self.figures, self.parts, self.charts, self.tables, self.groups])


class Page(NamedTuple):
    title: str
    subtitle: str
    sections: Sequence[Section | None]


def write_page(page: Page, file: Path) -> None:
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": _plain}
    script = _template("charts.js") + _template("explorer.js")
    html = templates.from_string(_template("page.html")).render(
        page=page,
        sections=list(filter(None, page.sections)),
        axes=AXES,
        mark=Markup(MARK),
        style=Markup(_template("style.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )
    with writing(file):
        write_text(file, html.encode(errors="replace").decode())  # half a surrogate pair is valid JSON, and not UTF-8


def _template(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _plain(value: Any) -> Any:
    if isinstance(value, Chart):
        return vars(value)
    arrays = {name: array for name in ("x", "y", "low", "high") if (array := getattr(value, name)) is not None}
    return vars(value) | {name: [_short(each, name) for each in np.ravel(array)] for name, array in arrays.items()}


def _short(value: float, name: str) -> float | None:
    return float(f"{value:.{8 if name == 'x' else 4}g}") if math.isfinite(value) else None
