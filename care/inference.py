"""A model that only answers: for `eval.py`, and for a local judge."""

from .checkpoint import Checkpoint
from .config import MemoryConfig
from .distributed import World
from .model.chat import Chat
from .model.source import Source
from .model.weights import load_model
from .policy import Policy
from .prompting import PromptConfig
from .sampler import Decoding, Sampler


def frozen_policy(
    source: Source,
    prompt: PromptConfig,
    memory: MemoryConfig,
    max_tokens: int,
    world: World,
    temperature: float = 0,
    top_p: float = 1,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
) -> Policy:
    """A `checkpoint`'s weights, which must have been verified, take the place of the source's."""
    chat = Chat(source, prompt.resolved(source.folder, world.device.type == "cuda"))
    memory = memory.on(world.device)
    model = load_model(chat, world.device, dtype=memory.dtype, lora=checkpoint.base.lora if checkpoint else None)
    model.prepare_for_inference()
    if checkpoint:
        trained = checkpoint.tensors("weights")
        model.follow((name, weight.to(world.device, memory.dtype)) for name, weight in trained.items())
    sampler = Sampler(model, chat.text.stop_ids, memory.sampler_rows, memory.micro_batch_tokens)
    return Policy(chat, sampler, Decoding(max_tokens, temperature, top_p), world, seed)
