"""Run by test_ranks.py on any number of ranks: a few steps of each setting, in one launch."""

import json
import math
import sys
import zlib
from pathlib import Path

from safetensors.torch import save_file

from care.config_file import load_config
from care.distributed import joined
from care.plan import make_plan
from care.sharding import local, whole
from care.trainer import Trainer

SETTINGS = {
    "tower": ["model.train_tower=true", "method.kl=0.1", "optim.updates_per_step=2", "data.prompts_per_step=7"],
    # Two problems leave a third rank with none, and a flat reward leaves others with no gradient.
    "lora": ["model.lora_rank=4", "method.kl=0", "data.prompts_per_step=2", "memory.offload_optimizer=true"],
    "lora_and_tower": ["model.lora_rank=4", "model.train_tower=true", "memory.recompute=true"],
    "bf16": ["method.name=sft", "model.train_tower=true", "memory.precision=bf16", "memory.recompute=true"],
}


def reward(response, row):
    value = 0 if row["flat"] else zlib.crc32(response.encode()) % 100 / 100
    return value, value > 0.5


def run(config, out, world):
    for name, overrides in SETTINGS.items():
        plan = make_plan(load_config(str(config), [f"run.dir={out / 'unused'}", *overrides]), world)
        trainer, lines, replies, received = Trainer(plan, world), [], [], []
        learner = trainer.learner
        start = {key: whole(weight.detach()).clone() for key, weight in learner.trained.items()}

        def backward(micro, *rest, plain=learner._backward, received=received):
            received += [not sample.rollout.problem.question for sample in micro.samples]
            return plain(micro, *rest)

        learner._backward = backward
        for step in range(1, 5):
            batch, line = trainer.step(plan.method, trainer.stream, step, 1e-5)
            lines.append({key: line.get(key, 0) for key in ("loss", "grad_norm", "kl")})
            replies += sorted(world.concat([(rollout.problem.id, rollout.text) for rollout in batch.rollouts]))
        # An infinite gradient on one rank. The changes below show that no rank stepped.
        trainer.stream.start_step()
        batch = plan.method.collect(trainer.policy, trainer.stream)
        if world.rank == world.gather(bool(batch.samples)).index(True):
            batch.samples[0].rollout.advantage = math.inf
        skipped = world.concat(learner.update(batch.samples, 1e-2)["skipped_updates"])
        changes = {key: whole(weight.detach()) - start[key] for key, weight in learner.trained.items()}
        held = sum(local(weight).numel() for weight in learner.trained.values())
        record = {"lines": lines, "replies": replies, "moved": sum(world.concat(received)), "held": held}
        record["skipped"] = skipped
        if world.is_main:
            out.mkdir(exist_ok=True)
            save_file(changes, out / f"{name}.safetensors")
            (out / f"{name}.json").write_text(json.dumps(record))


if __name__ == "__main__":
    with joined() as world:
        run(Path(sys.argv[1]), Path(sys.argv[2]), world)
