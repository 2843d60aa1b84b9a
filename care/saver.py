"""A run's checkpoints: which to go on from, when the next is due, and which to keep."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from . import saved_agent
from .checkpoint import Base, Checkpoint, Damaged, Progress, check_space
from .distributed import World
from .errors import InputError, writing
from .files import remove, sweep
from .plan import Plan
from .run_files import STEP, step_name
from .snapshots import Snapshots


@dataclass(frozen=True)
class Best:
    accuracy: float
    path: Path


class Saver:
    """All ranks must make every call. Rank 0 alone lists and deletes."""

    def __init__(self, plan: Plan, world: World) -> None:
        """Verifies what the run is to go on from, which needs no model and changes nothing."""
        self.world, self.folder, self.run, self.method = world, plan.folder, plan.config.run, plan.method
        agent = saved_agent.to_save(plan.config) if plan.agent else None
        self.base = Base.of(plan.source, plan.folder.hashes["model.path"], plan.lora, plan.config.prompt, agent)
        self.first = self.folder.checkpoint(STEP, 0)  # the model after the cold start
        self.saved_at = time.monotonic()
        with world.failing_together(InputError):
            lines = world.gather(self._saved_lines() if world.is_main else {})[0]
        paths = list(lines)
        self.latest = paths[-1] if paths else None
        self.resumed = self._verified(paths) if paths else None
        self.reference = None
        if self.resumed and self.resumed.progress.phase == STEP and plan.method.needs_reference and plan.traces:
            self.reference = self.resumed if self.latest == self.first else self._verified_reference()
        self.best: Best | None = None
        for path, line in lines.items():
            self._compare(line, path)

    def restore(self, snapshots: Snapshots) -> None:
        """The method, the learner and its snapshots."""
        learner = snapshots.learner
        self.method.start(snapshots, self.resumed.method_state(self.world) if self.resumed else None)
        with self.world.failing_together(InputError):
            if self.reference:
                self.reference.tensors("weights").read_into(learner.trained)
                learner.set_reference()
            if self.resumed:
                snapshots.make_room(self.resumed.parts)
                for part, tensors in _parts(snapshots, self.resumed.progress).items():
                    self.resumed.tensors(part).read_into(tensors)
        if self.resumed:
            learner.refresh_replica()

    def prepare(self, snapshots: Snapshots) -> None:
        """Clear what a kill left behind. If no checkpoint fits, find out now and not an hour into the run."""
        self._prune()
        with self.world.failing_together(InputError):
            if self.world.is_main and self.latest != self.folder.checkpoint(STEP, self.run.steps):
                checkpoints = self.folder.checkpoints  # which may be a link to another disk
                parts = _parts(snapshots)
                parts |= {
                    str(more): parts["weights"] for more in range(self.method.most_snapshots - len(snapshots.held))
                }
                check_space(checkpoints if checkpoints.exists() else self.folder.path, parts)

    def has(self, progress: Progress) -> bool:
        return self.latest == self._path(progress)

    def save_if_due(self, snapshots: Snapshots, progress: Progress) -> None:
        """By the clock; and after the cold start, whose steps are far shorter, by steps and by validation too."""
        run, step = self.run, progress.step
        is_due = any(self.world.gather(0 < run.save_minutes * 60 <= time.monotonic() - self.saved_at))
        if step == 0 and not self.has(progress):
            return  # the base model
        if progress.phase == STEP:
            is_best = self._compare(progress.line, self._path(progress))
            is_due |= is_best or step == run.steps or (run.save_every > 0 and step % run.save_every == 0)
        if is_due:
            self.save(snapshots, progress)

    def save(self, snapshots: Snapshots, progress: Progress) -> None:
        if self.has(progress):
            return
        started = time.monotonic()
        state = self.method.state if progress.phase == STEP and progress.step else None
        Checkpoint.save(self._path(progress), _parts(snapshots, progress), progress, self.base, self.world, state)
        self.latest = self._path(progress)
        self._prune()
        self.saved_at = time.monotonic()
        progress.line["save_seconds"] = self.saved_at - started

    def _saved_lines(self) -> dict[Path, dict[str, Any]]:
        """Each checkpoint's metrics, oldest first. Its own copy may lack a validation, and the log may be gone."""
        names = {path.name: path for path in self.folder.saved()}
        logged = {names[name]: line for line in self.folder.read_log() if (name := step_name(line["step"])) in names}
        lines = {path: logged.get(path, {}) for path in names.values()}
        for path, line in lines.items():
            with suppress(InputError):  # damage matters only in the one that the run goes on from
                lines[path] = Checkpoint(path).progress.line | line
        return lines

    def _compare(self, line: dict[str, Any], path: Path) -> bool:
        """Whether this is a new best. Of equals, the earliest stays."""
        accuracy = line.get("val_accuracy")
        if accuracy is None or not self.run.keep_best or (self.best and accuracy <= self.best.accuracy):
            return False
        self.best = Best(accuracy, path)
        return True

    def _prune(self) -> None:
        with self.world.failing_together(InputError), writing(self.folder.checkpoints):
            if self.world.is_main:
                sweep(self.folder.checkpoints)
                for path in self.folder.saved()[: -self.run.keep_checkpoints]:
                    if path != self.first and not (self.best and path == self.best.path):
                        remove(path)

    def _path(self, progress: Progress) -> Path:
        return self.folder.checkpoint(progress.phase, progress.step)

    def _verified(self, paths: list[Path]) -> Checkpoint:
        *earlier, path = paths
        try:
            return self._open(path)
        except Damaged as error:
            way = f"go on from {earlier[-1].name}" if earlier else "start again, since there is no earlier one"
            error.add_note(f"Nothing was changed. To {way}: `mv {path} {path}.damaged`, and run the same command")
            raise

    def _verified_reference(self) -> Checkpoint:
        try:
            return self._open(self.first)
        except Damaged as error:
            error.add_note(
                f"It is the KL reference. To make it again, run with another run.dir and run.steps=0, "
                f"and put that run's {self.first.name} in its place"
            )
            raise

    def _open(self, path: Path) -> Checkpoint:
        with self.world.failing_together(InputError):
            checkpoint = Checkpoint(path)
            if self._path(checkpoint.progress) != path:
                raise Damaged(path, f"it was saved as {self._path(checkpoint.progress).name}")
        checkpoint.verify(checkpoint.parts, self.world)
        return checkpoint


def _parts(snapshots: Snapshots, progress: Progress | None = None) -> dict[str, dict[str, Tensor]]:
    """At step 0 the optimiser is new, and need not be saved."""
    parts = snapshots.parts()
    return parts if progress and progress.step == 0 else parts | {"optimizer": snapshots.learner.optimizer.state}
