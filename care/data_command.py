"""Check a data set; build one without duplicates or benchmark rows; or add checklists, rubrics or traces."""

import argparse
import re
import sys
from collections.abc import Sequence

from .command import one_message, path, positive


def main(argv: Sequence[str] | None = None) -> None:
    words, parser = sys.argv[1:] if argv is None else argv, _parser()
    section = r"[a-z_]+" if words[:1] == ["traces"] else "judge"
    overrides = [word for word in words if re.match(rf"{section}\.\w+=", word)]  # argparse would take them for sources
    args = parser.parse_args([word for word in words if word not in overrides])
    if overrides and args.command in ("check", "build"):
        parser.error(f"{args.command} uses no judge")

    if args.command == "traces":
        from .curation.traces import write_traces

        with one_message():
            return write_traces(args.config, overrides, args.out)

    source, needs_answer = " + ".join(word for word in args.source if word != "+"), not args.no_answers
    with one_message():
        if args.command == "check":
            from .curation.check import check

            check(source, needs_answer, args.show)
        elif args.command in ("checklists", "rubrics"):
            from .curation.annotate import Job, annotate
            from .curation.checklists import CHECKLISTS
            from .curation.rubrics import RUBRICS

            job = Job(source, needs_answer, args.skip_faults, overrides, args.attempts, args.limit)
            annotate(CHECKLISTS if args.command == "checklists" else RUBRICS, job, args.out)
        else:
            from .curation.build import Recipe, build

            build(Recipe(source, args.benchmark, args.data, needs_answer, args.skip_faults), args.out)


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

    def writer(name: str, summary: str) -> argparse.ArgumentParser:
        added = command(name, summary)
        added.add_argument("--out", type=path, required=True, metavar="DIR", help="a new folder")
        added.add_argument("--skip-faults", action="store_true", help="leave faulty rows out and list them")
        return added

    def judged(name: str, summary: str) -> None:
        added = writer(name, summary)
        added.epilog = "Name the judge with judge.model=NAME, and judge.url=URL if it is served. Any judge.* key works."
        added.add_argument("--attempts", type=positive, default=3, metavar="N", help="for each row (default: 3)")
        added.add_argument("--limit", type=positive, metavar="N", help="ask about only the first N rows that need it")

    check = command("check", "read every row, decode every picture, list the faults, and summarise")
    check.add_argument("--show", type=_count, default=20, metavar="N", help="lines of each list (default: 20)")

    build = writer("build", "write one data set, without duplicates and without the benchmarks' rows")
    build.add_argument(
        "--benchmark",
        default="all",
        metavar="NAME[,NAME...]",
        help="what to keep out: names as care-eval takes them, files of your own, all (the default) or none",
    )
    build.add_argument("--data", metavar="PATH", help="the benchmarks' files in place of the hub's, as for care-eval")

    judged("checklists", "have the judge write each row a few questions on what its picture shows, for PEARL")
    judged("rubrics", "give each row rubrics for C-GRPO: from its hop chain with no model, or else by the judge")

    summary = "write a cold start for search or cgrpo, from the hop chains of a config's training rows"
    traces = commands.add_parser("traces", help=summary, description=summary, epilog="Any section.key=value works.")
    traces.add_argument("--config", required=True, metavar="FILE", help="the run's config, as care-train takes it")
    traces.add_argument("--out", type=path, required=True, metavar="DIR", help="a new folder")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


if __name__ == "__main__":
    main()
