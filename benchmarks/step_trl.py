"""The reference step on TRL's GRPOTrainer, at its fastest settings for a CPU."""

import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks import workload

MICRO_BATCH = 4


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter())

    on_step_end = on_train_begin


def measure(pictures: list[Path], steps: int, train_tower: bool, folder: Path) -> workload.Measurement:
    model = AutoModelForImageTextToText.from_pretrained(workload.MODEL, dtype=torch.float32)
    for part in (model.model.vision_model, model.model.connector):
        part.requires_grad_(train_tower)
    processor = AutoProcessor.from_pretrained(workload.MODEL, do_image_splitting=False, size={"longest_edge": 512})
    prompt = [{"role": "user", "content": workload.QUESTION}]
    dataset = Dataset.from_list([{"prompt": prompt, "image": Image.open(file)} for file in pictures])
    prompt_tokens: set[int] = set()
    generate = model.generate

    def counting_generate(**inputs: Any) -> Any:
        prompt_tokens.add(inputs["input_ids"].shape[1])
        return generate(**inputs)

    model.generate = counting_generate
    new_tokens: list[int] = []

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        new_tokens.extend(map(len, completion_ids))
        return workload.rewards(completion_ids)

    config = GRPOConfig(
        output_dir=str(folder / "run"),
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        per_device_train_batch_size=MICRO_BATCH,
        gradient_accumulation_steps=workload.PROMPTS * workload.GROUP_SIZE // MICRO_BATCH,
        num_generations=workload.GROUP_SIZE,
        max_completion_length=workload.NEW_TOKENS,
        # As on our side, a picture's placeholder cannot be sampled; here it would end the run.
        generation_kwargs={"min_new_tokens": workload.NEW_TOKENS, "suppress_tokens": [model.config.image_token_id]},
        beta=0.0,
        loss_type="grpo",
        optim="adamw_torch_fused",
        learning_rate=workload.LEARNING_RATE,
        weight_decay=workload.WEIGHT_DECAY,
        lr_scheduler_type="constant",
        max_steps=steps,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    clock = Clock()
    GRPOTrainer(model, reward, config, dataset, processing_class=processor, callbacks=[clock]).train()
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    seconds = [end - start for start, end in pairwise(clock.times)]
    return workload.Measurement(seconds, sorted(prompt_tokens), sorted(set(new_tokens)), len(new_tokens), trained)
