"""Time what users call, at a usual size and at ten times that, and list what grows fastest first.

Growth leaves out start-up, which is the cost on the least input, and is scaled to a job exactly ten times as large.
So 10x is linear. With `>`, the usual size was lost in the noise of start-up, and the growth is at least that.
A row that seems to grow faster than its job is run again, and each size's least time is kept.
A row with no start-up takes its time from the run's log, and its memory is that of the whole process.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.results import duration, table
from care.command import one_message

from .desk import Cost, Desk, Failed
from .probes import Probe, probes

_NOISE = 0.15  # of start-up, from one run to the next
_SUSPECT = 12  # a growth in time above this has to show twice
_HEADER = ["", "usual size", "start-up", "usual", "ten times", "growth", "peak MiB", "growth"]


class Row(NamedTuple):
    worst: tuple[float, float]  # the greater growth, and then the time
    cells: list[str]


def growth(least: float, usual: float, large: float, job: float) -> tuple[float, str]:
    work, noise = max(usual - least, 0), _NOISE * least
    is_lost = work < 2 * noise
    factor = max(large - least, 0) / (work + noise * is_lost) * 10 / job
    return factor, f"{'>' * is_lost}{factor:.1f}x"


def measure(name: str, probe: Probe, desk: Desk) -> Row | None:
    if desk.tiny or not probe.axis:
        if not (cost := probe.call(desk, probe.least or probe.usual)):
            return None
        return Row((0, cost.seconds), [name, "", duration(cost.seconds), "", "", "", _mib(cost), ""])
    if not (costs := _costs(probe, desk)):
        return None
    least, usual, large = costs
    job = ((large.size or 10 * probe.usual) - probe.least) / ((usual.size or probe.usual) - probe.least)
    if growth(least.seconds, usual.seconds, large.seconds, job)[0] > _SUSPECT:
        least, usual, large = map(min, costs, _costs(probe, desk))
    time = growth(least.seconds, usual.seconds, large.seconds, job)
    memory = growth(least.peak_gib, usual.peak_gib, large.peak_gib, job)
    times = [duration(cost.seconds) if cost.seconds else "" for cost in (least, usual, large)]
    cells = [name, f"{probe.usual:,} {probe.axis}", *times, time[1], f"{_mib(usual)}, {_mib(large)}", memory[1]]
    return Row((max(time[0], memory[0]), usual.seconds), cells)


def _costs(probe: Probe, desk: Desk) -> list[Cost]:
    """At the least size, the usual one and ten times that; none where the probe does not apply."""
    sizes = probe.least, probe.usual, 10 * probe.usual
    costs = [cost for size in sizes if (cost := probe.call(desk, size) if size else Cost(0, 0))]
    return costs if len(costs) == len(sizes) else []


def _mib(cost: Cost) -> str:
    return f"{cost.peak_gib * 1024:.0f}"


def main(argv: Sequence[str] | None = None) -> None:
    known = probes()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="names or their first parts, such as read step/care")
    parser.add_argument("--list", action="store_true", help="print the names, and stop")
    parser.add_argument("--tiny", action="store_true", help="check that each runs, on its least input")
    args = parser.parse_args(argv)
    chosen: dict[str, Probe] = {} if args.only else known
    for part in args.only or ():
        if not (found := {name: known[name] for name in known if f"{name}/".startswith(f"{part.rstrip('/')}/")}):
            parser.error(f"--only: there is no {part!r}; --list has the names")
        chosen |= found
    if args.list:
        print("\n".join(chosen))
        return

    rows, failures = [], []
    with one_message(), tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder), args.tiny)
        for name, probe in chosen.items():
            try:
                if row := measure(name, probe, desk):
                    rows.append(row)
                    print("  ".join(filter(None, row.cells)), file=sys.stderr)
            except Failed as error:
                failures.append(f"error: {name}: {error}")
    print(f"\n{table([_HEADER, *(row.cells for row in sorted(rows, reverse=True))])}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
