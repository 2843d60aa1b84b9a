"""Score a model, or replies that were saved, on a generated task or on your own JSONL."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from .errors import one_message


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--model", help="a hub id or a folder")
    what.add_argument("--responses", type=Path, help="JSONL with response and answer; no model is loaded")
    parser.add_argument(
        "--benchmark", help="charts, geometry or both, with a comma; or any name for the file of --data or --responses"
    )
    parser.add_argument("--data", help="a JSONL file of problems, or generated:TASK,pictures=N")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N rows of each benchmark")
    parser.add_argument("--out", type=Path, required=True, help="the folder for predictions.jsonl and summary.json")
    parser.add_argument(
        "overrides", nargs="*", metavar="section.key=value", help="prompt.*, memory.*, sampling.max_tokens"
    )
    args = parser.parse_intermixed_args(argv)
    if args.limit is not None and args.limit < 1:
        parser.error("--limit must be at least 1")
    if args.responses and (args.data or args.overrides):
        parser.error("--responses holds its own answers, and takes neither --data nor overrides")
    if not (args.benchmark or args.data or args.responses):
        parser.error("name what to score, with --benchmark or --data")
    with one_message():
        from . import evaluation  # torch takes seconds to import, which --help should not wait for

        if args.responses:
            evaluation.score_responses(args.responses, args.benchmark, args.limit, args.out)
        else:
            sources = evaluation.find_benchmarks(args.benchmark, args.data)
            evaluation.score_model(args.model, sources, args.limit, args.out, args.overrides)


if __name__ == "__main__":
    main()
