"""What each turn of a ten-turn episode costs: tokens through the model, and CPU time.

    python -m benchmarks.episode [--model HUB_ID_OR_DIR] [--episodes N] [--said TOKENS] [--result TOKENS]

The model samples freely, and every turn is cut at one length and answered with a result of one length, so turns differ
only in how much went before them. "Without a cache" is what a turn would run if it were a new request.
"""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from care.agent import Agent
from care.config import MemoryConfig
from care.data import Problem
from care.distributed import World
from care.episode import Dialogue
from care.framing import Framing
from care.inference import frozen_policy
from care.model.chat import Chat
from care.model.source import locate
from care.model.vlm import Model
from care.packing import Tokens
from care.prompting import PromptConfig
from care.rollout import Prompt
from care.sampler import Decoding, Request, Sampler
from care.syntax import TagCalls
from care.tools import AgentConfig, Tool
from care.turn_taking import TurnTaking

TURNS = 10


class Turn(NamedTuple):
    """Tokens are for each episode. A turn is the prompt or the result before it, and what is then sampled."""

    length: int  # of the episode at the turn's end
    tokens_added: int  # the last that is sampled is fed back only in the next turn
    tokens_run: float
    seconds: float


class EveryTurn(TagCalls):
    def call_in(self, turn: str) -> tuple[Tool, dict[str, Any]]:
        return self.tools["read"], {"query": turn}


def measure(chat: Chat, model: Model, episodes: int, said: int, result: int) -> list[Turn]:
    def read(query: str) -> str:
        return " the" * result

    rows: list[int] = []
    marks: dict[int, tuple[int, int, float]] = {}  # by turn: the length, the tokens run so far, the clock

    class Timed(Dialogue):
        def ends_turn(self, ids: list[int]) -> bool:
            return len(ids) == said

        def hear(self, ids: list[int], logprobs: list[float], recorded: str | None = None) -> Future[Prompt] | None:
            marks[len(self.episode.calls)] = len(self.whole.ids) + len(ids), sum(rows), time.process_time()
            return super().hear(ids, logprobs)

    def requests() -> Iterator[Request]:
        for number in range(episodes):  # prompts about as long as a result; only the template's opening is shared
            problem = Problem(str(number), chr(ord("a") + number % 26) + read(""), "")
            prompt = chat.prompt(problem)
            dialogue = Timed(Framing(agent, chat), problem, prompt, TURNS * said + 1)
            yield Request(Tokens(prompt, []), [number], None, [dialogue])

    agent = Agent(AgentConfig(max_calls=TURNS - 1, max_result_tokens=result), [read], EveryTurn)
    sampler, every_id = Sampler(model, frozenset(), episodes, 2048), np.arange(model.shape.vocab)
    ready = list(requests())
    chat.result(["The tokenizer for results is made on first use."])
    with model.decoder.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0]))):
        start = 1, 0, time.process_time()
        list(sampler.generate(ready, Decoding(TURNS * said + 1), partial(TurnTaking, every_id, 0)))
    return [
        Turn(after[0], after[0] - before[0], (after[1] - before[1]) / episodes, after[2] - before[2])
        for before, after in pairwise([start, *marks.values()])
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--episodes", type=int, default=1, help="side by side")
    parser.add_argument("--said", type=int, default=32, help="tokens sampled in a turn")
    parser.add_argument("--result", type=int, default=96, help="tokens of a result")
    parser.add_argument("--repeats", type=int, default=3, help="each turn's least time is shown")
    args = parser.parse_args()
    policy = frozen_policy(locate(args.model), PromptConfig(template="{question}"), MemoryConfig(), 1, World())
    policy.replies([Problem("warm-up", "Hello.", "")])
    sizes = args.episodes, args.said, args.result
    runs = [measure(policy.chat, policy.sampler.model, *sizes) for _ in range(args.repeats)]
    turns = [min(alike, key=lambda turn: turn.seconds) for alike in zip(*runs, strict=True)]
    print(f"{'turn':>4}{'tokens added':>14}{'tokens run':>12}{'without a cache':>17}{'CPU seconds':>13}")
    for number, turn in enumerate(turns, 1):
        print(f"{number:4}{turn.tokens_added:14}{turn.tokens_run:12.0f}{turn.length - 1:17}{turn.seconds:13.3f}")
    print(f"tokens run over tokens added: {sum(turn.tokens_run for turn in turns) / (turns[-1].length - 1):.2f}")
    print(f"the last turn's time over the first's: {turns[-1].seconds / turns[0].seconds:.2f}")


if __name__ == "__main__":
    main()
