"""TensorBoard, and W&B in its offline mode."""

import json
import os
import sys
import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import yaml
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from care import trackers, train
from care.learner import Learner


@pytest.fixture
def run(qwen, tmp_path):
    rows = [{"question": f"What is {n} + 1?", "answer": str(n + 1), "reasoning": "Add."} for n in range(3)]
    (data := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {
        "run": {"dir": str(tmp_path / "run"), "steps": 4, "save_every": 2, "val_every": 0},
        "model": {"path": str(qwen.source.folder)},
        "data": {"train": str(data), "val": str(data), "prompts_per_step": 2},
        "cold_start": {"data": str(data), "steps": 2, "prompts_per_step": 2},
        "method": {"name": "grpo", "group_size": 2, "kl": 0},
        "sampling": {"max_tokens": 2},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    return lambda *overrides: train.main(["--config", str(tmp_path / "config.yaml"), *overrides])


@pytest.fixture
def crash(run, monkeypatch):
    """In step 4, when step 3 is logged and step 2 is saved."""

    def crash(*overrides):
        update, calls = Learner.update, iter(range(2 + 3))

        def crashing(*arguments):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return update(*arguments)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Learner, "update", crashing)
            run(*overrides)

    return crash


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    """The real library, offline, with all its folders in ours."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "wandb-home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    yield wandb
    wandb.teardown()


@pytest.fixture
def pretend_wandb(monkeypatch):
    """Stands in for a W&B that is online."""
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    wandb.setup().settings.mode = "online"
    return wandb


def logged(folder, field):
    lines = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    return [(line["step"], pytest.approx(line[field])) for line in lines if line.get(field) is not None]


def test_tensorboard_has_each_step_once_after_a_resume(run, crash, tmp_path):
    def scalars(tag):
        events = [e for file in tmp_path.glob("run/tensorboard/*") for e in LegacyEventFileLoader(str(file)).Load()]
        return [
            (event.step, value.simple_value) for event in events for value in event.summary.value if value.tag == tag
        ]

    crash("trackers.tensorboard=true")
    assert [step for step, _ in scalars("train/reward")] == [1, 2, 3]
    run("run.steps=3")  # with the tracker off
    run("trackers.tensorboard=true")
    for tag, field in [("train/reward", "reward"), ("val/accuracy", "val_accuracy"), ("time/seconds", "seconds")]:
        assert scalars(tag) == logged(tmp_path, field)
    assert [step for step, _ in scalars("cold_start/loss")] == [1, 2]


def test_a_resume_continues_the_same_wandb_run(run, crash, wandb, tmp_path, monkeypatch, capsys):
    calls, log = [], wandb.Run.log

    def recorded(self, data, step, commit):
        log(self, data, step=step, commit=commit)
        calls.append(SimpleNamespace(id=self.id, project=self.project, place=step, data=data))

    monkeypatch.setattr(wandb.Run, "log", recorded)
    crash("trackers.wandb=true", "trackers.wandb_project=ours")
    first, calls[:] = calls[-1], []
    run("trackers.wandb=true", "trackers.wandb_project=ours")
    assert "trackers.wandb" not in capsys.readouterr().err
    assert first.data["step"] == 3 and {(call.id, call.project) for call in calls} == {(first.id, "ours")}
    assert [call.place for call in calls] == list(range(1, 8))
    assert [(call.data["step"], call.data["time/seconds"]) for call in calls[2:]] == logged(tmp_path, "seconds")
    files = [file.read_bytes() for file in sorted(tmp_path.glob(f"run/wandb/offline-run-*/run-{first.id}.wandb"))]
    assert b"val/accuracy" in files[-1] and not any(b"What is" in file for file in files)


def test_wandb_is_not_sent_the_steps_that_it_has(run, pretend_wandb):
    remote = pretend_wandb.init().__enter__()
    remote.step = 6  # two of the cold start, and steps 0 to 2
    run("trackers.wandb=true")
    assert [call.args[0]["step"] for call in remote.log.call_args_list] == [3, 4]
    assert pretend_wandb.init.call_args.kwargs["resume"] == "allow"


@pytest.mark.parametrize("fault", ["raises", "hangs", "no key"])
def test_a_failing_tracker_costs_one_warning(run, pretend_wandb, fault, tmp_path, monkeypatch, capsys):
    released = threading.Event()
    monkeypatch.setattr(trackers, "CLOSING_SECONDS", 0.5)
    remote = pretend_wandb.init().__enter__()
    remote.step, pretend_wandb.login.return_value = 0, fault != "no key"
    remote.log.side_effect = (lambda *_, **__: released.wait()) if fault == "hangs" else ConnectionError("it is down")
    run("trackers.wandb=true", "run.steps=1")
    released.set()
    cause = {"raises": "it is down", "hangs": "has not finished", "no key": "wandb login"}[fault]
    warnings = capsys.readouterr().err
    assert warnings.count("warning: trackers.wandb") == 1 and cause in warnings and (tmp_path / "run/model").is_dir()


@pytest.mark.parametrize("name", ["tensorboard", "wandb"])
def test_a_missing_extra_is_named_before_the_model_loads(run, name, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(SystemExit, match=rf"needs {name}.*pip install '.\[{name}\]'"):
        run(f"trackers.{name}=true", "model.path=nowhere")
    assert not (tmp_path / "run").exists()
