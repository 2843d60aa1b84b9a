import re
from pathlib import Path

import pytest
import torch

from care.config import MemoryConfig, Schedule
from care.config_file import bundled_configs, load_config
from care.errors import InputError

EXAMPLES = Path(__file__).parents[1] / "examples"
MINIMAL = "model: {path: m}\ndata: {train: t}\n"


def from_text(tmp_path, text, *overrides):
    (tmp_path / "c.yaml").write_bytes(text.encode())
    return load_config(str(tmp_path / "c.yaml"), overrides)


def test_defaults_and_overrides(tmp_path):
    text = "\ufeff" + (MINIMAL + "optim:\n  lr: 1e-6\nrun:\n").replace("\n", "\r\n")
    config = from_text(tmp_path, text, "run.dir=007", "prompt.template={question} # a: b", "model.train_tower=true")
    assert (config.optim.lr, config.run.dir, config.prompt.template) == (1e-6, "007", "{question} # a: b")
    assert config.model.train_tower and config.cold_start.steps == 0
    assert (config.method.name, config.method.reasoning_floor, config.method.rescue_strength) == ("care", 0.5, 0)


@pytest.mark.parametrize("name", bundled_configs())
@pytest.mark.parametrize("method", ["care", "grpo", "sft"])
def test_bundled_configs_take_any_method(name, method):
    assert load_config(name, [f"method.name={method}"]).method.name == method


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["run.stesp=3"], "command line: unknown key run.stesp; the nearest valid one is run.steps"),
        (["otpim.lr=1"], "unknown key otpim.lr; the nearest valid one is optim.lr"),
        (["run.temperature=1"], "the nearest valid one is sampling.temperature"),
        (["method.negative=3"], "the nearest valid one is method.negatives"),
        (["method.name=grpo", "method.negatives=3"], "unknown key method.negatives"),
        (["method.name=gpro"], "there is no method 'gpro'; the nearest is grpo"),
        (["steps=3"], "not of the form section.key=value, such as run.steps=3"),
        (["run.steps=many"], "run.steps: Input should be a valid integer"),
        (["optim.lr=nan"], "optim.lr: Input should be a finite number"),
        (["sampling.top_p=2"], "sampling.top_p: Input should be less than or equal to 1, not '2'"),
        (["prompt.style=box"], "prompt.style: Input should be 'tags' or 'boxed'"),
        (["prompt.template=Hello"], "prompt.template: Input should hold {question} once"),
        (["method.negatives=7"], "method.nearest (6) should be at least method.negatives (7)"),
        (["cold_start.data=null"], "cold_start.data must name traces"),
        (["method.name=gone.py:Mine"], "the file gone.py does not exist"),
        ([f"method.name={EXAMPLES}/best_of_n.py:Best"], "does not define 'Best'; it defines BestOfN"),
        ([f"method.name={EXAMPLES}/rank_advantage.py:by_rank"], "not a subclass of care.methods.Method"),
        ([f"method.name={EXAMPLES}/best_of_n.py:BestOfN", "method.kep=1"], "the nearest valid one is method.keep"),
        (
            ["method.name=grpo", f"method.advantage={EXAMPLES}/rank_advantage.py:by_rank", "method.brevty=1"],
            "the nearest valid one is method.brevity",
        ),
    ],
)
def test_a_bad_override_is_named(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config("tiny", overrides)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("class Keys: tries: int = 4", "mine.py:Mine must declare its keys as `class Keys(Method.Keys)`"),
        ("def colect(self, policy, stream): ...", "must define `collect(self, policy, stream)`"),
        ("collect = state = lambda self: None", "must make `state` a @property"),
        ("collect = needs_reference = lambda self: False", "must make `needs_reference` a @property"),
    ],
)
def test_a_slip_in_a_users_method_is_named_before_it_trains(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(f"from care.methods import Method\nclass Mine(Method):\n    {body}\n")
    with pytest.raises(InputError, match=re.escape(message)):
        load_config("tiny", [f"method.name={tmp_path}/mine.py:Mine"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {pth: m}\ndata: {train: t}", "c.yaml: unknown key model.pth; the nearest valid one is model.path"),
        ("data: {train: t}", "model.path is required"),
        (MINIMAL + "run: {steps: yes}", "run.steps: Input should be a number"),
        (MINIMAL + "data: {val: v}", "line 3: not valid YAML: data appears twice"),
        (MINIMAL + "run: [", "not valid YAML"),
        (MINIMAL + "run.steps: 3", "run.steps is not a section"),
        (MINIMAL + "run: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "a config is a YAML mapping"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        from_text(tmp_path, text)


def test_an_unknown_name_lists_the_bundled_ones():
    with pytest.raises(InputError, match="quickstart, tiny"):
        load_config("tniy")


def test_the_rate_warms_up_and_decays():
    optim = load_config("tiny", ["optim.lr=1", "optim.warmup_steps=2", "optim.decay_steps=12"]).optim
    assert [optim.rate(step) for step in (1, 2, 7, 12, 99)] == pytest.approx([0.5, 1, 0.55, 0.1, 0.1])
    assert load_config("tiny", ["optim.lr=1"]).optim.rate(99) == 1


def test_a_config_extends_a_neighbour_or_a_bundled_one_and_may_switch_the_method(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: tiny\nrun: {seed: 3}\nmethod: {kl: 0.5}")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\nrun: {steps: 7}\nmethod: {name: grpo}")
    config = load_config(str(tmp_path / "mine.yaml"), ["optim.lr=0.5"])
    assert (config.run.seed, config.run.steps, config.run.dir, config.optim.lr) == (3, 7, "runs/tiny", 0.5)
    assert (config.method.name, config.method.kl) == ("grpo", 0.5)
    for base, message in [("mine.yaml", "leads in a circle"), ("gone.yaml", "extends: gone.yaml: no such config")]:
        (tmp_path / "base.yaml").write_text(f"extends: {base}")
        with pytest.raises(InputError, match=message):
            load_config(str(tmp_path / "mine.yaml"))


def test_schedules():
    keys = {"lr": 1, "warmup_steps": 2, "decay_steps": 6, "decay_to": 0}
    line, cosine = Schedule(**keys), Schedule(**keys, decay="cosine")
    assert [line.rate(step) for step in (1, 2, 3, 4, 6, 9)] == [0.5, 1, 0.75, 0.5, 0, 0]
    assert [cosine.rate(step) for step in (1, 2, 3, 4, 6, 9)] == pytest.approx([0.5, 1, 0.85355, 0.5, 0, 0], abs=1e-5)


def test_memory_keys_that_were_set_win_over_a_gpus_defaults():
    memory = MemoryConfig(sampler_rows=64).on(torch.device("cuda"))
    assert (memory.sampler_rows, memory.recompute, memory.dtype) == (64, True, torch.bfloat16)


def test_a_list_of_sources_is_a_mixture_in_a_file_and_on_the_command_line(tmp_path):
    config = from_text(tmp_path, "model: {path: m}\ndata: {train: [a, b]}", "data.val=[c, d]")
    assert (config.data.train, config.data.val) == ("a + b", "c + d")
    with pytest.raises(InputError, match=r"data\.train: Each source should be one line"):
        from_text(tmp_path, "model: {path: m}\ndata: {train: [{path: a}]}")


def test_a_plugin_imports_its_neighbour(tmp_path):
    (tmp_path / "beside_my_reward.py").write_text("LIMIT = 7")
    (tmp_path / "r.py").write_text("from beside_my_reward import LIMIT\ndef f(response, row, *, limit=LIMIT): ...")
    assert from_text(tmp_path, MINIMAL, f"reward.function={tmp_path}/r.py:f").reward.limit == 7
