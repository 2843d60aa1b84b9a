"""`--dry-run`, its memory plan, and the paper's configs."""

import json
import shutil

import pytest
import torch
from support import Loaded, problem, write_text_model
from test_learner import learner_for

from care import train
from care.config_file import BUNDLED, load_config
from care.loss import Likelihood
from care.memory_plan import plan_memory
from care.model import source
from care.model.lora import Lora
from care.model.weights import empty_model
from care.rollout import Sample

PAPER = sorted(f"paper/{file.stem}" for file in BUNDLED.glob("paper/*.yaml"))
NO_SERVERS = ["backend.search=corpus", "backend.url=null", "backend.open_web=false"]
NO_SERVERS += ["reward.judge=false", "judge.model=null", "judge.url=null"]
LOOKUPS = [*NO_SERVERS, "backend.pictures=null", "method.crop=regions", "method.summaries=false", "data.val=null"]
LOOKUPS += ["data.train=generated:lookups,pictures=1", "cold_start.data=generated:lookups,pictures=1"]
AGENTS = {  # what an agent's recipe needs besides, to take its step offline
    "paper/search_lora_7b": [*LOOKUPS, "cold_start.steps=1"],
    "paper/search_7b": LOOKUPS,
    "paper/asl_7b": [*NO_SERVERS, "data.train=generated:quiz_topics,pictures=1", "data.val=generated:quiz,pictures=1"],
    "paper/visual_search_7b": [*NO_SERVERS, "method.reasoner=cards", "data.train=generated:cards", "data.val=null"],
    "paper/cgrpo_4b": [*NO_SERVERS, "data.train=generated:research,pictures=1", "data.val=null"],
}


def test_it_shows_a_prompt_and_a_plan_and_neither_fetches_weights_nor_writes(qwen, tmp_path, monkeypatch, capsys):
    small_files, fetched = tmp_path / "hub", []
    shutil.copytree(qwen.source.folder, small_files, ignore=shutil.ignore_patterns("*.safetensors"))
    monkeypatch.setattr(source, "_download", lambda path, patterns, **_: fetched.extend(patterns) or small_files)
    settings = ["model.path=some/model", f"run.dir={tmp_path / 'run'}", "prompt.system=Be brief."]
    train.main(["--config", "tiny", "--dry-run", "--gpus", "16", *settings])
    said = capsys.readouterr().out
    assert "system\nBe brief." in said and "<|vision_start|>[16 picture tokens]<|vision_end|>" in said
    assert "each of 16 x cuda, in bf16" in said and "sharded over 8" in said and "estimated peak" in said
    assert fetched == source.SMALL_FILES and not (tmp_path / "run").exists()


def test_it_shows_the_probe_of_a_method_that_asks_checklists(tmp_path, capsys):
    small = ["data.train=generated:tiles,pictures=1", "data.val=null", "cold_start.steps=0", f"run.dir={tmp_path}"]
    for method in "pearl", "grpo":
        train.main(["--config", "lab/pearl", "--dry-run", *small, f"method.name={method}"])
        probe = capsys.readouterr().out.partition("the probe for")[2]
        assert ("<q1>" in probe and "its answer: <a1>" in probe) == (method == "pearl")


def test_it_shows_the_searcher_the_frame_that_a_run_would(tmp_path, capsys):
    small = ["data.train=generated:cards,pictures=2", "data.val=null", "cold_start.steps=0", f"run.dir={tmp_path}"]
    train.main(["--config", "lab/visual_search", "--dry-run", *small, "agent.instructions=null"])
    assert "never to a zoom, " in capsys.readouterr().out


@pytest.mark.parametrize("lora", [None, Lora(4, 8)])
def test_planned_weights_and_moments_are_those_of_a_real_learner(qwen3, lora):
    plan = plan_memory(empty_model(qwen3.source, train_tower=True, lora=lora), load_config("tiny"), 1, True)
    learner = learner_for(qwen3.fresh_model(True, lora=lora))
    learner.set_reference()
    held = {*learner.replica.parameters(), *learner.model.parameters(), *learner.optimizer.state.values()}
    assert sum(plan.always.values()) == sum(tensor.nbytes for tensor in held if tensor.dim())
    assert plan.host == {"KL reference": sum(tensor.nbytes for tensor in learner.reference.values())}


@pytest.mark.parametrize("recompute", [False, True])
def test_planned_activations_cover_those_that_are_kept(tmp_path, recompute):
    loaded = Loaded(write_text_model(tmp_path, "qwen3", num_hidden_layers=24, intermediate_size=256))
    policy, learner = loaded.policy(), learner_for(loaded.fresh_model(), recompute=recompute)
    trace = policy.trace(problem(0), policy.prompt(problem(0)), "why " * 200)
    trace.advantage, kept = 1.0, {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        learner.update([Sample.token_mean(trace, Likelihood())], lr=0.0)
    for weight in learner.trained.values():
        kept.pop(weight.data_ptr(), None)
    rows = len(trace.prompt.ids) + trace.length
    keys = [f"memory.micro_batch_tokens={rows}", f"memory.recompute={recompute}", "data.max_prompt_tokens=1"]
    planned = plan_memory(learner.model, load_config("tiny", keys), 1, False).training["activations"]
    assert 0.9 < planned / sum(kept.values()) < (4 if recompute else 1.3)  # the layer being recomputed is not seen here


@pytest.mark.parametrize("name", PAPER)
def test_each_paper_config_takes_a_step_on_a_small_model(qwen, qwen3, tmp_path, name):
    assert "H100-hours" in (BUNDLED / f"{name}.yaml").read_text() and load_config(name).run.dir == f"runs/{name}"
    model = qwen3 if "qwen3" in name else qwen
    small = [f"model.path={model.source.folder}", "prompt.max_pixels=12544", "sampling.max_tokens=4"]
    small += ["data.train=generated:geometry,pictures=2", "data.val=generated:geometry,pictures=1", "data.val_share=0"]
    train.main(["--config", name, f"run.dir={tmp_path}", "run.steps=1", *small, *AGENTS.get(name, [])])
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["step"] == 1
    assert (tmp_path / "adapter/adapter_model.safetensors").exists() == ("lora" in name)


@pytest.mark.parametrize("size", ["3b", "7b", "qwen3_8b"])
def test_care_follows_its_cold_start_with_the_published_constants(size):
    config = load_config(f"paper/care_{size}")
    assert config.model.path == f"{load_config(f'paper/cold_start_{size}').run.dir}/model"
    assert (config.method.rescue_strength, config.method.reasoning_floor, config.method.negative_scale) == (1, 0, 0.5)
