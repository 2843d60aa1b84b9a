"""Run a sweep's jobs, several at once. Each is an ordinary run, which itself resumes or refuses other settings."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..config_file import load_config
from ..console import say
from ..errors import InputError, writing
from ..files import read_object, write_text
from ..formats import duration
from ..report.runs import TRAIN_LOG, Run
from ..stopping import Stop
from .sweep import Job

_POLL_SECONDS = 0.2
_STAMP = "finished.json"
_SAVING_SECONDS = "600"  # for which torchrun waits after a signal


class _Attempt:
    """A job's process."""

    def __init__(self, job: Job, place: dict[str, str], ranks: int) -> None:
        self.job, self.log = job, job.folder / TRAIN_LOG
        self.settings = _settings(job)  # now, since the config file may be edited while it runs
        torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
        command = [sys.executable, *torchrun, "-m", "care.train", "--config", job.config, *job.overrides]
        env = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": _SAVING_SECONDS} | dict(os.environ) | place
        with writing(job.folder):
            job.folder.mkdir(parents=True, exist_ok=True)
            with self.log.open("ab") as log:
                self._earlier_bytes = log.tell()
                # In a group of its own, so that Ctrl-C reaches it once, from us: a second signal would not let it save.
                self.process = subprocess.Popen(
                    [*command, f"run.dir={job.folder}"], stdout=log, stderr=log, env=env, process_group=0
                )

    def why_it_failed(self) -> str:
        if (code := self.process.returncode) < 0:
            return f"it was ended by a signal: {signal.strsignal(-code)}"
        said = self.log.read_bytes()[self._earlier_bytes :].decode(errors="replace")
        lines = said.splitlines() or ["it said nothing"]
        return next((line for line in reversed(lines) if line.startswith("error: ")), lines[-1]).removeprefix("error: ")


def run_all(jobs: list[Job], at_once: int | None, ranks: int) -> None:
    """After a failure no job starts, and those under way finish. On Ctrl-C, or a signal to end, they save and end."""
    waiting = [job for job in jobs if not _is_done(job)]
    places, running = _places(at_once, ranks), dict[int, _Attempt]()
    total, finished, failures, started = len(waiting), 0, list[_Attempt](), time.monotonic()
    say(f"{len(jobs) - total} of {len(jobs)} runs are already done; {len(places)} go at once")
    with _ending(running) as stop:
        while running or (waiting and not failures):
            stop.check()
            for place, attempt in list(running.items()):
                if attempt.process.poll() is None:
                    continue
                del running[place]
                if attempt.process.returncode:
                    failures.append(attempt)
                    continue
                with writing(attempt.job.folder):
                    write_text(attempt.job.folder / _STAMP, attempt.settings)
                finished += 1
                left = (time.monotonic() - started) / finished * (total - finished)
                say(f"{finished}/{total} {attempt.job.folder} | {duration(left)} left")
            unfinished = {*waiting, *(attempt.job for attempt in running.values())}
            ready = [] if failures else [job for job in waiting if job.after not in unfinished]
            for place, job in zip([p for p in range(len(places)) if p not in running], ready, strict=False):
                waiting.remove(job)
                running[place] = _Attempt(job, places[place], ranks)
            time.sleep(_POLL_SECONDS)
    if failures:
        raise InputError(f"a run failed: {failures[0].why_it_failed()} (its output is in {failures[0].log})")


def is_finished(folder: Path) -> bool:
    """The stamp stays when a run is given more steps or tokens, and is out of date until it has used them."""
    if not (stamped := read_object(folder / _STAMP).get("run")):
        return False
    config = Run(folder).config
    return all(stamped.get(key) == config.get(f"run.{key}") for key in ("steps", "max_decoded_tokens"))


@contextmanager
def _ending(running: dict[int, _Attempt]) -> Iterator[Stop]:
    """No signal that is meant for us reaches the jobs, so we must not end before they do."""
    with (stop := Stop()).listening():
        try:
            yield stop
        finally:
            for attempt in running.values():
                attempt.process.terminate()
            for attempt in running.values():
                attempt.process.wait()


def _places(at_once: int | None, ranks: int) -> list[dict[str, str]]:
    """The environment of each job that may run at one time: its share of the cores, and its own GPUs."""
    cores, count = torch.get_num_threads(), torch.cuda.device_count()
    gpus = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))).split(",")[:count]
    at_once = at_once or max((count or cores) // ranks, 1)
    if gpus and at_once * ranks > count:
        raise InputError(f"{at_once} runs at once on {ranks} ranks each need more than the {count} GPUs here")
    threads = {"OMP_NUM_THREADS": str(max(cores // (at_once * ranks), 1))}
    return [threads | {"CUDA_VISIBLE_DEVICES": ",".join(gpus[n * ranks : (n + 1) * ranks])} for n in range(at_once)]


def _is_done(job: Job) -> bool:
    """A run whose settings changed is started, and goes on or says why not."""
    return is_finished(job.folder) and (job.is_cold_start or (job.folder / _STAMP).read_text() == _settings(job))


def _settings(job: Job) -> str:
    return json.dumps(load_config(job.config, job.overrides).model_dump(mode="json"))
