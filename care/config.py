"""Every config key but the methods' own, which stand beside each method."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .backends import BackendConfig
from .backends.config import FREE_BACKEND_KEYS
from .data.extras import require
from .judge_config import FREE_KEYS, JudgeConfig
from .prompting import PromptConfig
from .reward import RewardConfig
from .section import Section
from .tools import FREE_AGENT_KEYS, AgentConfig

if TYPE_CHECKING:
    import torch


def _mixture(value: Any) -> Any:
    if isinstance(value, list) and not all(isinstance(part, str) for part in value):
        raise ValueError("Each source should be one line of text, such as rows.jsonl,weight=3")
    return " + ".join(value) if isinstance(value, list) else value


Sources = Annotated[str, BeforeValidator(_mixture)]
AGENT_SECTIONS = ("method", "agent", "backend")  # these say what agent a model is
MACHINE_KEYS = (*FREE_AGENT_KEYS, *FREE_BACKEND_KEYS, *FREE_KEYS)  # addresses, threads and time limits


class RunConfig(Section):
    dir: str = Field(default="runs/default", min_length=1)
    seed: int = Field(default=0, ge=0)
    steps: int = Field(default=100, ge=0)
    max_decoded_tokens: int | None = Field(default=None, ge=1)  # the run ends with the step that reaches it
    save_every: int = Field(default=50, ge=0)  # 0: not by steps
    save_minutes: float = Field(default=30, ge=0)  # since the last save; 0: not by the clock
    keep_checkpoints: int = Field(default=2, ge=1)  # the newest; beside them stay the best, and step 0
    keep_best: bool = True  # save whenever `val_accuracy` is the best so far
    accept_new_code: bool = False  # resume although a user's reward or method was edited
    val_every: int = Field(default=50, ge=0)  # 0: only first and last
    show_replies: int = Field(default=3, ge=0)

    @property
    def folder(self) -> Path:
        return Path(self.dir).expanduser()


class ModelConfig(Section):
    path: str = Field(min_length=1)
    train_tower: bool = False
    lora_rank: int = Field(default=0, ge=0)  # 0 trains the decoder whole
    lora_alpha: float = Field(default=32, gt=0)


class DataConfig(Section):
    train: Sources | None = Field(default=None, min_length=1)  # required, unless the method writes its own problems
    val: Sources | None = None
    val_share: float = Field(default=0, ge=0, le=0.5)  # of `train`, held out by picture
    prompts_per_step: int = Field(default=8, ge=1)
    max_prompt_tokens: int = Field(default=4096, ge=1)  # a longer training row is skipped and counted, never cut


class Schedule(Section):
    lr: float = Field(default=1e-6, gt=0)
    warmup_steps: int = Field(default=0, ge=0)
    decay_steps: int = Field(default=0, ge=0)  # its own key, so that changing run.steps changes no earlier step
    decay: Literal["linear", "cosine"] = "linear"
    decay_to: float = Field(default=0.1, ge=0, le=1)

    def rate(self, step: int) -> float:
        """Up in a line to `lr` at `warmup_steps`; down to `decay_to` of it at `decay_steps`, if that is set."""
        warm = min(1.0, step / max(self.warmup_steps, 1))
        decayed = (step - self.warmup_steps) / max(self.decay_steps - self.warmup_steps, 1) if self.decay_steps else 0
        decayed = min(max(decayed, 0), 1)
        if self.decay == "cosine":
            decayed = (1 - math.cos(math.pi * decayed)) / 2
        return self.lr * warm * (1 - (1 - self.decay_to) * decayed)


class ColdStartConfig(Schedule):
    steps: int = Field(default=0, ge=0)
    data: Sources | None = None
    prompts_per_step: int = Field(default=8, ge=1)
    lr: float = Field(default=1e-5, gt=0)
    probes: bool | None = None  # teach the answers to checklists too; by default, if the method asks for them


class SamplingConfig(Section):
    max_tokens: int = Field(default=512, ge=1)
    temperature: float = Field(default=1.0, gt=0)
    top_p: float = Field(default=1.0, gt=0, le=1)


class OptimConfig(Schedule):
    weight_decay: float = Field(default=0.01, ge=0)
    beta1: float = Field(default=0.9, ge=0, lt=1)
    beta2: float = Field(default=0.999, ge=0, lt=1)
    max_grad_norm: float = Field(default=1.0, gt=0)
    updates_per_step: int = Field(default=1, ge=1)
    importance_cap: float | None = Field(default=None, ge=1)  # if set, tokens are weighted for the sampler's gap


class MemoryConfig(Section):
    """These trade memory for speed, and change no result beyond rounding. The defaults here are a CPU's."""

    precision: Literal["fp32", "bf16"] = "fp32"
    sampler_rows: int = Field(default=64, ge=1)
    micro_batch_tokens: int = Field(default=2048, ge=1)
    logit_rows: int = Field(default=512, ge=1)
    recompute: bool = False
    offload_optimizer: bool = False
    shard_ranks: int | None = Field(default=None, ge=1)  # by default, the ranks of a node

    def on(self, device: "torch.device") -> Self:
        """With that device's defaults for the keys that were not set."""
        import torch  # scoring saved responses reads this file, and should not wait for torch

        if device.type != "cuda":
            return self
        is_old = torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False)
        defaults = {"sampler_rows": 512, "micro_batch_tokens": 8192, "logit_rows": 2048, "recompute": True}
        defaults["precision"] = "fp32" if is_old else "bf16"  # type: ignore[assignment]
        return self.model_validate(defaults | self.model_dump(exclude_unset=True))

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        return torch.bfloat16 if self.precision == "bf16" else torch.float32


class TrackersConfig(Section):
    tensorboard: bool = False
    wandb: bool = False
    wandb_project: str = Field(default="care-rl", min_length=1)

    @model_validator(mode="after")
    def _are_installed(self) -> Self:
        for name in ("tensorboard", "wandb"):
            if getattr(self, name):
                require(name, extra=name)
        return self


class Config(Section):
    run: RunConfig = RunConfig()
    model: ModelConfig
    prompt: PromptConfig = PromptConfig()
    data: DataConfig
    cold_start: ColdStartConfig = ColdStartConfig()
    method: Any  # the chosen method's own `Keys`
    sampling: SamplingConfig = SamplingConfig()
    agent: AgentConfig = AgentConfig()
    backend: BackendConfig = BackendConfig()
    reward: RewardConfig = RewardConfig()
    judge: JudgeConfig = JudgeConfig()
    optim: OptimConfig = OptimConfig()
    memory: MemoryConfig = MemoryConfig()
    trackers: TrackersConfig = TrackersConfig()

    @model_validator(mode="after")
    def _has_problems(self) -> Self:
        if not (self.data.train or self.method.writes_problems):
            raise ValueError("data.train is required")
        return self

    @model_validator(mode="after")
    def _cold_start_suits_the_method(self) -> Self:
        if self.cold_start.probes is None:
            self.cold_start = self.cold_start.model_copy(update={"probes": self.method.asks_checklists})
        return self
