"""Whether this command may go on with what its run's folder holds."""

from pathlib import Path

from .backends.config import HASHED_BACKEND_KEYS
from .config import MACHINE_KEYS, RunConfig
from .errors import InputError
from .run_files import CONTENTS, STEP, Json, by_step, dotted, read_settings
from .run_folder import FORMAT, RunFolder

# These may differ when a run resumes. The base model or a data file may move, since it is compared by hash.
_FREE = (*(f"run.{key}" for key in RunConfig.model_fields if key != "seed"), "memory.", "trackers.", *MACHINE_KEYS)
_HASHED = ("model.path", "data.train", "data.val", "cold_start.data", *HASHED_BACKEND_KEYS)


def check_folder(folder: RunFolder) -> None:
    """Refuse a folder that holds something else, or this run under settings that would change what it learns."""
    record = folder.record()
    if not record:
        if taken := [name for name in CONTENTS if (folder.path / name).exists()]:
            raise InputError(f"run.dir: {folder.path} is not a run, and already has a {taken[0]}; choose another")
        return
    if record["format"] > FORMAT:
        raise InputError(f"run.dir: {folder.path} was written by a later version of care-rl")
    _check_steps(folder, record)
    if folder.saved() or any(folder.read_log()):  # or it never got going, and there is nothing to lose
        _check_settings(folder)


def _check_steps(folder: RunFolder, record: Json) -> None:
    done, exported = max(by_step(folder.checkpoints), default=-1), record.get("exported_step", -1)
    is_redone = Path(f"{folder.checkpoint(STEP, exported)}.damaged").exists() and folder.run.steps >= exported
    if exported > done and folder.model.exists() and not is_redone:
        raise InputError(
            f"{folder.path} holds the model of step {exported}, but its checkpoint is gone. "
            f"To train it further, set another run.dir and model.path={folder.model}"
        )
    is_empty = not folder.saved() and not any(folder.checkpoints.glob("*.damaged"))  # their disk may be unmounted
    if is_empty and (saves := [line["step"] for line in folder.read_log() if "save_seconds" in line]):
        raise InputError(
            f"{folder.path} saved step {saves[-1]}, but {folder.checkpoints} has no checkpoint now. "
            "Bring them back, or set another run.dir"
        )
    if done > folder.run.steps:
        raise InputError(f"run.steps is {folder.run.steps}, but {folder.path} is already at step {done}")


def _check_settings(folder: RunFolder) -> None:
    before, now = read_settings(folder.path), dotted(folder.settings)
    changes = [
        f"{key} was {before[key]!r} and is now {now[key]!r}"
        for key in now
        if key in before and before[key] != now[key] and not key.startswith(_FREE) and key not in _HASHED
    ]
    changed = [key for key in folder.changed() if not (key in folder.code and folder.run.accept_new_code)]
    is_only_code = not changes and folder.code.keys() >= set(changed)
    if changes := changes + [f"the contents of {key} ({now.get(key) or 'now unset'}) changed" for key in changed]:
        advice = ", or run.accept_new_code=true to go on with it" if is_only_code else ""
        raise InputError(
            f"{folder.path} holds a run that cannot go on like this: {'; '.join(changes)}. Set another run.dir{advice}"
        )
