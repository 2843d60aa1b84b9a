"""Run variants of a config on several seeds, and compare them. The same command, run again, resumes."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from .command import one_message, path, positive


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", default="lab", help="a YAML file, or a bundled name; by default lab")
    parser.add_argument("--out", type=path, help="by default runs/ablate/SWEEP")
    parser.add_argument(
        "--jobs", type=positive, metavar="N", help="runs at once; by default as the GPUs or cores allow"
    )
    parser.add_argument("--ranks", type=positive, default=1, metavar="N", help="ranks for each run")
    parser.add_argument("--table", action="store_true", help="run nothing, and compare what has finished")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value", help="for all variants, under their own")
    args = parser.parse_intermixed_args(argv)
    with one_message():
        from .ablation import jobs, results, sweep  # torch takes seconds to import, which --help should not wait for
        from .console import say
        from .errors import writing

        plan = sweep.read_sweep(args.sweep)
        out = args.out or Path("runs/ablate", Path(args.sweep).stem)
        if not args.table:
            jobs.run_all(sweep.jobs(plan, out, args.overrides), args.jobs, args.ranks)
        with writing(out):
            table = results.write_results(plan, out)
        say(f"\n{table}\nthe table and the curves are in {out}; `care-report {out}` shows more")


if __name__ == "__main__":
    main()
