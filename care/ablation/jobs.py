"""Run a sweep's jobs, several at once. Each is an ordinary run, which itself resumes or refuses other settings."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

from ..config_file import load_config
from ..console import say
from ..errors import InputError, writing
from ..files import write_text
from .sweep import Job

_POLL_SECONDS = 0.2
_STAMP = "finished.json"


def run_all(jobs: list[Job], at_once: int | None, ranks: int) -> None:
    """After a failure no job starts, and those under way finish. On Ctrl-C they save and end."""
    waiting = [job for job in jobs if not _is_done(job)]
    places, running = _places(at_once, ranks), dict[int, tuple[Job, subprocess.Popen[bytes]]]()
    total, finished, failures, started = len(waiting), 0, list[Job](), time.monotonic()
    say(f"{len(jobs) - total} of {len(jobs)} runs are already done; {len(places)} go at once")
    try:
        while running or (waiting and not failures):
            for place, (job, process) in list(running.items()):
                if process.poll() is None:
                    continue
                del running[place]
                if process.returncode:
                    failures.append(job)
                    continue
                with writing(job.folder):
                    write_text(_stamp(job), _settings(job))
                finished += 1
                left = (time.monotonic() - started) / finished * (total - finished)
                say(f"{finished}/{total} {job.folder} | {left / 60:.0f} min left")
            unfinished = {*waiting, *(job for job, _ in running.values())}
            ready = [] if failures else [job for job in waiting if job.after not in unfinished]
            for place, job in zip([p for p in range(len(places)) if p not in running], ready, strict=False):
                waiting.remove(job)
                running[place] = job, _start(job, places[place], ranks)
            time.sleep(_POLL_SECONDS)
    finally:
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.wait()
    if failures:
        lines = _log(failures[0]).read_text(errors="replace").splitlines() or ["it said nothing"]
        cause = next((line for line in reversed(lines) if line.startswith("error: ")), lines[-1])
        raise InputError(f"a run failed: {cause.removeprefix('error: ')} (its output is in {_log(failures[0])})")


def _places(at_once: int | None, ranks: int) -> list[dict[str, str]]:
    """The environment of each job that may run at one time: its share of the cores, and its own GPUs."""
    cores, count = torch.get_num_threads(), torch.cuda.device_count()
    gpus = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))).split(",")[:count]
    at_once = at_once or max((count or cores) // ranks, 1)
    if gpus and at_once * ranks > count:
        raise InputError(f"{at_once} runs at once on {ranks} ranks each need more than the {count} GPUs here")
    threads = {"OMP_NUM_THREADS": str(max(cores // (at_once * ranks), 1))}
    return [threads | {"CUDA_VISIBLE_DEVICES": ",".join(gpus[n * ranks : (n + 1) * ranks])} for n in range(at_once)]


def _start(job: Job, place: dict[str, str], ranks: int) -> subprocess.Popen[bytes]:
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
    command = [sys.executable, *torchrun, "-m", "care.train", "--config", job.config, *job.overrides]
    with writing(job.folder):
        job.folder.mkdir(parents=True, exist_ok=True)
        with _log(job).open("ab") as log:
            # In a group of its own, so that Ctrl-C reaches it once, from us: a second signal would not let it save.
            return subprocess.Popen(
                [*command, f"run.dir={job.folder}"], stdout=log, stderr=log, env=os.environ | place, process_group=0
            )


def _is_done(job: Job) -> bool:
    """A run whose settings changed is started, and goes on or says why not."""
    return is_finished(job.folder) and (job.is_cold_start or _stamp(job).read_text() == _settings(job))


def _settings(job: Job) -> str:
    return json.dumps(load_config(job.config, job.overrides).model_dump(mode="json"))


def _stamp(job: Job) -> Path:
    return job.folder / _STAMP


def _log(job: Job) -> Path:
    return job.folder / "train.log"


def is_finished(folder: Path) -> bool:
    return (folder / _STAMP).is_file()
