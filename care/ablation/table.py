"""A sweep's figures as a Markdown table. Each is given seed by seed, and shown as a mean with its 95% margin."""

import math

import numpy as np

from ..formats import amount
from ..report.curves import Axis
from ..statistics import mean_and_margin

type Row = dict[str, list[float]]


def cells_of(name: str, row: Row, against: str) -> dict[str, str]:
    def to_match(axis: Axis) -> str:
        return _share(row[f"{axis}_to_match"]) or ("never" if row["gain"] else "")

    seeds, pairs = len(row["seeds"]), len(row["gain"])
    return {
        "Variant": name,
        "Seeds": str(seeds),
        "Start": f"{100 * np.mean(row['start']):.1f}",
        "Final": _estimate(row["final"]),
        "Against": against + (f", on {pairs}" if against and pairs < seeds else ""),
        "Gain": _estimate(row["gain"], "+"),
        "Gain kept": _share(row["gain_kept"]),
        "Tokens to match": to_match("tokens"),
        "Time to match": to_match("seconds"),
        "Tokens": amount(float(np.mean(row["decoded_tokens"]))),
        "Seconds": f"{np.mean(row['seconds']):.0f}",
        "Reply tokens": f"{np.mean(row['reply_tokens']):.0f}" if row["reply_tokens"] else "",
        "Repaired, %": _estimate(row["repair_success"]),
        "Negatives clipped, %": _estimate(row["clipped_negative"]),
    }


def markdown(rows: list[dict[str, str]]) -> str:
    """Without the columns that are empty."""
    columns = [[title, *(row[title] for row in rows)] for title in rows[0] if any(row[title] for row in rows)]
    widths = [max(map(len, column)) for column in columns]
    head, *body = zip(*columns, strict=True)
    lines = [head, ["-" * width for width in widths], *body]
    return "".join(f"| {' | '.join(map(str.ljust, cells, widths))} |\n" for cells in lines)


def _estimate(shares: list[float], sign: str = "") -> str:
    """A rate below 1%, as of clipping, keeps two digits."""
    if not shares:
        return ""
    mean, margin = mean_and_margin(100 * np.array(shares))
    digits = 1 if sign or not 0 < mean < 1 else 1 - math.floor(math.log10(mean))
    return _with_margin(mean, margin, sign, digits)


def as_logged(values: list[float], sign: str = "") -> str:
    if not values:
        return ""
    mean, margin = mean_and_margin(values)
    return _with_margin(mean, margin, sign, digits=3 if abs(mean) < 1 else 2)


def _with_margin(mean: np.ndarray, margin: np.ndarray, sign: str, digits: int) -> str:
    return f"{mean:{sign}.{digits}f}" + ("" if math.isnan(margin) else f" ± {margin:.{digits}f}")


def _share(share: list[float]) -> str:
    return f"{share[0]:.0%}" if share else ""
