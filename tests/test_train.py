"""Whole runs, through the programs that users call."""

import json
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from care import evaluate, metrics, train
from care.distributed import World
from care.learner import Learner

ROOT = Path(__file__).parents[1]
COLOURS = ["red", "green", "blue"]


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write_rows(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def colour_rows(folder, name, count, truthful=True):
    """Name the colour of a patch. Untruthful traces teach the format, and leave the task itself at chance."""
    rng, rows = random.Random(name), []
    for index in range(count):
        image = Image.new("RGB", (56, 56), "gray")
        image.paste(
            COLOURS[index % 3], (rng.randrange(16), rng.randrange(16), rng.randrange(40, 56), rng.randrange(40, 56))
        )
        image.save(folder / f"{name}{index}.png")
        for answer in [COLOURS[index % 3]] if truthful else COLOURS:
            rows.append(
                {"question": "Colour?", "answer": answer, "images": [f"{name}{index}.png"], "reasoning": "Look."}
            )
    return write_rows(folder / f"{name}.jsonl", rows)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """A config for the colour task, from a tiny model that knows the format and nothing else."""
    folder = tmp_path_factory.mktemp("task")
    traces = colour_rows(folder, "traces", 9, truthful=False)
    config = {
        "run": {"steps": 4, "save_every": 2, "val_every": 0},
        "model": {"path": str(folder / "base/model"), "train_tower": True},
        "data": {"train": str(colour_rows(folder, "train", 24)), "val": str(colour_rows(folder, "val", 42))},
        "cold_start": {"data": str(traces), "lr": 1e-4},
        "sampling": {"max_tokens": 24},
        "optim": {"lr": 3e-4},
    }
    (folder / "task.yaml").write_text(yaml.safe_dump(config))
    sft = [
        "model.path=builtin:tiny",
        "method.name=sft",
        f"data.train={traces}",
        "data.prompts_per_step=32",
        "optim.lr=3e-3",
    ]
    run(folder / "task.yaml", folder / "base", *sft, "run.steps=60", "run.save_every=0", "prompt.template={question}")
    return folder / "task.yaml"


def run(config, folder, *overrides):
    train.main(["--config", str(config), f"run.dir={folder}", *overrides])
    return lines(folder / "metrics.jsonl")


def weights(folder):
    return load_file(folder / "model/model.safetensors")


def rollouts(folder):
    return [line for file in sorted(folder.glob("rollouts/*.jsonl")) for line in lines(file)]


@pytest.mark.parametrize("method", ["care", "grpo"])
def test_a_tiny_model_learns_to_read_pictures_from_rewards_alone(task, tmp_path, method):
    metrics = run(task, tmp_path, f"method.name={method}", "run.steps=40", "run.save_every=0")
    assert metrics[0]["val_accuracy"] <= 0.5 and metrics[-1]["val_accuracy"] >= 0.9


def test_the_tiny_config_and_its_run_folder(tmp_path, capsys):
    metrics = run("tiny", tmp_path)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    steps, prompts = config["run"]["steps"], config["data"]["prompts_per_step"]
    assert [line["step"] for line in metrics] == list(range(steps + 1))
    assert all({"accuracy", "seconds", "decoded_tokens"} <= line.keys() for line in metrics)
    assert "val_accuracy" in metrics[0] and "val_accuracy" in metrics[-1]
    assert metrics[1]["kl"] < 1e-9 < metrics[-1]["kl"]  # the reference is the model after the cold start
    assert max(line["sampler_gap"] for line in metrics[1:]) < 1e-4
    assert json.loads((tmp_path / "run.json").read_text())["hashes"].keys() == {
        "model.path",
        "data.train",
        "data.val",
        "cold_start.data",
    }

    groups, decoded = defaultdict(list), defaultdict(int)
    for line in rollouts(tmp_path):
        groups[line["step"], line["problem_id"]].append(line)
        decoded[line["step"]] += line["tokens"]
    assert len(groups) == steps * prompts and all(line["decoded_tokens"] == decoded[line["step"]] for line in metrics)
    seen = {line["role"] for group in groups.values() for line in group}
    assert seen == {"anchor", "negative", "repaired", "repair_failed", "replaced", "pseudo_anchor", "unused"}
    for group in groups.values():
        roles = [line["role"] for line in group]
        assert roles.count("anchor") + roles.count("pseudo_anchor") == 1 and len(group) == 8 + roles.count("replaced")
        assert not any(line["advantage"] for line in group if line["role"] in ("unused", "replaced"))
    printed = capsys.readouterr().out
    assert printed.count("95% interval") >= 2 and "left" in printed and "sample replies" in printed


def test_resumed_equals_uninterrupted(task, tmp_path, monkeypatch):
    settings = ["cold_start.steps=2", "optim.updates_per_step=2", "optim.warmup_steps=3", "run.steps=7"]
    whole = run(task, tmp_path / "whole", *settings)

    run(task, tmp_path / "parts", *settings, "run.steps=3")  # the end of an epoch
    update, calls = Learner.update, iter(range(2))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        # Interrupted in step 6: step 5 is logged, and the checkpoint is of step 4.
        patch.setattr(Learner, "update", lambda *args: update(*args) if next(calls, None) is not None else interrupt())
        run(task, tmp_path / "parts", *settings)
    assert lines(tmp_path / "parts/metrics.jsonl")[-1]["step"] == 5
    parts = run(task, tmp_path / "parts", *settings)

    assert [(line["step"], line.get("loss")) for line in parts] == [(line["step"], line.get("loss")) for line in whole]
    assert rollouts(tmp_path / "parts") == rollouts(tmp_path / "whole")
    assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=0, rtol=0)


