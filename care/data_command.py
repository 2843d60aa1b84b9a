"""Check a data set, or build one from several, without duplicates and without the benchmarks' rows."""

import argparse
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    from .errors import one_message  # after parsing, so that --help waits for no library

    source, needs_answer = " + ".join(word for word in args.source if word != "+"), not args.no_answers
    with one_message():
        if args.command == "check":
            from .curation.check import check

            check(source, needs_answer, args.show)
        else:
            from .curation.build import Recipe, build

            build(Recipe(source, args.benchmark, args.data, needs_answer, args.skip_faults), args.out.expanduser())


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "source",
        nargs="+",
        metavar="SOURCE",
        help="a file, a folder or a hub id, as data.train takes it: LOCATION[@split][,option=value...]",
    )
    shared.add_argument("--no-answers", action="store_true", help="the rows are for SFT, or for a reward of your own")

    parser = argparse.ArgumentParser(prog="care-data", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, parents=[shared], help=summary, description=summary)

    check = command("check", "read every row, decode every picture, list the faults, and summarise")
    check.add_argument("--show", type=_count, default=20, metavar="N", help="lines of each list (default: 20)")

    build = command("build", "write one data set, without duplicates and without the benchmarks' rows")
    build.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    build.add_argument(
        "--benchmark",
        default="all",
        metavar="NAME[,NAME...]",
        help="what to keep out: names as care-eval takes them, files of your own, all (the default) or none",
    )
    build.add_argument("--data", metavar="PATH", help="the benchmarks' files in place of the hub's, as for care-eval")
    build.add_argument("--skip-faults", action="store_true", help="leave out faulty rows and list them, do not stop")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


if __name__ == "__main__":
    main()
