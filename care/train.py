"""Train a vision-language model. The same command, run again, resumes."""

import argparse
import time
from collections.abc import Sequence
from contextlib import closing

from .command import one_message, positive


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True, help="a YAML file, or a bundled name such as tiny or quickstart")
    parser.add_argument(
        "--dry-run", action="store_true", help="check config and data, show a prompt and the memory needed, and stop"
    )
    parser.add_argument(
        "--gpus", type=positive, metavar="N", help="with --dry-run: plan for N GPUs, not for this machine"
    )
    parser.add_argument("overrides", nargs="*", metavar="section.key=value", help="these win over the file")
    args = parser.parse_intermixed_args(argv)
    if args.gpus and not args.dry_run:
        parser.error("--gpus goes with --dry-run; to train on several, use torchrun")
    with one_message():
        if args.dry_run:
            from .dry_run import dry_run

            dry_run(args.config, args.overrides, args.gpus)
        else:
            train(args.config, args.overrides)


def train(config_name: str, overrides: Sequence[str] = ()) -> None:
    # torch and then transformers take seconds to import; --help and a bad key do not wait for what they do not need.
    from . import console
    from .config_file import load_config
    from .distributed import joined
    from .errors import InputError, writing
    from .export import export_checkpoint
    from .formats import duration
    from .lock import FolderLock
    from .plan import make_plan
    from .resuming import check_folder

    config, started = load_config(config_name, overrides), time.perf_counter()
    with closing(FolderLock(config.run.folder)) as lock:
        with joined() as world:
            lock.take(world, create=False)  # bad input leaves no folder behind
            plan = make_plan(config, world)
            folder = plan.folder
            lock.take(world, create=True)
            with world.failing_together(InputError):
                check_folder(folder)  # again, since another run may have come and gone while the data was read
            from .loop import Loop

            console.say(
                f"{config.method.name} on {config.model.path}, {world.size} x {world.device.type}: "
                f"{len(plan.train)} problems to train on, {len(plan.val) or 'none (set data.val)'} to validate on"
            )
            Loop(plan, world).run()
        if world.is_main and not folder.is_exported:  # the ranks have parted, so none waits for this
            with writing(folder.path):
                export_checkpoint(folder.saved()[-1], folder.path, plan.source)
                folder.mark_exported()
    console.say(f"done in {duration(time.perf_counter() - started)}; the model is in {folder.model}")


if __name__ == "__main__":
    main()
