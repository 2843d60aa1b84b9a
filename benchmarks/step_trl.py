"""A step on TRL's GRPOTrainer, at its fastest settings for a CPU."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from PIL import Image
from torch import Tensor
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    TrainerCallback,
)
from transformers.generation.continuous_batching import ContinuousBatchingManager
from trl import GRPOConfig, GRPOTrainer

from benchmarks import workload
from benchmarks.generate import Prescribed, conversation
from benchmarks.turns import Turn
from benchmarks.workload import Counts, Workload
from care.data import load_problems

_PAGE = 64  # tokens in a block of the continuous batcher's cache. Only whole blocks of a prompt are shared


def train(
    turn: Turn, work: Workload, rows: Path, micro_batch: int, cache: str = "dynamic", tower_once: bool = False
) -> None:
    """`cache` is `generate`'s, or `paged` for continuous batching, which takes no pictures.

    The first turn only warms up, and counts nothing.
    """
    model, processor = _load(work)
    dataset = Dataset.from_list(
        [
            {"prompt": conversation(problem.question)}
            | ({"image": Image.open(str(problem.images[0]))} if problem.images else {})
            for problem in load_problems(str(rows), "train")
        ]
    )
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    prompts: list[int] = []
    replies: list[int] = []
    tiles: list[int] = []

    class Counting(GRPOTrainer):
        def _generate_single_turn(self, prompt_ids: list[list[int]], *rest: Any) -> Any:
            completions, *others = super()._generate_single_turn(prompt_ids, *rest)
            prompts[:], replies[:] = map(len, prompt_ids), map(len, completions)
            return completions, *others

    class TakingTurns(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            tiles.clear()
            turn.start()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            assert not tower_once or sum(tiles) == 2 * work.prompts  # to sample, and to train
            turn.end(Counts(prompts, replies, trained, str(model.dtype)))
            self.on_train_begin()

    def reward(completions: list[Any], **_: Any) -> list[float]:
        return workload.rewards(completions)

    micro_batch = work.group_size if tower_once else math.gcd(micro_batch, work.rollouts)
    blocks = work.rollouts * (math.ceil((work.prompt_tokens + work.longest) / _PAGE) + 1)
    config = GRPOConfig(
        output_dir=str(rows.with_name("trl")),
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=work.rollouts // micro_batch,
        num_generations=work.group_size,
        max_completion_length=work.longest,
        cache_implementation="static" if cache == "static" else None,
        use_transformers_continuous_batching=cache == "paged",
        # Left to itself, the cache takes half of the machine's memory.
        transformers_continuous_batching_config={"page_size": _PAGE, "num_blocks": blocks, "max_batch_tokens": 512},
        beta=0.0,
        loss_type="grpo",
        optim="adamw_torch_fused",
        learning_rate=workload.LEARNING_RATE,
        weight_decay=workload.WEIGHT_DECAY,
        lr_scheduler_type="constant",
        max_steps=len(dataset) // work.prompts,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Counting(model, reward, config, dataset, processing_class=processor, callbacks=[TakingTurns()])
    with ExitStack() as patches:
        if tower_once:
            model.model.connector.register_forward_pre_hook(lambda _, inputs: tiles.append(len(inputs[0])))
            patches.enter_context(_each_picture_once(model.model))
        turn.start()
        _warm_up(trainer, work)
        turn.end(None)
        patches.enter_context(_prescribed(model, work, trainer.eos_token_ids))
        trainer.train()


def _warm_up(trainer: Any, work: Workload) -> None:
    """Sample and train one micro-batch of the longest replies, and update.

    That runs each part of a step, and makes the optimizer's state. The rest of a step would repeat it for a minute.
    """
    model, rows = trainer.model.train(), trainer.args.per_device_train_batch_size
    one_batch = replace(work, prompts=1, group_size=rows, shortest=work.longest)
    with _prescribed(model, one_batch, trainer.eos_token_ids), patch.object(trainer, "num_generations", rows):
        batch = trainer._generate_and_score_completions([trainer.train_dataset[0]] * rows)
    trainer.current_gradient_accumulation_steps = 1  # `train` sets it for each step
    trainer.compute_loss(model, batch).backward()
    trainer.create_optimizer().step()
    model.zero_grad()


def _load(work: Workload) -> tuple[Any, Any]:
    path = work.model.path
    if not work.model.reads_pictures:
        return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32), AutoTokenizer.from_pretrained(path)
    model = AutoModelForImageTextToText.from_pretrained(path, dtype=torch.float32)
    for part in (model.model.vision_model, model.model.connector):
        part.requires_grad_(work.train_tower)
    return model, AutoProcessor.from_pretrained(path, do_image_splitting=False, size={"longest_edge": workload.TILE})


@contextmanager
def _prescribed(model: Any, work: Workload, stop_ids: list[int]) -> Iterator[None]:
    """Each reply ends at its length in the workload, by either way of sampling."""
    generate, add_request = model.generate, ContinuousBatchingManager.add_request

    def ending(**inputs: Any) -> Any:
        return generate(**inputs, logits_processor=[Prescribed(work.lengths, stop_ids)])

    def capped(manager: Any, **request: Any) -> Any:
        length = work.lengths[int(request["request_id"].removeprefix("req_")) % work.rollouts]
        return add_request(manager, **request | {"max_new_tokens": length, "eos_token_id": -1})

    with patch.object(model, "generate", ending), patch.object(ContinuousBatchingManager, "add_request", capped):
        yield


@contextmanager
def _each_picture_once(backbone: Any) -> Iterator[None]:
    """Equal pictures in a batch share one pass of the tower. With no shuffle, a micro-batch is one whole group."""
    encode = backbone.get_image_features

    @wraps(encode)  # `generate` reads the signature
    def once(pixel_values: Tensor, pixel_attention_mask: Tensor, **options: Any) -> Any:
        firsts = [next(n for n, other in enumerate(pixel_values) if other.equal(own)) for own in pixel_values]
        distinct = sorted(set(firsts))
        output = encode(pixel_values[distinct], pixel_attention_mask[distinct], **options)
        output.pooler_output = [output.pooler_output[distinct.index(first)] for first in firsts]
        return output

    unshuffled = patch("trl.trainer.grpo_trainer.shuffle_sequence_dict", lambda batch: batch)
    with patch.object(backbone, "get_image_features", once), unshuffled:
        yield
