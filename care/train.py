"""Train a vision-language model. The same command, run again, resumes."""

import argparse
from collections.abc import Sequence

from .errors import one_message


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True, help="a YAML file, or a bundled name such as tiny or quickstart")
    parser.add_argument(
        "--dry-run", action="store_true", help="check the config, the data and the model's files, and stop"
    )
    parser.add_argument("overrides", nargs="*", metavar="section.key=value", help="these win over the file")
    args = parser.parse_intermixed_args(argv)
    with one_message():
        train(args.config, args.overrides, args.dry_run)


def train(config_name: str, overrides: Sequence[str] = (), dry_run: bool = False) -> None:
    # torch and then transformers take seconds to import; --help and a bad key do not wait for what they do not need.
    from . import console
    from .config_file import load_config
    from .distributed import joined
    from .plan import make_plan

    config = load_config(config_name, overrides)
    with joined() as world:
        plan = make_plan(config, world)
        if dry_run:
            console.say(f"{config_name}: the config, the data and the model's files are in order")
            return
        with plan.folder.locked(world.is_main):
            from .trainer import Trainer

            trainer = Trainer(plan, world)
            console.say(
                f"{config.method.name} on {config.model.path}, {world.size} x {world.device.type}: "
                f"{len(plan.train)} problems to train on, {len(plan.val) or 'none (set data.val)'} to validate on"
            )
            trainer.run()


if __name__ == "__main__":
    main()
