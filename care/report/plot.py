"""Curves as a picture, for a paper or a README."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..files import replacing
from .curves import Curve

PALETTE = ["#2f6fdd", "#e07b1a", "#17966b", "#c7417b", "#7a5cd6", "#1f9bb8", "#a08a12", "#6b7280"]
_DASHES = ["-", "--", ":", "-."]  # once the colours run out


def plot(panels: Mapping[str, Sequence[Curve]], path: Path, y_label: str = "", percent: bool = True) -> None:
    """Panels side by side, each under the label of its x axis, with one y axis and one legend.

    The suffix of `path` chooses the format. With `percent`, values are shares from 0 to 1.
    """
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    style = {
        "text.parse_math": False,  # a label with dollar signs is text
        "svg.hashsalt": "care",  # the same curves give the same file
        "font.size": 9.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#9ca3af",
    }
    with matplotlib.rc_context(style), replacing(path) as draft:
        figure = Figure(figsize=(max(6, 4.4 * len(panels)), 3.3), layout="constrained")
        row, legend = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], {}
        labels = list(dict.fromkeys(each.label for curves in panels.values() for each in curves))
        for axes, (x_label, curves) in zip(row, panels.items(), strict=True):
            for each in curves:
                turn, place = divmod(labels.index(each.label) if each.colour is None else each.colour, len(PALETTE))
                dashes = "--" if each.style == "dashed" else _DASHES[turn % len(_DASHES)]
                marker = "o" if each.style == "dots" or len(each.x) == 1 else ""
                (legend[each.label],) = axes.plot(each.x, each.y, c=PALETTE[place], ls=dashes, marker=marker, ms=3.5)
                if each.low is not None and each.high is not None:
                    low, high = (np.clip(end, 0, 1) if percent else end for end in (each.low, each.high))
                    axes.fill_between(each.x, low, high, color=PALETTE[place], alpha=0.14, linewidth=0)
            axes.set_xlabel(x_label)
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            if axes.get_xlim()[1] >= 10_000:
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(axis="y", color="#e5e7eb")
            axes.set_axisbelow(True)
        row[0].set_ylabel(y_label)
        if percent:
            row[0].yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            row[0].yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        # Above the figure, which grows to take it in.
        room, widths = int(11 * figure.get_figwidth()), [len(label) + 7 for label in labels]  # in characters
        columns = max(1, len(widths) if sum(widths) <= room else room // max(widths))
        figure.legend(
            legend.values(), legend, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, frameon=False
        )
        kind = path.suffix.lower()[1:]
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
        figure.savefig(draft, format=kind, dpi=160, bbox_inches="tight", metadata=undated)