def interrupt():
    raise KeyboardInterrupt


def test_nothing_is_overwritten(task, tmp_path):
    rows = lines(task.parent / "train.jsonl")
    data = write_rows(task.parent / "copy.jsonl", rows)
    (tmp_path / "foreign/model").mkdir(parents=True)
    run(task, tmp_path, f"data.train={data}", "run.steps=2")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    write_rows(data, rows[1:])
    for overrides, message in [
        (["optim.lr=0.1"], "optim.lr was 0.0003 and is now 0.1"),
        (["method.name=grpo"], "method.name was 'care'"),
        ([f"data.train={data}"], "the contents of data.train .*copy.jsonl"),
        (["run.steps=1"], "already at step 2"),
        ([f"run.dir={tmp_path / 'foreign'}"], "not a run"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run(task, tmp_path, *overrides)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


def test_a_finished_run_survives_the_loss_of_its_checkpoints_and_a_changed_base_is_noticed(task, tmp_path):
    base = shutil.copytree(task.parent / "base/model", tmp_path / "base")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/train.log").touch()  # a shell makes this before the run starts
    settings = [f"model.path={base}", "run.steps=2"]
    before = run(task, tmp_path / "run", *settings)
    shutil.copy(tmp_path / "run/model/model.safetensors", base)
    with pytest.raises(SystemExit, match=r"the contents of model\.path"):
        run(task, tmp_path / "run", *settings)
    (tmp_path / "run/checkpoints/step-000002").rename(tmp_path / "run/checkpoints/step-000002.bak")
    with pytest.raises(SystemExit, match="holds the model of step 2, but its checkpoint is gone"):
        run(task, tmp_path / "run", *settings)
    assert lines(tmp_path / "run/metrics.jsonl") == before


def test_a_run_with_nothing_to_learn_from_says_so(task, tmp_path, capsys):
    run(task, tmp_path, "sampling.max_tokens=1", "run.steps=6")
    assert capsys.readouterr().err.count("nothing has had a gradient") == 1


def test_a_run_that_diverges_stops(task, tmp_path, capsys):
    with pytest.raises(SystemExit, match="diverged"):
        run(task, tmp_path, "cold_start.steps=20", "cold_start.lr=1e30")
    assert "the gradient was not finite, so the update was skipped" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


def test_a_users_method_trains_and_a_change_to_it_is_noticed(task, tmp_path):
    code = tmp_path / "mine.py"
    code.write_text((ROOT / "examples/best_of_n.py").read_text())
    own = [f"method.name={code}:BestOfN", "method.keep=2"]
    assert run(task, tmp_path / "run", *own)[-1]["grad_norm"] > 0
    code.write_text(code.read_text() + "\n")
    with pytest.raises(SystemExit, match=r"the contents of method\.name .*mine\.py"):
        run(task, tmp_path / "run", *own)


def test_the_method_in_the_docs_keeps_its_baseline_over_a_resume(task, tmp_path):
    page = (ROOT / "docs/extending.md").read_text()
    (tmp_path / "mine.py").write_text(page.split("## A method")[1].split("```")[1].removeprefix("python"))
    own = [f"method.name={tmp_path}/mine.py:Reinforce", "method.momentum=0.75", "data.val=null"]
    run(task, tmp_path / "run", *own, "run.steps=1")
    first, second = run(task, tmp_path / "run", *own, "run.steps=2")
    assert first["baseline"] == pytest.approx(0.75 * 0.5 + 0.25 * first["reward"]) and first["baseline"] != 0.5
    assert second["baseline"] == pytest.approx(0.75 * first["baseline"] + 0.25 * second["reward"])
    assert second["grad_norm"] > 0


def test_a_methods_metric_may_be_an_array():
    assert metrics.means({"several": np.array([1.0, 2.0]), "one": np.ones(1)}, World()) == {"several": 1.5, "one": 1}


def two_ranks(config, *overrides):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "-m", "care.train", "--config", config, *overrides]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


def test_two_ranks_run_the_builtin_model_and_report_one_ranks_bad_picture_once(tmp_path):
    (tmp_path / "broken.png").write_text("not a picture")
    rows = [{"question": "q", "answer": "a"}, {"question": "q", "answer": "a", "images": ["broken.png"]}]
    val = write_rows(tmp_path / "val.jsonl", rows)
    result = two_ranks("tiny", f"run.dir={tmp_path / 'run'}", "cold_start.steps=0", f"data.val={val}")
    assert result.returncode and result.stderr.count("val.jsonl, line 2: cannot decode") == 1
    assert "[rank0]" not in result.stderr and "[rank1]" not in result.stderr  # these head a worker's traceback


def test_two_ranks_train_the_weights_of_one(task, tmp_path):
    """One rank often has only text, or nothing to train. The second half resumes from a checkpoint of one rank."""
    rows = lines(task.parent / "train.jsonl")[:4] + [{"question": f"Colour {n}?", "answer": "red"} for n in range(4)]
    settings = [f"data.train={write_rows(task.parent / 'mixed.jsonl', rows)}", "data.prompts_per_step=3", "run.steps=6"]
    settings += ["optim.updates_per_step=2", "memory.micro_batch_tokens=40", "optim.lr=1e-5"]
    one = run(task, tmp_path / "one", *settings)
    run(task, tmp_path / "two", *settings, "run.steps=1")
    result = two_ranks(task, f"run.dir={tmp_path / 'two'}", *settings)
    assert result.returncode == 0, result.stderr

    two = lines(tmp_path / "two/metrics.jsonl")
    assert rollouts(tmp_path / "two") == rollouts(tmp_path / "one")
    for name in ("loss", "grad_norm"):
        assert [line.get(name, 0) for line in two] == pytest.approx([line.get(name, 0) for line in one], rel=1e-3)
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=2e-6, rtol=0)
    assert (
        weights(tmp_path / "one")["lm_head.weight"] - weights(task.parent / "base")["lm_head.weight"]
    ).abs().max() > 2e-5


