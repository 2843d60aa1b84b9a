"""Whatever ends a run, it says why, its checkpoints are whole, and the same command finishes it as if nothing had."""

import errno
import gc
import hashlib
import io
import json
import os
import random
import shutil
import signal
import socket
import time
from collections import Counter
from functools import partial
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import yaml
from PIL import Image
from processes import Job, Trap
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch.testing import assert_close

from care import evaluate, export, pulse, shards, train
from care.checkpoint import Checkpoint, checkpoint_at
from care.config import OptimConfig
from care.console import warn
from care.data import Stream, fingerprint, load_problems
from care.distributed import World
from care.model import export as model_export
from care.model import tiny
from care.model.source import Source, locate
from care.optimizer import AdamW
from care.policy import Policy
from care.run_folder import RunFolder
from care.trackers import Trackers

STEP, UPDATE = "care.trainer.Trainer.step", "care.optimizer.AdamW.step"
BACKWARD, TOKEN = "care.learner.Learner._backward", "care.sampler.Generation._draw"
SAVE, VALIDATE, EXPORT = "care.checkpoint.Checkpoint.save", "care.loop.validate", "care.model.export.export"
COLD, STEPS = 3, 4  # so the fourth call of STEP is RL's first

REWARD = """
import os, time
from pathlib import Path

def reward(response, row):
    orders = Path(__file__).with_name(f"orders-{os.getpid()}")
    if orders.exists():
        time.sleep(float(orders.read_text()))
        raise ConnectionError("the grader is down")
    return len(response) % 2, len(response) % 2 == 1
"""


class Run:
    def __init__(self, config, folder, *overrides):
        self.folder, self.arguments = folder, ["--config", str(config), f"run.dir={folder}", *overrides]
        self.config = config

    def start(self, *overrides, **options):
        return Job([*self.arguments, *overrides], **options)

    def finish(self, *overrides, **options):
        job = self.start(*overrides, **options)
        assert not any(job.wait()), job.stderr
        return self

    def refusal(self, *overrides):
        with pytest.raises(SystemExit) as exit:
            train.main([*self.arguments, *overrides])
        return str(exit.value)

    def saved(self):
        """Whatever has a checkpoint's name is one, and is whole."""
        paths = sorted(self.folder.glob("checkpoints/[!.]*[0-9]"))
        for checkpoint in map(Checkpoint, paths):
            checkpoint.verify(checkpoint.parts, World())
        return [path.name for path in paths]

    def lines(self, name="metrics.jsonl"):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]

    def files(self, pattern="**/*"):
        paths = [path for path in self.folder.glob(pattern) if path.is_file() and path.name != ".lock"]
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}

    def result(self):
        """All that a run leaves, but for its timings."""
        logs = [self.lines("cold_start.jsonl"), self.lines()]
        logs = [[{key: line[key] for key in line if "seconds" not in key} for line in log] for log in logs]
        return logs, self.files("rollouts/*"), self.files("validation/*"), self.files("model/*")

    def weights(self):
        return load_file(self.folder / "model/model.safetensors")


