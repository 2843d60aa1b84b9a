"""python -m benchmarks.gpu_check [--model PATH] [--small] [section.key=value ...], alone or under torchrun"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
import transformers

from care import console
from care.command import one_message
from care.config import Config
from care.distributed import World, joined
from care.errors import InputError
from care.memory_plan import plan_memory
from care.model import device
from care.model.chat import Chat
from care.model.source import Source, locate
from care.model.weights import empty_model
from care.plan import lora_of

from . import random_model
from .parity import check_parity
from .report import Report, free_memory
from .speed import Workload, check_speed, configure, write_rows

_LORA = ["model.lora_rank=32", "model.train_tower=false"]
_SMALL_BATCHES = ["memory.micro_batch_tokens=4096", "memory.logit_rows=512"]
_LIGHTER = [[], _SMALL_BATCHES, ["memory.offload_optimizer=true"], _LORA]  # the first that fits is run
_SMALL_WORK = Workload(prompts=4, group=3, prompt_tokens=64, reply_tokens=12, picture=(140, 112))


def main() -> None:
    parser = argparse.ArgumentParser(prog="gpu-check", description="Check the CUDA path, and measure its speed.")
    parser.add_argument("--model", help="a folder or a hub id, in place of random weights of the real shapes")
    parser.add_argument("--small", action="store_true", help="a toy model and workload, which a CPU can run")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value")
    args, report, started = parser.parse_intermixed_args(), Report(), time.perf_counter()
    transformers.logging.disable_progress_bar()
    with one_message(), joined() as world:
        if world.device.type != "cuda" and not args.small:
            raise InputError("torch finds no GPU; --small runs the same checks on a CPU")
        name = torch.cuda.get_device_name(world.device) if world.device.type == "cuda" else "CPU"
        console.say(f"{world.size} x {name}, torch {torch.__version__}, transformers {transformers.__version__}")
        runs: list[tuple[str, random_model.Sizes | None, list[str]]]  # a name, its sizes if random, and settings
        runs = [(args.model, None, [])] if args.model else [(*each, []) for each in random_model.REAL.items()]
        if args.small and not args.model:
            runs = [("a toy model", random_model.SMALL, extra) for extra in ([], _LORA)]
        for name, sizes, extra in runs:
            console.say(f"\n{name}{', random weights' if sizes else ''}")
            work = _SMALL_WORK if args.small else Workload()
            with _scratch(world) as folder:
                _check_model(sizes or name, work, [*extra, *args.overrides], folder, world, report)
        console.say()
        refused = world.concat(device.refused)
        report.check("no fast path was given up", not refused, "; ".join(refused))
        failed = list(dict.fromkeys(world.concat(report.failed)))
        verdict = f"FAILED: {'; '.join(failed)}" if failed else "all checks passed"
        console.say(f"\n{verdict} ({(time.perf_counter() - started) / 60:.1f} min)")
    sys.exit(bool(failed))


def _check_model(
    model: random_model.Sizes | str, work: Workload, overrides: list[str], folder: Path, world: World, report: Report
) -> None:
    path = model if isinstance(model, str) else str(folder / "model")
    if not isinstance(model, str) and world.is_main:
        random_model.describe(model, Path(path))
    world.barrier()
    source = locate(path)
    configs = [configure(path, work, folder, world, [*lighter, *overrides]) for lighter in _LIGHTER]
    if not (configs := [config for config in configs if _fits(source, config, world)]):
        if model != random_model.REAL["Qwen2.5-VL-7B"]:
            raise InputError(f"{path}: too large for this GPU, even with LoRA")
        console.say("  skipped: too large for this GPU, even with LoRA")
        return

    if not isinstance(model, str) and world.is_main:
        random_model.write_weights(Path(path), world.device)
    chat = Chat(source, configs[0].prompt.resolved(source.folder, world.device.type == "cuda"))
    write_rows(chat, work, folder, world)
    if world.is_main:
        _attempt("the comparisons", partial(check_parity, chat, configs[0].memory, world.device, report), report)
    if world.size == 1:
        _attempt("the training steps", partial(_train, configs, world, not isinstance(model, str), report), report)
    else:  # a rank that went on after an error would leave the others waiting
        _train(configs[:1], world, not isinstance(model, str), report)


def _train(configs: list[Config], world: World, is_random: bool, report: Report) -> None:
    """With the first settings that do not run out of memory, since the plan is only an estimate."""
    for config in configs:
        trained = f"LoRA of rank {config.model.lora_rank}" if config.model.lora_rank else "the whole decoder"
        memory = ", ".join(f"{key} {value}" for key, value in config.memory if value is not None)
        console.say(f"  training {trained}{' and the tower' * config.model.train_tower}; {memory}")
        try:
            return check_speed(config, world, is_random, report)
        except torch.OutOfMemoryError:
            if config is configs[-1]:
                raise
            console.say("  that ran out of memory, although the plan said that it would fit")
        finally:
            free_memory()


def _attempt(name: str, run: Callable[[], None], report: Report) -> None:
    """An error fails the check, but the rest still runs: time on a GPU is dear."""
    try:
        run()
    except InputError:
        raise
    except Exception as error:
        traceback.print_exc()
        report.check(f"{name} ran", False, type(error).__name__)
    free_memory()


def _fits(source: Source, config: Config, world: World) -> bool:
    if world.device.type != "cuda":
        return True
    model = empty_model(source, (), config.model.train_tower, config.memory.dtype, lora_of(config))
    needed = plan_memory(model, config, config.memory.shard_ranks or world.size, needs_reference=True).peak
    return needed < 0.95 * min(world.gather(torch.cuda.mem_get_info(world.device)[1]))


@contextmanager
def _scratch(world: World) -> Iterator[Path]:
    """One folder for all ranks, which must be on one machine."""
    with tempfile.TemporaryDirectory(prefix="care-gpu-check-") as own:
        yield Path(world.gather(own)[0])
        world.barrier()


if __name__ == "__main__":
    main()
