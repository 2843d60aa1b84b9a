"""The one seam between a method and the loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from ..agent import Agent, AgentSettings
from ..data import Problem, Stream
from ..judge import Judge
from ..loss import Cispo, Sapo, SequenceClip, Term, TokenClip
from ..method_state import MethodState
from ..policy import Policy
from ..rollout import Batch
from ..section import Section
from ..snapshots import Snapshots

Objective = Literal["token_clip", "sequence_clip", "cispo", "sapo"]


class Method(ABC):
    """A method owns sampling, scoring and credit. The learner sees only the `Sample`s that it returns."""

    class Keys(Section):
        """The `method.*` config keys. A subclass extends them with its own."""

        asks_checklists: ClassVar[bool] = False  # then a cold start teaches the form of the answers
        writes_problems: ClassVar[bool] = False  # then `data.train` is optional, and its rows need no answer
        rl_only: ClassVar[tuple[str, ...]] = ()  # keys that change no trace, so a sweep's variants share a cold start
        training_only: ClassVar[tuple[str, ...]] = ()  # keys of free text that an evaluation of its agent does without

        name: str = "care"

    def __init__(self, keys: Any) -> None:
        self.keys = keys

    @classmethod
    def keys_for(cls, section: dict[str, Any]) -> type[Section]:
        """The keys that are valid, given the unchecked `method` section."""
        return cls.Keys

    @property
    def needs_reference(self) -> bool:
        """Whether any of its terms has a KL weight."""
        return getattr(self.keys, "kl", 0) > 0

    def check(self, problems: Sequence[Problem]) -> None:  # noqa: B027 - most methods take any problem
        """Refuse data that this method cannot use. It runs after `agent`, and before the model loads."""

    def mixture(self, problems: list[Problem]) -> list[Problem]:
        """The rows of `data.train` to draw from. A method may leave some out, or give them other weights."""
        return problems

    def agent(self, config: AgentSettings) -> Agent | None:
        """With one, every rollout and trace of the run is an episode. It is asked for once, before the model loads."""
        return Agent(config.agent) if config.agent.tools else None

    def attach(self, policy: Policy, judge: Judge | None) -> None:  # noqa: B027 - most methods need neither yet
        """The model has loaded. Here an agent may be handed the judge, say."""

    @abstractmethod
    def collect(self, policy: Policy, stream: Stream) -> Batch:
        """One step's experience, on this rank."""

    # The rest is for a method that remembers something between steps, or samples with frozen weights.

    def prepare(
        self, train: list[Problem], val: list[Problem], traces: list[Problem]
    ) -> tuple[list[Problem], list[Problem]]:
        """What the stream and the cold start draw from. It runs after `agent`, and before the model loads."""
        return train, traces

    def check_length(self, steps: int) -> None:  # noqa: B027
        """Warn if `run.steps` does not suit its schedule. It runs before the model loads."""

    @property
    def most_snapshots(self) -> int:
        """How many it holds at once, for the plans of memory and disk."""
        return 0

    def start(self, snapshots: Snapshots, state: MethodState | None) -> None:  # noqa: B027
        """Before the first step of a process. If the run resumes, `snapshots` are filled straight after."""

    def end_step(self) -> dict[str, Any]:
        """The update is made. Only here may its state or snapshots change, so that a step which fails leaves no trace.

        It returns further fields for the step's line, the same on every rank.
        """
        return {}

    @property
    def state(self) -> MethodState | None:
        """For a checkpoint."""
        return None

    def wants_validation(self, line: dict[str, Any]) -> bool:
        """Whether the step with this line is validated, whatever `run.val_every` says."""
        return False

    def review(self, policy: Policy, problems: Sequence[Problem], predictions: list[dict[str, Any]]) -> dict[str, Any]:
        """Further fields for a validation's line. All ranks call it, each with all the predictions."""
        return {}


class GroupKeys(Method.Keys):
    """For methods that sample groups and train them by a policy gradient."""

    group_size: int = Field(default=8, ge=2)
    objective: Objective = "token_clip"
    clip_low: float = Field(default=0.2, ge=0, le=1)
    clip_high: float = Field(default=0.2, ge=0)
    dual_clip: float | None = Field(default=None, gt=1)
    cispo_cap: float = Field(default=5, gt=0)
    sapo_positive: float = Field(default=1, gt=0)
    sapo_negative: float = Field(default=1.05, gt=0)
    kl: float = Field(default=0.01, ge=0)

    @property
    def term(self) -> Term:
        if self.objective == "cispo":
            return Cispo(self.cispo_cap, self.kl)
        if self.objective == "sapo":
            return Sapo(self.sapo_positive, self.sapo_negative, self.kl)
        clip = SequenceClip if self.objective == "sequence_clip" else TokenClip
        return clip(self.clip_low, self.clip_high, self.kl, self.dual_clip)
