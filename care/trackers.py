"""TensorBoard and Weights & Biases, as mirrors of the run's own logs.

Each is fed by a thread of its own, so one that fails, or waits for a network, costs a warning and nothing else.
Each starts from the logs as they stand, and so is whole after a resume, or if it was only switched on with one.
"""

import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from .config import TrackersConfig
from .console import warn
from .files import write_text
from .run_files import COLD_START, STEP, Json, numbers
from .run_folder import RunFolder

CLOSING_SECONDS = 60
type Lines = Iterator[tuple[str, Json]]  # each with its phase, until the run ends


class Trackers:
    def __init__(self, config: TrackersConfig, folder: RunFolder) -> None:
        self.folder = folder
        self._wanted = {name: track for name, track in _TRACKERS.items() if getattr(config, name)}
        self._feeds: dict[threading.Thread, queue.SimpleQueue[tuple[str, Json] | None]] = {}

    def start(self) -> None:
        """On rank 0, once the logs end at the step that the run goes on from."""
        for name, track in self._wanted.items():
            feed: queue.SimpleQueue[tuple[str, Json] | None] = queue.SimpleQueue()
            for phase in (COLD_START, STEP):
                for line in self.folder.read_log(phase):
                    feed.put((phase, line))
            thread = threading.Thread(target=self._run, args=(track, iter(feed.get, None)), name=name, daemon=True)
            self._feeds[thread] = feed
            thread.start()

    def log(self, phase: str, line: Json) -> None:
        for thread, feed in self._feeds.items():
            if thread.is_alive():
                feed.put((phase, dict(line)))

    def close(self) -> None:
        for thread, feed in self._feeds.items():
            feed.put(None)
            thread.join(CLOSING_SECONDS)
            if thread.is_alive():
                warn(f"trackers.{thread.name} has not finished in {CLOSING_SECONDS} seconds, and may lack steps")

    def _run(self, track: Callable[[RunFolder, Lines], None], lines: Lines) -> None:
        try:
            track(self.folder, lines)
        except Exception as error:
            warn(f"trackers.{threading.current_thread().name} failed, and the run goes on without it: {error}")


def _tensorboard(folder: RunFolder, lines: Lines) -> None:
    """It writes its file anew, so no step appears twice. Its clock is the run's: the sum of the steps' seconds."""
    from torch.utils.tensorboard import SummaryWriter

    for old in folder.path.glob("tensorboard/events.out.tfevents.*.care"):
        old.unlink()
    clock = time.time()
    with SummaryWriter(folder.path / "tensorboard", filename_suffix=".care") as writer:
        for phase, line in lines:
            clock += line.get("seconds", 0)
            for name, value in _scalars(phase, line).items():
                writer.add_scalar(name, value, line["step"], clock)
            writer.flush()


def _wandb(folder: RunFolder, lines: Lines) -> None:
    import wandb

    # Asking for a key would hold a run that nobody is watching.
    if wandb.setup().settings.mode not in ("offline", "dryrun", "disabled") and not wandb.login(prompt=False):
        raise RuntimeError("run `wandb login`, or set WANDB_API_KEY or WANDB_MODE=offline")
    if not (id_file := folder.path / "wandb" / "run-id").exists():
        write_text(id_file, uuid.uuid4().hex[:12])
    with wandb.init(
        project=folder.settings["trackers"]["wandb_project"],
        name="/".join(folder.path.resolve().parts[-2:]).removeprefix("runs/"),
        id=id_file.read_text().strip(),
        resume="allow",
        dir=folder.path,
        config=folder.settings,
        allow_val_change=True,
        # What is printed has questions and replies in it, which are not W&B's to see.
        settings=wandb.Settings(console="off", save_code=False, quiet=True, finish_timeout=CLOSING_SECONDS / 2),
    ) as run:
        run.define_metric("cold_start/*", step_metric="cold_start/step")
        for group in ("train", "val", "time"):
            run.define_metric(f"{group}/*", step_metric="step")
        first = run.step  # W&B has one counter for both phases, and takes each place once
        for phase, line in lines:
            is_cold = phase == COLD_START
            place = line["step"] + (0 if is_cold else folder.settings["cold_start"]["steps"] + 1)
            if place >= first:
                step = {"cold_start/step" if is_cold else "step": line["step"]}
                run.log(_scalars(phase, line) | step, step=place, commit=True)


_TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb}


def _scalars(phase: str, line: Json) -> dict[str, float]:
    """Named GROUP/FIELD, by which both programs arrange their charts."""

    def grouped(name: str) -> str:
        if phase == COLD_START:
            return f"cold_start/{name}"
        if name.endswith("seconds"):
            return f"time/{name}"
        return name.replace("val_", "val/", 1) if name.startswith("val_") else f"train/{name}"

    return {grouped(name): value for name, value in numbers(line).items() if name != "step"}