@pytest.fixture(scope="module")
def config(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("survival")
    (folder / "reward.py").write_text(REWARD)
    rows = [{"question": f"What is {n} + 1?", "answer": str(n + 1), "reasoning": "Add."} for n in range(7)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {
        "run": {"steps": STEPS, "save_every": 0, "val_every": 2, "keep_best": False},
        "model": {"path": str(qwen.source.folder)},
        "prompt": {"template": "Q: {question}"},
        "data": {"train": str(folder / "rows.jsonl"), "val": str(folder / "rows.jsonl"), "prompts_per_step": 3},
        "cold_start": {"data": str(folder / "rows.jsonl"), "steps": COLD, "prompts_per_step": 3},
        "method": {"name": "grpo", "group_size": 4},
        "reward": {"function": f"{folder / 'reward.py'}:reward"},
        "sampling": {"max_tokens": 4},
        "optim": {"lr": 1e-5, "updates_per_step": 2},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return folder / "config.yaml"


@pytest.fixture(scope="module")
def unbroken(config):
    run = Run(config, config.parent / "unbroken").finish()
    assert all(line["grad_norm"] > 0 and line["kl"] > 0 for line in run.lines()[1:])
    return run


@pytest.fixture
def run(config, tmp_path):
    return Run(config, tmp_path / "run")


@pytest.fixture(scope="module")
def _halfway(config):
    return Run(config, config.parent / "halfway").finish("run.steps=2", "run.save_every=1")


@pytest.fixture
def halfway(_halfway, run):
    """With the checkpoints of steps 0, 1 and 2, and the model of step 2."""
    shutil.copytree(_halfway.folder, run.folder)
    return run


def test_twenty_kills_change_nothing(config, tmp_path):
    settings = ["cold_start.steps=5", "run.steps=16", "run.val_every=1", "run.save_minutes=1e-9"]
    run, rng = Run(config, tmp_path / "killed", *settings), random.Random(0)
    places = [(STEP, 2, 300), (SAVE, 1, 100), (SAVE, 2, 100)]  # in the cold start, as the first few are
    places += [(VALIDATE, 1, 300), (STEP, 2, 1000), (SAVE, 1, 100), ("care.saver.remove", 1, 8)] * 3
    places += [("care.run_folder.RunFolder.start", 1, 100), ("care.run_folder.append_text", 1, 4)]
    places += [(EXPORT, 1, 500), ("care.run_folder.RunFolder.mark_exported", 1, 10), (EXPORT, 1, 500)]
    assert len(places) == 20
    for function, call, calls in places:
        job = run.start(traps=[Trap(function, call, after=rng.randrange(calls))])
        assert job.wait() == [-SIGKILL], (function, job.stderr)
        run.saved()
    whole = Run(config, tmp_path / "whole", *settings).finish()
    assert run.finish().result() == whole.result()
    assert [line["step"] for line in run.lines()] == list(range(17))
    assert run.files().keys() == whole.files().keys()  # no draft is left


@pytest.mark.parametrize(
    ("trap", "saved"),
    [
        (Trap(STEP, 3, (SIGUSR1,)), "cold-start-000002"),
        (Trap(VALIDATE, 1, (SIGINT,)), "step-000000"),
        (Trap(STEP, COLD + 2, (SIGTERM, 0.3, SIGTERM)), "step-000001"),  # from Slurm and from torchrun
        (Trap("care.learner.Learner.update", COLD + 3, (SIGHUP,)), "step-000002"),
        (Trap(UPDATE, COLD + 5, (SIGTERM,)), "step-000003"),  # in the first of its two updates
    ],
    ids=["cold start", "validation", "sampling", "learning", "update"],
)
def test_a_signal_saves_the_last_completed_step(run, unbroken, trap, saved):
    job = run.start(traps=[trap])
    assert job.wait() == [128 + trap.signals[0]], job.stderr
    assert f"stopped by {trap.signals[0].name}" in job.stderr and f" {int(saved[-6:])} is saved" in job.stderr
    assert run.saved()[-1] == saved
    assert run.finish().result() == unbroken.result()


@pytest.mark.parametrize("second", [SIGINT, SIGTERM], ids=["python", "torchrun"])
def test_a_second_ctrl_c_ends_at_once(halfway, second):
    job = halfway.start(traps=[Trap(STEP, 2, (SIGINT,)), Trap(SAVE, 1, (0.3, second))])
    assert job.wait() == [130] and "stopped at once" in job.stderr
    assert halfway.saved()[-1] == "step-000002"


def break_the_reward(config, rank, function, call, seconds=0):
    """From that call on, it takes so long and then raises."""
    if os.environ["RANK"] == str(rank):
        orders = config.with_name(f"orders-{os.getpid()}")
        signal.signal(signal.SIGUSR2, lambda *_: orders.write_text(str(seconds)))
        Trap(function, call, (signal.SIGUSR2,)).set()


def stall_the_reward(config):
    break_the_reward(config, 0, STEP, 2, seconds=600)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(SIGTERM))
    signal.signal(signal.SIGWINCH, lambda *_: signal.setitimer(signal.ITIMER_REAL, 0.3))
    Trap("care.reward.Reward.__call__", 2, (signal.SIGWINCH,)).set()


def test_a_signal_does_not_wait_for_a_reward_that_stalls(halfway):
    assert halfway.start(prepare=partial(stall_the_reward, halfway.config)).wait() == [128 + SIGTERM]
    assert halfway.saved()[-1] == "step-000003"


def generate_for_ever(config):
    """Rank 1's reward fails in step 4, in which rank 0 never ends its generation."""
    break_the_reward(config, 1, STEP, 2)
    if os.environ["RANK"] == "0":
        sample = Policy.sample

        def endless(self, *args):
            while self.step == 4:
                self.sampler.poll()
                time.sleep(0.01)
            return sample(self, *args)

        Policy.sample = endless


def test_one_ranks_failure_ends_all_with_the_work_saved_and_any_number_of_ranks_go_on(halfway, unbroken, tmp_path):
    job = halfway.start(ranks=2, prepare=partial(generate_for_ever, halfway.config))
    assert job.wait() == [1, 1] and job.stderr.count("\n") == 1, job.stderr
    assert "the grader is down" in job.stderr and "Step 3 is saved" in job.stderr
    assert len(list(halfway.folder.glob("checkpoints/step-000003/weights/*"))) == 2

    for ranks in (1, 3):
        run = Run(halfway.config, shutil.copytree(halfway.folder, tmp_path / f"on{ranks}")).finish(ranks=ranks)
        assert run.result()[1:3] == unbroken.result()[1:3]
        assert_close(run.weights(), unbroken.weights(), atol=1e-6, rtol=0)
        assert run.lines()[-1]["kl"] == pytest.approx(unbroken.lines()[-1]["kl"], rel=0.01)


def test_one_ranks_failure_in_validation_keeps_the_step(halfway):
    job = halfway.start(ranks=2, prepare=partial(break_the_reward, halfway.config, 1, VALIDATE, 1))
    assert job.wait() == [1, 1] and job.stderr.count("\n") == 1 and "Step 4 is saved" in job.stderr, job.stderr
    lines = halfway.finish().lines()
    assert [line["step"] for line in lines] == [0, 1, 2, 3, 4] and "val_accuracy" in lines[-1] and lines[-1]["loss"]


def break_the_method():
    if os.environ["RANK"] == "1":
        sample = Policy.sample
        Policy.sample = lambda self, *args: {}["typo"] if self.step == 4 else sample(self, *args)


def test_a_bug_on_one_rank_saves_and_shows_its_traceback_once(halfway):
    job = halfway.start(ranks=2, prepare=break_the_method)
    assert job.wait() == [1, 1] and job.stderr.count("KeyError: 'typo'") == 1 and "rank 1 failed" in job.stderr
    assert halfway.saved()[-1] == "step-000003"


def close_trackers_slowly():
    break_the_method()
    Trackers.close = lambda _: time.sleep(2)


def warn_in_steps():
    start_step = Policy.start_step

    def warning(self, step):
        start_step(self, step)
        if step == STEPS:
            warn("all have found this")
            if self.world.rank:
                warn("rank 0 has not found this")

    Policy.start_step = warning


def test_a_warning_on_any_ranks_is_shown_once(halfway):
    job = halfway.start(ranks=3, prepare=warn_in_steps)
    assert not any(job.wait()), job.stderr
    warnings = [line for line in job.stderr.splitlines() if line.startswith("warning")]
    assert warnings == ["warning: all have found this", "warning: on rank 1: rank 0 has not found this"]


def test_no_rank_ends_before_rank_0_has_said_why(halfway):
    job = halfway.start(ranks=2, prepare=close_trackers_slowly)
    job.processes[1].join(240)  # from which torchrun counts down
    job.processes[0].join(1)
    assert job.wait([1]) == [1] and "rank 1 failed" in job.stderr


def test_a_signal_to_one_rank_stops_all_and_replicas_are_saved_once(halfway):
    job = halfway.start("memory.shard_ranks=1", ranks=2, traps=[Trap(STEP, 2, (SIGUSR1,), rank=1)])
    assert job.wait() == [128 + SIGUSR1] * 2 and job.stderr.count("\n") == 1, job.stderr
    sizes = [sum(map(len, halfway.files(f"checkpoints/{name}/*/*").values())) for name in halfway.saved()[-2:]]
    assert halfway.saved()[-1] == "step-000003" and sizes[1] == pytest.approx(sizes[0], rel=0.01)


def test_a_judges_outage_saves_and_its_counts_are_logged(run, monkeypatch):
    pytest.importorskip("openai")
    with socket.socket() as closed:  # bound and not listening, so it refuses
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        settings = ["reward.function=null", "reward.judge=true", "judge.model=m", f"judge.url={url}", "judge.retries=0"]
        verdict = SimpleNamespace(extracted="no idea", correct=False, reason="")
        monkeypatch.setattr("care.reward.verify", lambda *_: verdict)
        message = run.refusal(*settings)
    assert "cannot be reached" in message and "Step 0 is saved" in message and run.saved() == ["step-000000"]
    assert not run.lines()

    monkeypatch.setattr("care.judge.Endpoint.ask", lambda _, asked, receive: [receive(each, "eh") for each in asked])
    train.main([*run.arguments, *settings, "run.steps=2"])
    counts = [[line[f"judge_{name}"] for name in ("asked", "cached", "unreadable")] for line in run.lines()[1:]]
    assert counts == [[12, 9, 12]] * 2


@pytest.mark.parametrize("function", [TOKEN, BACKWARD, "care.checkpoint.sync"])
def test_a_dead_rank_ends_the_others(halfway, function):
    job = halfway.start(ranks=2, traps=[Trap(function, rank=1)])
    assert job.wait() == [1, -SIGKILL] and job.stderr.count("\n") == 1 and "lost another rank" in job.stderr, job.stderr
    assert halfway.saved()[-1] == "step-000002"


def grow_impatient():
    pulse.SILENT_BEATS = 30


def test_a_silent_rank_ends_the_others_and_a_slow_one_does_not(halfway):
    traps = [Trap(STEP, 1, (3,), rank=1), Trap(UPDATE, 3, (SIGSTOP,), rank=1)]
    job = halfway.start("run.save_every=1", ranks=2, traps=traps, prepare=grow_impatient)
    assert job.wait([0]) == [1] and "has not heard from rank 1" in job.stderr
    assert halfway.saved()[-1] == "step-000003"


def attempt(number, file):
    """As under `torchrun --max-restarts`, the pulse's store is that of the attempt before."""
    os.environ["TORCHELASTIC_RESTART_COUNT"] = str(number)
    dist.ProcessGroup.get_group_store = lambda _: dist.FileStore(str(file))
    grow_impatient() if number else break_the_method()


def test_a_restarted_job_hears_nothing_of_the_one_before(halfway, tmp_path):
    assert halfway.start(ranks=2, prepare=partial(attempt, 0, tmp_path / "store")).wait() == [1, 1]
    prepare = partial(attempt, 1, tmp_path / "store")
    job = halfway.start(ranks=2, traps=[Trap(UPDATE, 1, (SIGSTOP,), rank=1)], prepare=prepare)
    assert job.wait([0]) == [1] and "has not heard from rank 1" in job.stderr


def test_ranks_whose_torchrun_is_killed_save_and_end(halfway):
    job = halfway.start("run.steps=1000", "run.val_every=0", ranks=2)
    while len(halfway.lines()) < 4 and job.processes[0].is_alive():
        time.sleep(0.05)
    job.store = None
    assert job.wait() == [128 + SIGTERM] * 2 and halfway.saved()[-1] > "step-000002", job.stderr


def test_a_second_run_ends_on_all_its_ranks_and_touches_nothing(halfway, unbroken):
    first = halfway.start(traps=[Trap(STEP, 2, (SIGSTOP,))])
    pid = first.processes[0].pid
    while len(halfway.lines()) < 4 and first.processes[0].is_alive():
        time.sleep(0.05)
    before = halfway.files()
    second = halfway.start("optim.lr=1", ranks=2)  # the lock comes before any look at the settings
    assert second.wait() == [1, 1] and second.stderr.count("\n") == 1
    assert f"another run is using {halfway.folder} (process {pid} on " in second.stderr and halfway.files() == before
    os.kill(pid, signal.SIGCONT)
    assert first.wait() == [0] and halfway.result() == unbroken.result()


def fill_the_disk(name, rank=0):
    """Files with `name` in their path take 100 more bytes."""

    class Full(io.FileIO):
        def write(self, data):
            super().write(bytes(data)[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def opened(path, mode="r", *args, **options):
        if name not in str(path) or mode[0] == "r":
            return original(path, mode, *args, **options)
        return Full(path, mode) if "b" in mode else io.TextIOWrapper(Full(path, mode))

    def save_file(plain, tensors, path, metadata):  # it writes from Rust, and raises this
        if name not in str(path):
            return plain(tensors, path, metadata)
        path.write_bytes(bytes(100))
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")

    if os.environ["RANK"] == str(rank):
        original, Path.open = Path.open, opened
        for module in (model_export, shards):
            module.save_file = partial(save_file, module.save_file)


@pytest.mark.parametrize(
    ("name", "ranks", "last"),
    [("optimizer/", 1, 2), ("optimizer/", 2, 2), ("metrics.jsonl", 1, 2), ("model.safetensors", 1, 4)],
)
def test_a_full_disk(halfway, unbroken, name, ranks, last):
    model = halfway.files("model/*")
    job = halfway.start(ranks=ranks, prepare=partial(fill_the_disk, name, ranks - 1))
    assert job.wait() == [1] * ranks and job.stderr.count("\n") == 1, job.stderr
    assert f"cannot write {halfway.folder}" in job.stderr and "No space left" in job.stderr
    assert halfway.saved()[-1] == f"step-{last:06}" and halfway.files("model/*") == model
    assert halfway.lines() and not list(halfway.folder.rglob(".*.draft"))
    assert halfway.finish().result() == unbroken.result()


def test_a_run_whose_checkpoint_would_not_fit_does_not_start(run, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=10**5))
    assert "no space left for a checkpoint" in run.refusal() and not run.files()


def flip(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def move_the_stream(file):
    file.write_text(file.read_text().replace('"position": 6', '"position": 7'))


@pytest.mark.parametrize(
    ("pattern", "damage", "cause"),
    [
        ("optimizer/*", flip, "does not match its hash"),
        ("weights/*", partial(os.truncate, length=5000), "has 5000 bytes"),
        ("weights/*", Path.unlink, "is missing"),
        ("weights/*", lambda file: shutil.copy(file, file.with_name("x.safetensors")), "does not belong"),
        ("checkpoint.json", move_the_stream, "not as it was written"),
        ("checkpoint.json", partial(os.truncate, length=50), "not as it was written"),
        ("checkpoint.json", Path.unlink, "cannot read checkpoint.json"),
    ],
)
def test_a_damaged_checkpoint_is_neither_used_nor_deleted(halfway, tmp_path, pattern, damage, cause):
    path = halfway.folder / "checkpoints/step-000002"
    damage(next(path.glob(pattern)))
    before, message = halfway.files(), halfway.refusal()
    assert f"{path} is damaged" in message and cause in message and halfway.files() == before
    assert f"from step-000001: `mv {path} {path}.damaged`" in message
    if "optimizer" not in pattern:
        with pytest.raises(SystemExit, match=cause):
            export.main([str(path), "--out", str(tmp_path / "out")])


def test_the_ways_round_a_damaged_checkpoint_and_a_damaged_reference_work(halfway, unbroken, tmp_path):
    last, first = (halfway.folder / f"checkpoints/step-00000{step}" for step in (2, 0))
    last.rename(f"{last}.damaged")
    flip(next(first.glob("weights/*")))
    assert "It is the KL reference. To make it again, run with another run.dir and run.steps=0" in halfway.refusal()
    again = Run(halfway.config, tmp_path / "again").finish("run.steps=0")
    shutil.copytree(again.folder / "checkpoints" / first.name, first, dirs_exist_ok=True)
    assert halfway.finish().result() == unbroken.result() and Path(f"{last}.damaged").exists()


def test_the_newest_the_best_and_the_reference_are_kept(run, monkeypatch):
    scores = iter([0.1, 0.3, 0.5, 0.5, 0.2, 0.4, 0.1, 0.2])

    def validate(policy, problems):
        fields = {"val_accuracy": next(scores), "val_count": 1, "val_interval": (0, 1)}
        return fields, [{"response": "", "correct": False}] * len(problems)

    monkeypatch.setattr("care.loop.validate", validate)
    settings = [*run.arguments, "run.keep_best=true", "run.val_every=1", "run.save_every=3"]
    train.main([*settings, "run.steps=4"])
    own = shutil.copytree(run.folder / "checkpoints/step-000003", run.folder / "checkpoints/step-1")
    train.main([*settings, "run.steps=7"])
    own.rename(run.folder / "a user's own copy")
    assert run.saved() == [f"step-00000{step}" for step in (0, 2, 6, 7)]
    assert [line["step"] for line in run.lines() if "save_seconds" in line] == [0, 1, 2, 3, 4, 6, 7]
    assert not (run.folder / "checkpoints/step-000000/optimizer").exists()
    assert {path.suffix for path in run.folder.glob("checkpoints/*/**/*.*")} == {".json", ".safetensors"}
    (run.folder / "metrics.jsonl").unlink()
    train.main([*settings, "run.steps=7"])
    assert "step-000002" in run.saved()


def test_checkpoints_that_are_out_of_reach_do_not_start_the_run_again(halfway, unbroken, tmp_path, monkeypatch):
    shutil.rmtree(halfway.folder / "model")  # as in a run that has not finished
    link, disk = halfway.folder / "checkpoints", tmp_path / "scratch"
    away = link.rename(tmp_path / "not mounted")
    link.symlink_to(disk)
    before = halfway.files()
    assert "saved step 2, but" in halfway.refusal() and halfway.files() == before

    away.rename(disk)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=10**9, free=10**9 * (path == link)))
    train.main(halfway.arguments)
    assert halfway.saved()[-1] == "step-000004" and halfway.result()[1:3] == unbroken.result()[1:3]


def test_the_model_of_a_cold_start_alone_is_not_taken_for_another_runs(run):
    run.arguments += ["run.steps=0", "data.val=null"]
    train.main(run.arguments)
    shutil.rmtree(run.folder / "checkpoints")
    assert "holds the model of step 0" in run.refusal("cold_start.lr=1e-2")
    shutil.rmtree(run.folder / "model")
    train.main([*run.arguments, "cold_start.steps=0"])
    assert not (run.folder / "cold_start.jsonl").exists()


def test_a_log_that_an_editor_has_saved_resumes_as_it_was(halfway, unbroken):
    log = halfway.folder / "metrics.jsonl"
    log.write_bytes(log.read_text().rstrip().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert halfway.finish().result() == unbroken.result()


def test_whoever_may_read_a_run_may_read_all_of_its_checkpoints(unbroken):
    modes = {file.stat().st_mode for file in unbroken.folder.glob("checkpoints/**/*.safetensors")}
    assert modes == {(unbroken.folder / "config.yaml").stat().st_mode}


def test_no_step_leaves_anything_in_memory(run, monkeypatch):
    log, counts = RunFolder.log, []

    def counting(self, phase, line):
        log(self, phase, line)
        if line["step"] in (4, 10):
            gc.collect()
            kinds = map(type, gc.get_objects())
            counts.append(Counter(kind for kind in kinds if kind is torch.Tensor or "care." in str(kind.__module__)))

    monkeypatch.setattr(RunFolder, "log", counting)
    train.main([*run.arguments, "run.steps=10", "run.save_every=2"])
    assert counts[0][torch.Tensor] and not counts[1] - counts[0]


def test_a_finished_run_is_exported_again_only_if_its_last_step_is_trained_again(halfway):
    before = (halfway.folder / "model").stat().st_ino
    train.main([*halfway.arguments, "run.steps=2"])
    assert (halfway.folder / "model").stat().st_ino == before
    last, model = halfway.folder / "checkpoints/step-000002", halfway.files("model/*")
    last.rename(f"{last}.damaged")
    halfway.finish("run.steps=2", "memory.precision=bf16")
    assert halfway.files("model/*") != model


def test_a_reward_that_was_mended_is_named_and_can_be_accepted(run, tmp_path, capsys):
    code = shutil.copy(run.config.with_name("reward.py"), tmp_path / "mine.py")
    run.arguments += [f"reward.function={code}:reward"]
    train.main([*run.arguments, "run.steps=1"])
    code.write_text(code.read_text() + "# mended\n")
    assert "run.accept_new_code=true" in run.refusal()
    assert "optim.lr was" in run.refusal("run.accept_new_code=true", "optim.lr=1")
    train.main([*run.arguments, "run.accept_new_code=true", "run.steps=2"])
    assert "mine.py has changed" in capsys.readouterr().err
    changes = json.loads((run.folder / "run.json").read_text())["code_changes"]
    assert changes == [{"key": "reward.function", "after": "step-000001"}]


@pytest.mark.parametrize("rank", [0, 2], ids=["whole", "lora"])
def test_any_checkpoint_exports_and_evaluates(run, qwen, tmp_path, monkeypatch, rank):
    monkeypatch.setattr(shards, "_FILE_BYTES", 100_000 if rank == 0 else 2000)
    base = shutil.copytree(qwen.source.folder, tmp_path / "base")
    run.arguments += [f"model.path={base}", f"model.lora_rank={rank}", "cold_start.steps=0", "optim.lr=1e-2"]
    train.main([*run.arguments, "run.steps=2"])
    expected = run.files("model/*") | run.files("adapter/*")
    train.main([*run.arguments, "run.steps=3"])
    path = (run.folder / "checkpoints/step-000002").rename(tmp_path / "alone")
    assert len(list(path.glob("weights/*"))) > 1 and any("adapter" in name for name in expected) == bool(rank)

    export.main([str(path), "--out", str(tmp_path / "out")])
    assert Run(run.config, tmp_path / "out").files() == expected
    data = ["--data", str(run.config.with_name("rows.jsonl")), "sampling.max_tokens=4"]
    evaluate.main(["--model", str(path), *data, "--out", str(run.folder / "eval")])
    files = ("eval/predictions.jsonl", "validation/step-000002.jsonl", "validation/step-000000.jsonl")
    evaluated, validated, untrained = ([line["response"] for line in run.lines(file)] for file in files)
    assert evaluated == validated != untrained

    moved = base.rename(tmp_path / "moved")
    for arguments, message in [
        (["--out", str(tmp_path / "out")], "already has a model"),
        (["--out", str(tmp_path / "new"), "--base", str(run.folder / "model")], "is not the model that"),
    ]:
        with pytest.raises(SystemExit, match=message):
            export.main([str(path), *arguments])
    export.main([str(path), "--out", str(tmp_path / "new"), "--base", str(moved)])
    assert Run(run.config, tmp_path / "new").files("model/*") == Run(run.config, tmp_path / "out").files("model/*")
    train.main([*run.arguments, f"model.path={moved}"])  # the run, too, goes on with a base that has moved
    assert run.saved()[-1] == "step-000004"


def test_a_builtin_models_folder_goes_once_its_process_is_dead(tmp_path, monkeypatch):
    monkeypatch.setattr(tiny.tempfile, "tempdir", str(tmp_path))
    dead, starting, live = tmp_path / "care-builtin-dead", tmp_path / "care-builtin-starting", tiny._own_folder()
    for folder in (dead, starting):
        folder.mkdir()
    for folder in (dead, live):
        (folder / "config.json").touch()
    assert {tiny._own_folder(), starting, live} == set(tmp_path.iterdir())


def test_format_1_still_opens(qwen):
    """Three ranks wrote this, with torch 2.13. It must never be written again."""
    checkpoint = checkpoint_at(Path(__file__).with_name("format_1"), World())
    checkpoint.verify(checkpoint.parts, World())
    weight = torch.arange(8.0).view(2, 4)  # the third rank's shard was empty
    assert_close(dict(checkpoint.tensors("weights")), {"decoder.layers.0.self_attn.o_proj.lora_A": weight})
    assert checkpoint.tensors("optimizer")["steps"] == 5
    assert (checkpoint.progress.step, checkpoint.progress.position, checkpoint.base.lora.rank) == (5, 40, 2)
    # Tensors are saved under the model's own names, so to rename one takes a new format, and a way to read this one.
    layer = ["self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"]
    names = {f"decoder.layers.0.{name}.weight" for name in [*layer, "input_layernorm", "post_attention_layernorm"]}
    names |= {"decoder.embed_tokens.weight", "decoder.norm.weight", "head.weight", *checkpoint.tensors("weights")}
    assert names <= dict(qwen.fresh_model(lora=checkpoint.base.lora).named_parameters()).keys()
    assert AdamW({"w": weight}, OptimConfig()).state.keys() == {"steps", "mean.w", "square.w"}


def test_what_a_run_folder_records_keeps_its_meaning(tmp_path):
    """If one of these changes, every earlier run is refused, or goes on from another place in its data."""
    (tmp_path / "model.safetensors").write_bytes(bytes(range(251)) * 5000)
    assert Source(str(tmp_path), tmp_path, None, None).fingerprint()[:16] == "b092da73665fe70b"
    Image.new("RGB", (8, 8)).save(tmp_path / "a.bmp")
    rows = [{"question": f"{n}?", "answer": "B", "choices": ["x", "y"], "images": ["a.bmp"], "n": n} for n in range(5)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    problems = load_problems(str(tmp_path / "rows.jsonl"), "train")
    assert fingerprint(problems)[:16] == "0ec93ec8aba27478"
    stream = Stream(problems, 4, seed=1)
    stream.position = 8
    assert [problem.question for problem in stream.draw()] == ["3?", "2?", "4?", "1?"]


@pytest.mark.parametrize(
    ("name", "words", "weights"),
    [
        ("tiny", "b9612103932f0f17", "4c931acd77ad4e65"),
        ("lab", "453ddd50e04009bb", "65471533dbb92b6d"),
    ],
)
def test_a_builtin_name_builds_what_it_always_has(name, words, weights):
    """Checkpoints hold only the name. The tokens come from the generated tasks and the default prompt."""
    folder = locate(f"builtin:{name}").folder
    learned = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    assert hashlib.sha256(json.dumps([learned["vocab"], learned["merges"]]).encode()).hexdigest()[:16] == words
    assert locate(f"builtin:{name}").fingerprint()[:16] == weights
