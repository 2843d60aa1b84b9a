"""Score a model, or replies that were saved, on a benchmark or on your own rows; or compare two evaluations."""

import argparse
import os
from collections.abc import Sequence

from .command import one_message, path, positive
from .data.benchmarks import BENCHMARKS
from .data.generated import NAMES


def main(argv: Sequence[str] | None = None) -> None:
    args = _arguments(argv)
    if not args.model and os.environ.get("RANK", "0") != "0":  # only decoding is shared out
        return
    with one_message():
        from .evaluation.compare import compare
        from .evaluation.from_model import score_model
        from .evaluation.from_responses import score_responses
        from .evaluation.job import Job

        if args.compare:
            compare(args.compare[0], args.compare[1], args.out)
            return
        columns = [column.strip() for column in (args.by or "").split(",") if column.strip()]
        job = Job(args.out, args.benchmark, args.limit, columns, args.overrides)
        if args.responses:
            score_responses(job, args.responses, args.response_column or "response")
        else:
            score_model(job, args.model, args.data, args.prompt == "benchmark", args.config, args.no_tools)


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--model", help="a hub id, a model's folder or a run's checkpoint")
    what.add_argument("--responses", type=path, metavar="FILE", help="rows with response and answer; loads no model")
    what.add_argument("--compare", type=path, nargs=2, metavar=("BEFORE", "AFTER"), help="two eval folders")
    parser.add_argument(
        "--benchmark",
        metavar="NAME[,NAME...]",
        help=f"{', '.join([*BENCHMARKS, *NAMES])}; paper, for the paper's six; or any name for your own rows",
    )
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="a benchmark's files in place of the hub's, a folder with a folder for each benchmark, or your own rows",
    )
    parser.add_argument("--limit", type=positive, metavar="N", help="only the first N rows of each benchmark")
    parser.add_argument(
        "--prompt",
        choices=["trained", "benchmark"],
        help="the prompt that the model was trained with (the default), or each benchmark's own",
    )
    parser.add_argument("--config", help="a training config, for its prompt, agent, back ends, reward and judge")
    parser.add_argument("--no-tools", action="store_true", help="one plain reply, even if it was trained as an agent")
    parser.add_argument("--response-column", metavar="COLUMN", help="the column of --responses that holds the reply")
    parser.add_argument("--by", metavar="COLUMN[,COLUMN...]", help="also give the accuracy for each value of these")
    parser.add_argument("--out", type=path, metavar="DIR", help="the folder for predictions.jsonl and summary.json")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="section.key=value",
        help="prompt.*, sampling.*, memory.*, reward.*, judge.*; for an agent, method.*, agent.*, backend.*",
    )
    args = parser.parse_intermixed_args(argv)

    mode = "compare" if args.compare else "responses" if args.responses else "model"
    unused = {
        "model": ["response_column"],
        "responses": ["data", "prompt", "config", "no_tools"],
        "compare": ["benchmark", "data", "limit", "prompt", "config", "no_tools", "response_column", "by", "overrides"],
    }
    for name in unused[mode]:
        if getattr(args, name):
            parser.error(f"--{mode} takes no {name if name == 'overrides' else '--' + name.replace('_', '-')}")
    if not args.out and not args.compare:
        parser.error("--out is required")
    if mode == "model" and not (args.model and (args.benchmark or args.data)):
        parser.error("name the model, and what to score it on, with --benchmark or --data")
    return args


if __name__ == "__main__":
    main()