def test_an_undecodable_picture_is_skipped_in_training_and_many_stop_the_run(task, tmp_path, capsys):
    (task.parent / "broken.png").write_text("not a picture")
    good, bad = lines(task.parent / "train.jsonl")[:7], {"question": "q", "answer": "a", "images": ["broken.png"]}
    few = write_rows(task.parent / "few.jsonl", [*good, bad])
    metrics = run(task, tmp_path / "few", f"data.train={few}", "run.steps=2")
    assert [line["skipped_rows"] for line in metrics[1:]] == [1, 1]
    assert capsys.readouterr().err.count("few.jsonl, line 8: cannot decode") == 1
    with pytest.raises(SystemExit, match="6 of 8 training rows have a picture that will not decode"):
        run(task, tmp_path / "many", f"data.train={write_rows(task.parent / 'many.jsonl', good[:2] + [bad] * 6)}")
    with pytest.raises(SystemExit, match=r"few\.jsonl, line 8: cannot decode"):
        evaluate.main(["--model", str(task.parent / "base/model"), "--data", str(few), "--out", str(tmp_path / "eval")])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.lrr=1", "unknown key optim.lrr; the nearest valid one is optim.lr"),
        ("data.train=missing.jsonl", "missing.jsonl, line 1: the picture gone.png does not exist"),
        ("data.val=broken.jsonl", "broken.jsonl, line 2: not valid JSON"),
        ("cold_start.data=answers.jsonl", "answers.jsonl, line 1: SFT and the cold start need a 'reasoning'"),
        ("data.train=index.jsonl", "index.jsonl, line 1: the answer '1' is none of the choices"),
        ("model.path=other", "other: the architecture 'llava' is not supported"),
    ],
)
def test_bad_input_gets_one_message_before_any_training(tmp_path, override, message):
    row = {"question": "q", "answer": "a"}
    write_rows(tmp_path / "missing.jsonl", [row | {"images": ["gone.png"]}])
    write_rows(tmp_path / "answers.jsonl", [row])
    (tmp_path / "broken.jsonl").write_text(json.dumps(row) + "\n{oops\n")
    write_rows(tmp_path / "index.jsonl", [row | {"answer": 1, "choices": ["x", "y"]}])
    (tmp_path / "other").mkdir()
    (tmp_path / "other/config.json").write_text('{"model_type": "llava"}')
    command = [sys.executable, ROOT / "train.py", "--config", "tiny", override]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and not result.stdout and not (tmp_path / "runs").exists()
    assert result.stderr.count("\n") == 1 and message in result.stderr
