"""The reference GRPO step, as both sides must do it: fp32, temperature 1, no KL, clipping and AdamW included."""

from collections.abc import Sized
from dataclasses import dataclass
from pathlib import Path

from care.data import generate, load_image

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPTS, GROUP_SIZE = 2, 8
PROMPT_TOKENS, NEW_TOKENS = 124, 64  # exactly; each side counts them, and the run fails if they differ
LEARNING_RATE, WEIGHT_DECAY = 1e-6, 0.01
QUESTION = (
    "Look at the bar chart and describe each bar in turn, with its label, its colour and its value. Then say which "
    "bar is the tallest, which is the shortest, and how far apart those two are. Explain every step you take."
)


@dataclass
class Measurement:
    seconds: list[float]  # per step
    prompt_tokens: list[int]  # the distinct lengths that were seen
    new_tokens: list[int]
    rollouts: int
    trained_weights: int


def write_pictures(folder: Path, steps: int) -> list[Path]:
    """One for every prompt of every step, so that no cache can have seen it."""
    draws = dict.fromkeys(problem.images[0] for problem in generate("charts", "bench", steps * PROMPTS, seed=0))
    files = [folder / f"{index}.png" for index in range(len(draws))]
    for draw, file in zip(draws, files, strict=True):
        load_image(draw).save(file)
    return files


def rewards(rollouts: Sized) -> list[float]:
    """They differ within every group, so that every rollout has a gradient."""
    return [float(index % 2) for index in range(len(rollouts))]
