"""From the sides' steps to an entry of results.json, and from entries to a table."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.turns import Step
from care.files import write_text

type Entry = dict[str, Any]
_SPEEDS = {"flops": ("matrix", "GFLOP/s"), "bytes": ("memory", "GB/s")}


def summarise(sides: Mapping[str, Sequence[Step]], machine: Sequence[Step] = ()) -> Entry:
    """The first side is ours, and the peer is the fastest of the others. Times are means, which is what a run pays."""
    seconds = {label: [step.seconds / step.figures.get("responses", 1) for step in own] for label, own in sides.items()}
    means = {label: fmean(each) for label, each in seconds.items()}
    ours, *peers = sides
    peer = min(peers, key=means.__getitem__)
    ratios = [theirs / own for own, theirs in zip(seconds[ours], seconds[peer], strict=True)]
    entry: Entry = {"ours": means[ours], "peer": means[peer], "ratio": means[peer] / means[ours]}
    entry |= {"ratio_range": [min(ratios), max(ratios)], "slower_peers": {n: means[n] for n in peers if n != peer}}

    def total(label: str, figure: str) -> float:
        return sum(step.figures.get(figure, 0) for step in sides[label])

    for key, label in {"ours": ours, "peer": peer}.items():
        entry |= {f"{key}_side": label, f"{key}_steps": seconds[label], f"{key}_peak_gib": sides[label][-1].peak_gib}
        if responses := total(label, "responses"):
            entry |= {"responses": responses, f"{key}_accepted": total(label, "accepted") / responses}
    for figure, (kind, _) in _SPEEDS.items():
        if amount := total(ours, figure):
            best = max(step.figures[figure] for step in machine)
            entry |= {f"{kind}_speed": best, f"{kind}_share": amount / sum(seconds[ours]) / best}
    return entry


def save(entry: Entry, file: Path) -> None:
    """Replace the entry of the same name, and keep the others."""
    earlier = json.loads(file.read_text()) if file.exists() else []
    write_text(file, json.dumps(list({each["name"]: each for each in [*earlier, entry]}.values()), indent=2) + "\n")


def report(entries: Sequence[Entry]) -> str:
    header = ["", "ours", "peer", "ratio (range)", "target", "peak GiB: ours, peer", "the peer"]
    notes = [f"{entry['name']}: {note}" for entry in entries for note in _notes(entry)]
    return "\n".join([table([header, *map(_row, entries)]), "", *notes])


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.3f} s"


def _row(entry: Entry) -> list[str]:
    target, (low, high) = entry["target"], entry["ratio_range"]
    spread = f"{low:.2f} to {high:.2f}" if entry["ours_steps"][1:] else "one step"
    return [
        entry["name"],
        duration(entry["ours"]),
        duration(entry["peer"]),
        f"{entry['ratio']:.2f}x ({spread})",
        f"{target:g}x {'met' if entry['ratio'] >= target else 'MISSED'}" if target else "",
        f"{entry['ours_peak_gib']:.2f}, {entry['peer_peak_gib']:.2f}",
        entry["peer_side"],
    ]


def _notes(entry: Entry) -> list[str]:
    notes = [
        f"we reach {entry[f'{kind}_share']:.0%} of the best {kind} speed, {entry[f'{kind}_speed'] / 1e9:.0f} {unit}"
        for kind, unit in _SPEEDS.values()
        if f"{kind}_share" in entry
    ]
    notes += (f"{label} was slower, at {duration(seconds)}" for label, seconds in entry["slower_peers"].items())
    if "responses" in entry:
        notes.append(
            f"times are for one of {entry['responses']:,} responses ({entry['source']}); "
            f"we accept {entry['ours_accepted']:.0%}, and the peer {entry['peer_accepted']:.0%}"
        )
    return notes
