"""A user's tool in whole runs: a cold start on its traces, then RL on any number of ranks, and across any stop."""

import json
from signal import SIGTERM

import pytest
import yaml
from support import noise
from test_survival import Run
from torch.testing import assert_close

from care.config_file import load_config
from care.errors import InputError

TOOLS = '''
import os, random, signal, time
from pathlib import Path
from care.data import load_image
from care.errors import BackendDown

def look(episode, *, side: int = 40):
    """Its corner."""
    time.sleep(random.SystemRandom().random() / 50)
    orders = Path(__file__).with_name(f"orders-{os.environ['RANK']}")
    what, _, run = orders.read_text().partition(" ") if orders.exists() else ("", "", "")
    if what and any(Path(run).glob("rollouts/*.jsonl")):
        if what == "die":
            raise BackendDown("the index is gone")
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(3600)
    return ["The corner:", load_image(episode.problem.images[0]).crop((0, 0, side, 2 * side))]

def untyped(text): ...
'''
LOOK = '<tool_call>{"name": "look"}</tool_call>'


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """Its model has had the cold start, and so calls the tool, once or twice."""
    folder, rows = tmp_path_factory.mktemp("episodes"), []
    (folder / "tools.py").write_text(TOOLS)
    for index in range(8):
        noise(index).save(folder / f"{index}.png")
        response = LOOK * (1 + index % 3 // 2) + f"<think>So.</think><answer>{index % 2}</answer>"
        rows.append({"question": "Odd?", "answer": str(index % 2), "images": [f"{index}.png"], "response": response})
    (folder / "rows.json").write_text(json.dumps(rows))
    data = str(folder / "rows.json")
    settings = {
        "run": {"steps": 3, "save_every": 0, "val_every": 0, "keep_best": False},
        "model": {"path": "builtin:tiny", "train_tower": True},
        "data": {"train": data, "val": data, "prompts_per_step": 3},
        "method": {"name": "grpo", "group_size": 4},
        "agent": {"tools": f"{folder}/tools.py:look", "side": 56, "max_calls": 2, "call_seconds": 3600},
        "sampling": {"max_tokens": 110},
        "optim": {"lr": 1e-5},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    cold = f"cold_start.data={data}", "cold_start.steps=70", "cold_start.lr=3e-3", "cold_start.prompts_per_step=2"
    Run(folder / "config.yaml", folder / "cold", *cold, "run.steps=0").finish()
    settings["model"]["path"] = str(folder / "cold/model")
    # Another number of ranks moves the edges between tokens by up to 1e-6. About one seed in a hundred draws that near
    # one, and then gets another token; 0 does.
    settings["run"]["seed"] = 1
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return folder / "config.yaml"


@pytest.fixture(scope="module")
def unbroken(config):
    return Run(config, config.parent / "unbroken").finish()


@pytest.fixture
def trouble(config):
    """What the tool on a rank is to do, once the named run has done a step."""
    yield lambda rank, what: (config.parent / f"orders-{rank}").write_text(what)
    for file in config.parent.glob("orders-*"):
        file.unlink()


def outcome(run):
    lines = [{key: value for key, value in line.items() if "seconds" not in key} for line in run.lines()]
    return lines, *map(run.files, ("rollouts/*", "validation/*", "model/*"))


def test_grpo_trains_and_validates_with_a_users_tool(unbroken):
    first, *steps = unbroken.lines()
    assert first["val_calls"] >= 1 and first["val_failed_calls"] == 0 and steps[-1]["val_calls"] >= 1
    assert all(line["calls"] > 0.5 and line["grad_norm"] > 0 and line["sampler_gap"] < 1e-4 for line in steps)
    episodes = unbroken.lines("rollouts/step-000001.jsonl")
    right = next(each for each in episodes if each["correct"] and each["turns"][0].get("tool") == "look")
    assert "<tool_response>\nThe corner:\n<|vision_start|>" in right["response"] and right["ending"] == "reply"
    assert "The corner:" in (unbroken.folder / "report.html").read_text()


@pytest.mark.parametrize("method", ["care", "dapo", "gspo"])
def test_the_other_group_methods_take_a_tool_too(config, tmp_path, method):
    run = Run(config, tmp_path / "run", f"method.name={method}", "run.steps=1", "data.val=null").finish()
    assert run.lines()[-1]["calls"] > 0.5 and run.lines()[-1]["grad_norm"] > 0


def test_pearl_probes_with_no_tools_and_reasons_with_them(config, tmp_path):
    rows = json.loads(config.with_name("rows.json").read_text())
    checklist = [{"question": "Noise?", "answer": "yes"}]
    (file := config.with_name("checked.json")).write_text(json.dumps([row | {"checklist": checklist} for row in rows]))
    keys = (
        "method.name=pearl",
        "method.gate=false",
        "method.reweight=max",
        "method.probe_size=2",
        "method.fill_rounds=1",
    )
    run = Run(config, tmp_path / "run", *keys, f"data.train={file}", "run.steps=1", "data.val=null").finish()
    rollouts = run.lines("rollouts/step-000001.jsonl")
    probes, episodes = ([each for each in rollouts if (each.get("role") == "probe") is kind] for kind in (True, False))
    assert len(probes) == 3 * 2 and not any("turns" in each for each in probes)
    assert len(episodes) == 3 * 4 and all("turns" in each and "perception" in each for each in episodes)
    assert run.lines()[-1]["calls"] > 0.5 and run.lines()[-1]["grad_norm"] > 0


def test_a_signal_does_not_wait_for_a_tool_and_the_run_resumes_bit_for_bit(config, unbroken, trouble):
    run = Run(config, config.parent / "signalled")
    trouble(0, f"hang {run.folder}")
    job = run.start()
    assert job.wait() == [128 + SIGTERM] and "Step 1 is saved" in job.stderr
    trouble(0, "")
    assert outcome(run.finish("agent.threads=1")) == outcome(unbroken)


def test_a_dead_back_end_on_one_rank_saves_and_stops_both_and_two_ranks_equal_one(config, unbroken, trouble):
    run = Run(config, config.parent / "ranks")
    trouble(1, f"die {run.folder}")
    job = run.start(ranks=2)
    assert job.wait() == [1, 1] and job.stderr.count("the index is gone. Step 1 is saved") == 1
    assert "Traceback" not in job.stderr and run.saved() == ["step-000001"]
    trouble(1, "")
    run.finish(ranks=2)
    assert outcome(run)[1:3] == outcome(unbroken)[1:3]
    assert_close(run.weights(), unbroken.weights(), atol=5e-6, rtol=0)


def test_a_tools_code_and_keys_are_held_like_other_plugins(config, unbroken):
    assert "agent.side was 56 and is now 28" in unbroken.refusal("agent.side=28")
    file = config.with_name("tools.py")
    try:
        file.write_text(TOOLS + "# edited")
        assert "the contents of agent.tools" in unbroken.refusal()
    finally:
        file.write_text(TOOLS)
    for overrides, message in [
        (["agent.sdie=3"], "the nearest valid one is agent.side"),
        (["agent.side=wide"], "agent.side: Input should be a valid integer"),
        ([f"agent.tools={file}:look,untyped"], "'text' must be a plain parameter with a type"),
        (["agent.tools=look"], "is not of the form path/to/file.py:function"),
    ]:
        with pytest.raises(InputError, match=message):
            load_config(str(config), overrides)
    assert "method.repair cannot" in unbroken.refusal("method.name=care", "method.repair=true")
