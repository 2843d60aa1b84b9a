"""Make a model of any checkpoint: model/, which stock transformers loads, and with LoRA also PEFT's adapter/.

If the method wrote problems of its own, they go beside these as pool.jsonl.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .command import one_message, path

if TYPE_CHECKING:
    from .model.source import Source


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=path, help="such as runs/tiny/checkpoints/step-000020")
    parser.add_argument("--out", type=path, required=True, metavar="DIR", help="the folder for model/ and adapter/")
    parser.add_argument("--base", metavar="PATH", help="the model that the run started from, if it has moved")
    args = parser.parse_args(argv)
    with one_message():
        from .errors import InputError
        from .run_files import ADAPTER, MODEL, POOL, RECORD

        if taken := [name for name in (MODEL, ADAPTER, POOL, RECORD) if (args.out / name).exists()]:
            raise InputError(f"--out: {args.out} already has a {taken[0]}; choose another folder")
        export_checkpoint(args.checkpoint, args.out, args.base)
        print(f"the model is in {args.out / MODEL}")


def export_checkpoint(folder: Path, out: Path, base: "Source | str | None" = None) -> None:
    """In one process, a tensor at a time. `base` is the model that the run started from, or where it is now."""
    from . import saved_agent  # torch takes seconds to import, which --help should not wait for
    from .checkpoint import checkpoint_at
    from .distributed import World
    from .errors import InputError, writing
    from .files import replacing, write_text
    from .model.chat import Chat
    from .model.export import export, export_adapter
    from .prompting import PromptConfig
    from .run_files import ADAPTER, MODEL, POOL

    if not (checkpoint := checkpoint_at(folder, World())):
        raise InputError(f"{folder} is not a checkpoint; those of a run are the folders in its checkpoints/")
    source = checkpoint.source(base)
    trained, lora = checkpoint.tensors("weights"), checkpoint.base.lora
    chat = Chat(source, PromptConfig(**checkpoint.base.prompt))
    if (state := checkpoint.method_state(World())) and state.pool:
        with writing(out / POOL):
            write_text(out / POOL, state.files[POOL])
    with writing(out / MODEL), replacing(out / MODEL) as draft:
        export(chat, trained, draft, lora)
        saved_agent.write(checkpoint.base.agent, draft)
        if lora:
            with writing(out / ADAPTER), replacing(out / ADAPTER) as adapter:
                export_adapter(source, trained, adapter, lora)


if __name__ == "__main__":
    main()
