"""Rebuild a run's report, or compare runs; with eval folders, also a table of methods by benchmarks."""

import argparse
from collections.abc import Sequence

from ..command import one_message, path

_PICTURES = (".png", ".svg", ".pdf")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="care-report", description=__doc__)
    parser.add_argument(
        "folders", nargs="+", type=path, metavar="FOLDER", help="a run, an eval folder, or a folder of them"
    )
    parser.add_argument(
        "--out", type=path, help="a file NAME.html, or a folder; by default the one run's own, or else runs/comparison"
    )
    parser.add_argument(
        "--plot", type=path, metavar="FILE", help=f"also draw validation accuracy: {', '.join(_PICTURES)}"
    )
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="KEY", help="a config key that may differ between seeds"
    )
    args = parser.parse_intermixed_args(argv)
    if args.plot and args.plot.suffix.lower() not in _PICTURES:
        parser.error(f"--plot takes a file that ends in {', '.join(_PICTURES)}")
    with one_message():
        from .build import report

        report(args.folders, args.out, args.plot, args.ignore)


if __name__ == "__main__":
    main()
