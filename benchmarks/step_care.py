"""The reference step on care-rl, through the trainer that `train.py` uses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import workload
from care.advantage import z_scores
from care.config_file import load_config
from care.distributed import World
from care.files import json_lines
from care.plan import make_plan
from care.rollout import Rollout
from care.trainer import Trainer


def advantage(group: Sequence[Rollout]) -> np.ndarray:
    return z_scores(workload.rewards(group), ddof=1)


def measure(pictures: list[Path], steps: int, train_tower: bool, folder: Path) -> workload.Measurement:
    rows = folder / "rows.jsonl"
    rows.write_text(
        json_lines({"question": workload.QUESTION, "answer": "0", "images": [str(file)]} for file in pictures)
    )
    settings = {
        "run": {"dir": str(folder / "run")},
        "model": {"path": workload.MODEL, "train_tower": train_tower},
        "prompt": {"template": "{question}", "max_pixels": 512 * 512},
        "data": {"train": str(rows), "prompts_per_step": workload.PROMPTS},
        "method": {"name": "grpo", "advantage": f"{__file__}:advantage", "group_size": workload.GROUP_SIZE, "kl": 0},
        "sampling": {"max_tokens": workload.NEW_TOKENS},
        "optim": {"weight_decay": workload.WEIGHT_DECAY},
    }
    (folder / "config.yaml").write_text(json_lines([settings]))
    plan = make_plan(load_config(str(folder / "config.yaml")), World())
    trainer = Trainer(plan, World())
    trainer.sampler.stop_ids = frozenset()  # every reply runs to the cap

    seconds, lengths = [], []
    for step in range(1, steps + 1):
        batch, line = trainer.step(plan.method, trainer.stream, step, workload.LEARNING_RATE)
        assert line["grad_norm"] > 0 and all(sample.rollout.advantage for sample in batch.samples)
        seconds.append(line["seconds"])
        lengths += [(len(sample.rollout.prompt.ids), sample.rollout.length) for sample in batch.samples]
    prompt_tokens, new_tokens = (sorted(set(column)) for column in zip(*lengths, strict=True))
    trained = sum(weight.numel() for weight in trainer.learner.trained.values())
    return workload.Measurement(seconds, prompt_tokens, new_tokens, len(lengths), trained)
