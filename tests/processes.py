"""Runs of `care-train` as processes of their own, which can be killed, signalled and starved of disk.

They are forked from a server that has imported torch and done nothing else, and so start in no time.
"""

import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import torch
import torch.distributed as dist
from tqdm import tqdm

import care
from care import command, pulse, train

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("care.loop", "care.config_file", "care.model.export", "care.model.qwen2_5_vl"),
        *("torch.distributed.fsdp", "torch._dynamo", "transformers.models.qwen2.tokenization_qwen2"),
    ]
)


@dataclass(frozen=True)
class Trap:
    """On the `call`-th call of `function`, and `after` so many further calls by our code, the rank gets signals.

    A number among the signals is a pause, in seconds.
    """

    function: str
    call: int = 1
    signals: tuple = (signal.SIGKILL,)
    after: int = 0
    rank: int = 0

    def set(self):
        owner, name = self.function.rsplit(".", 1)
        owner, calls, left = pkgutil.resolve_name(owner), count(1), count(self.after, -1)
        original, ours = getattr(owner, name), str(Path(care.__file__).parent)

        def spring():
            sys.setprofile(None)
            for each in self.signals:
                signal.raise_signal(each) if isinstance(each, signal.Signals) else time.sleep(each)

        def watch(frame, event, argument):
            if event in ("call", "c_call") and frame.f_code.co_filename.startswith(ours) and next(left) == 0:
                spring()

        def trapped(*args, **options):
            if next(calls) == self.call:
                sys.setprofile(watch) if self.after else spring()
            return original(*args, **options)

        setattr(owner, name, trapped)


class Job:
    """Started as torchrun would start it, except that nothing ends the other ranks when one fails."""

    def __init__(self, arguments, ranks=1, traps=(), prepare=None):
        self.store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False) if ranks > 1 else None
        self.output = tempfile.NamedTemporaryFile("r")  # noqa: SIM115 - it lives as long as the job
        self.processes = []
        for rank in range(ranks):
            env = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "CUDA_VISIBLE_DEVICES": ""}
            if self.store:
                env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.store.port}
                env |= {"TORCHELASTIC_USE_AGENT_STORE": True}
            own = [trap for trap in traps if trap.rank == rank]
            process = _CONTEXT.Process(target=_rank, args=(arguments, env, own, prepare, self.output.name), daemon=True)
            process.start()
            self.processes.append(process)

    def wait(self, ranks=None):
        """The exit codes of these ranks, by default all. Whatever is still there is then killed."""
        waited = [self.processes[rank] for rank in ranks or range(len(self.processes))]
        for process in waited:
            process.join(240)
        codes = [process.exitcode for process in waited]
        for process in self.processes:
            process.kill()
            process.join()
        return codes

    @property
    def stderr(self):
        return Path(self.output.name).read_text()


def _rank(arguments, env, traps, prepare, output):
    os.environ.update({name: str(value) for name, value in env.items()})
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 2)
    torch.set_num_threads(1)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    command.RANK_0_FIRST_SECONDS, pulse.BEAT_SECONDS, pulse.SILENT_BEATS = 0, 0.05, 3600
    for trap in traps:
        trap.set()
    if prepare:
        prepare()
    train.main(arguments)
