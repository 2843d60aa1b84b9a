"""transformers' `generate`: as a side of its own, and held to the workload's lengths for TRL."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, CompileConfig

from benchmarks.turns import Turn
from benchmarks.workload import Counts, Workload
from care.data import load_problems


class Prescribed:
    """A logits processor that ends each row at its length. It writes in place, so it costs the peer next to nothing."""

    def __init__(self, lengths: Sequence[int], stop_ids: Sequence[int], prefilled: Callable[[], None] = lambda: None):
        self.lengths, self.stop_ids, self.prefilled, self.said = torch.tensor(lengths), list(stop_ids), prefilled, 0

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        if not self.said:
            self.prefilled()
        self.said += 1
        logits[:, self.stop_ids] = -torch.inf
        logits[self.lengths == self.said, self.stop_ids[0]] = 1e9
        return logits


def conversation(question: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": question}]


def decode(turn: Turn, work: Workload, rows: Path, cache: str = "dynamic", compiled: bool = False) -> None:
    """The clock starts when the first token's logits are there."""
    model = AutoModelForCausalLM.from_pretrained(work.model.path, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(work.model.path)
    stop, problems = tokenizer.eos_token_id, iter(load_problems(str(rows), "train"))
    settings: dict[str, Any] = {
        "do_sample": True,
        "top_k": 0,  # the default of 50 is another distribution, and more work
        "max_new_tokens": work.longest,
        "num_return_sequences": work.group_size,
        "eos_token_id": stop,
        "pad_token_id": stop,
        "cache_implementation": cache,
    }
    if compiled:
        settings["compile_config"] = CompileConfig(mode="default")
        settings["compile_config"]._compile_all_devices = True  # a CPU is not among its own

    while True:
        turn.start()
        chats = [conversation(next(problems).question) for _ in range(work.prompts)]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_tensors="pt", return_dict=True)
        with torch.inference_mode():
            ending = Prescribed(work.lengths, [stop], turn.restart_clock)
            ids = model.generate(**inputs, **settings, logits_processor=[ending])
        prompt = inputs["input_ids"].shape[1]
        replies = [reply.index(stop) + 1 for reply in ids[:, prompt:].tolist()]
        turn.end(Counts([prompt] * len(ids), replies, 0, str(model.dtype)))
