"""Any number of ranks and nodes trains the same weights."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import rank_worker
import torch
from safetensors.torch import load_file
from support import noise, problem
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from care.batching import _micro_batch, _padding
from care.config import MemoryConfig, OptimConfig
from care.distributed import World
from care.errors import InputError
from care.learner import Learner
from care.loss import Likelihood
from care.model.lora import Lora
from care.rollout import Sample
from care.sharding import shard_size

WORKER = Path(rank_worker.__file__)


@pytest.fixture(scope="module")
def config(qwen3, tmp_path_factory):
    """Rows with no picture, one and two, of very different lengths."""
    folder, rows = tmp_path_factory.mktemp("ranks"), []
    for index in range(9):
        noise(index, (40 + 15 * index, 70)).save(folder / f"{index}.png")
        images = [f"{(index + other) % 9}.png" for other in range(index % 3)]
        question = f"Question {index}?" + " And why?" * (index * 7 % 9)
        rows.append({"question": question, "images": images, "flat": index % 4 == 1, "response": f"It is {index}."})
    (folder / "rows.json").write_text(json.dumps(rows))
    settings = {
        "model": {"path": str(qwen3.source.folder)},
        "data": {"train": str(folder / "rows.json"), "prompts_per_step": 6},
        "method": {"name": "grpo", "group_size": 3},
        "reward": {"function": f"{WORKER}:reward"},
        "sampling": {"max_tokens": 6},
        "memory": {"micro_batch_tokens": 150},
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    return folder / "config.yaml"


def launch(config, nodes, ranks):
    out = config.parent / f"{nodes}x{ranks}"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={ranks}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    launchers = (
        [[*torchrun, f"--node-rank={node}"] for node in range(nodes)] if nodes * ranks > 1 else [[sys.executable]]
    )
    options = {"env": os.environ | {"OMP_NUM_THREADS": "1"}, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*launcher, WORKER, config, out], **options) for launcher in launchers]
    try:
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.terminate()
    return {
        name: (json.loads((out / f"{name}.json").read_text()), load_file(out / f"{name}.safetensors"))
        for name in rank_worker.SETTINGS
    }


@pytest.fixture(scope="module")
def alone(config):
    return launch(config, 1, 1)


@pytest.mark.parametrize(("nodes", "ranks"), [(1, 2), (1, 3), (2, 2)])
def test_ranks_and_nodes_train_the_weights_of_one_process(config, alone, nodes, ranks):
    results = launch(config, nodes, ranks)
    for name, (record, changes) in results.items():
        expected, expected_changes = alone[name]
        tolerance = 0.05 if name == "bf16" else 1e-3
        assert record["replies"] == expected["replies"] and record["skipped"] == [True] * nodes * ranks
        for line, expected_line in zip(record["lines"], expected["lines"], strict=True):
            assert line == pytest.approx(expected_line, rel=tolerance, abs=1e-6), name
        ours, theirs = (torch.cat([each[key].flatten() for key in changes]) for each in (changes, expected_changes))
        assert theirs.abs().max() > 1e-5 and (ours - theirs).norm() < 2 * tolerance * theirs.norm(), name
        assert any(key.startswith("tower") for key in changes) == (name != "lora")
        # Sharded within a node, and not across.
        assert record["held"] == sum(change.chunk(ranks)[0].numel() for change in changes.values())
    assert sum(record["moved"] for record, _ in results.values()) > 0  # some were balanced onto another rank


class Collectives(TorchDispatchMode):
    """Each one's name and sizes. On a mismatch NCCL hangs, or mixes up gradients."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace == "c10d":
            self.calls.append((operation.name(), [x.numel() for x in tree_leaves(args) if torch.is_tensor(x)]))
        return operation(*args, **kwargs or {})


@pytest.fixture
def first_of_four(monkeypatch):
    """Of two nodes of two, whose collectives move nothing."""
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
    monkeypatch.setattr(World, "gather", lambda self, value: [value] * self.size)
    yield World(0, 4)
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("lora", [None, Lora(4, 8)])
@pytest.mark.parametrize("train_tower", [False, True])
def test_pictures_text_and_padding_make_the_same_collectives(small, first_of_four, train_tower, lora):
    model, policy = small.fresh_model(train_tower, lora=lora), small.policy()
    weights, memory = dict(model.named_parameters()), MemoryConfig(recompute=True, shard_ranks=2)
    learner = Learner(model, lambda name, _: weights[name], OptimConfig(), memory, first_of_four)
    traces = [policy.trace(each, policy.prompt(each), "Four.") for each in map(problem, range(3))]
    micros = [_micro_batch([Sample.token_mean(replace(trace, advantage=1.0), Likelihood())]) for trace in traces]
    seen = []
    for micro in [*micros, _padding()]:
        with Collectives() as collectives:
            learner._backward(micro, {"likelihood": 1.0}, {})
        seen.append(collectives.calls)
    assert len({name for name, _ in seen[0]}) == 3  # gathered, scattered, and summed across nodes
    assert seen == [seen[0]] * 4


def test_weights_are_sharded_within_equal_nodes_and_otherwise_over_all():
    assert shard_size([4] * 8, None) == 4 and shard_size([4] * 8, 8) == 8 and shard_size([2, 2, 1], None) == 3
    with pytest.raises(InputError, match="does not divide the 8 ranks"):
        shard_size([4] * 8, 3)
