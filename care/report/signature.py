"""The paper's check of its mechanism, on a run's own groups: the anchor's z-score is ζ·√K′, a negative's −ζ/√K′."""

from collections.abc import Iterator
from itertools import groupby, islice

import numpy as np

from ..advantage import signature, z_scores
from ..run_files import ROLLOUTS, Json, by_step, read_lines
from ..statistics import mean_and_margin
from .curves import Curve, spread
from .page import Chart, Section, Table
from .runs import Run

# A longer run is sampled: so many steps, spread evenly, share these limits.
STEPS, LINES, BYTES = 50, 40_000, 48 << 20


def signature_section(run: Run) -> Section | None:
    if not (subgroups := list(_subgroups(run))):
        return None
    sizes = np.array([len(negatives) for _, negatives in subgroups])
    scores = [z_scores([anchor, *negatives]) for anchor, negatives in subgroups]
    anchors, negatives = np.array([z[0] for z in scores]), np.array([z[1:].mean() for z in scores])
    zetas, roots = np.array([signature(*subgroup) for subgroup in subgroups]), np.sqrt(sizes)

    seen, counts = np.unique(sizes, return_counts=True)
    curves = []
    for colour, (label, values) in enumerate({"anchor": anchors, "negatives": negatives}.items()):
        mean, half = np.array([mean_and_margin(values[sizes == size]) for size in seen]).T
        curves.append(Curve(label, seen, mean, mean - half, mean + half, "dots", colour))
    curves += [
        Curve("√K′", seen, np.sqrt(seen), style="dashed", colour=7),
        Curve("−1/√K′", seen, -1 / np.sqrt(seen), style="dashed", colour=7),
    ]
    rows = [
        ["Anchor against √K′: slope", _slope(roots, anchors), ""],
        ["Anchor against √K′: R²", _correlation(roots, anchors, 2), "0.22"],
        ["Negatives against 1/√K′: slope", _slope(1 / roots, negatives), ""],
        ["Negatives against 1/√K′: R²", _correlation(1 / roots, negatives, 2), "0.56"],
        ["Pearson, anchor/√K′ with ζ", _correlation(anchors / roots, zetas, 1), "0.998"],
        ["Mean ζ", f"{zetas.mean():.3f}", ""],
    ]
    note = (
        "The paper's figures are as published, for its own training groups with K′ from 2 to 7. "
        "The relation follows from the z-score: a close fit says that rewards are nearly binary, not that the run "
        "learns. A dash means that a quantity never varies."
    )
    sizes_note = "Groups: " + ", ".join(f"{count:,} with K′ = {size}" for size, count in zip(seen, counts, strict=True))
    return Section(
        "The √K′ fit",
        f"With K′ negatives, the anchor's z-score should be ζ·√K′ and theirs −ζ/√K′, where ζ is 1 if they all have the "
        f"same reward. These are {len(subgroups):,} of the run's subgroups, without repairs and further positives.",
        charts=[Chart("Mean z-score, before any scaling", {"K′": curves}, note=sizes_note + ".")],
        tables=[Table(["", "This run", "The paper"], rows, note)],
    )


def _subgroups(run: Run) -> Iterator[tuple[float, list[float]]]:
    """The anchor's reward and the negatives'."""
    files = list(by_step(run.path / ROLLOUTS).values())
    chosen = spread(len(files), STEPS)
    for index in chosen:
        most_lines, most_bytes = LINES // len(chosen), BYTES // len(chosen)
        lines = list(islice(read_lines(files[index], most_bytes, finite=True), most_lines))
        if lines and "role" not in lines[0]:
            return
        groups = [list(group) for _, group in groupby(lines, key=lambda line: line.get("problem_id"))]
        is_whole = len(lines) < most_lines and files[index].stat().st_size <= most_bytes
        for group in groups if is_whole else groups[:-1]:
            anchors, negatives = _rewards(group, "anchor"), _rewards(group, "negative", "replaced")
            if len(anchors) == 1 and negatives:
                yield anchors[0], negatives


def _rewards(group: list[Json], *roles: str) -> list[float]:
    return [line["reward"] for line in group if line.get("role") in roles]


def _slope(x: np.ndarray, y: np.ndarray) -> str:
    return f"{np.polyfit(x, y, 1)[0]:.2f}".replace("-", "−") if np.ptp(x) else "–"


def _correlation(x: np.ndarray, y: np.ndarray, power: int) -> str:
    """Below the threshold there is only the z-score's ε to correlate."""
    return f"{np.corrcoef(x, y)[0, 1] ** power:.3f}" if min(np.ptp(x), np.ptp(y)) > 1e-4 else "–"
