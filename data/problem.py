import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from PIL import Image

type ImageSource = Path | Callable[[], Image.Image | bytes]  # a file, a drawing, or a picture inside another file
type Corners = tuple[float, float, float, float]  # x1, y1, x2, y2

OPTIONAL_TEXTS = ("system", "reasoning", "response", "mistake")
AGENT_FIELDS = ("rubrics", "rubric_entities", "rubric_facts", "gold_box")


class DataError(Exception):
    """The message names the file, the row and the cause."""


class RowError(DataError):
    """A fault in one row. Those after it can still be read."""


type Report = Callable[[DataError], None]  # is given each fault; if it returns, the reading goes on


def stop(error: DataError) -> NoReturn:
    raise error from None


class Check(NamedTuple):
    """A short question on what the picture shows."""

    question: str
    answer: str


class Entry(NamedTuple):
    """A page of a generated world. With no URL, it gets one from its title."""

    url: str
    title: str
    text: str
    picture: ImageSource | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    id: str
    question: str
    answer: str  # empty only where a user's own reward, or SFT, does without
    images: tuple[ImageSource, ...] = ()
    choices: tuple[str, ...] | None = None
    aliases: tuple[str, ...] = ()  # other answers that are right too
    system: str | None = None  # the row's own system message
    checklist: tuple[Check, ...] = ()  # what must be seen before the question can be answered

    # For agents. A rule-based judge needs `rubric_entities`; a model does without.
    rubrics: tuple[str, ...] = ()  # one-hop statements about <E0>, which is the answer, <E1>, ...
    rubric_entities: tuple[tuple[str, ...], ...] = ()  # the names of E0, of E1, ...
    rubric_facts: tuple[tuple[str, ...], ...] = ()  # for each rubric, passages of which any one proves it
    gold_box: Corners | None = None  # of the region that `question` describes, in the picture's pixels; zeros if absent
    library: tuple[Entry, ...] = ()  # its generated world, which tools search if the run names no corpus

    # For SFT: either `reasoning`, which is wrapped in the run's answer style, or a whole `response`, used as it is.
    reasoning: str | None = None
    response: str | None = None
    mistake: str | None = None  # a wrong attempt at `reasoning`, from which SFT teaches a repair

    extra: Mapping[str, Any] = field(default_factory=dict)  # the row's other fields
    dataset: str = ""  # the name of its part of a mixture
    weight: float | None = None  # that part's share of the draws; None where every problem is as likely as another
    origin: str = ""  # where it came from, for messages
    order: int = 0  # its place among the problems that all ranks drew in this step

    @property
    def golds(self) -> tuple[str, ...]:
        return (self.answer, *self.aliases)

    @property
    def agent_fields(self) -> dict[str, list[Any]]:
        """Those that the row has, as JSON holds them."""
        present = {name: value for name in AGENT_FIELDS if (value := getattr(self, name))}
        return {name: [list(v) if isinstance(v, tuple) else v for v in value] for name, value in present.items()}

    @property
    def row(self) -> dict[str, Any]:
        """What a user's own reward gets: the file's other columns, and ours under their usual names."""
        return {
            **self.extra,
            **{name: text for name in OPTIONAL_TEXTS if (text := getattr(self, name))},
            **({"checklist": [check._asdict() for check in self.checklist]} if self.checklist else {}),
            **self.agent_fields,
            "id": self.id,
            "question": self.question,
            "answer": self.answer or self.extra.get("answer"),  # one that is not text, such as a box, is kept there
            "aliases": list(self.aliases),
            "choices": self.choices and list(self.choices),
            "images": list(self.images),
        }


def lettered(choices: Sequence[str] | None, form: str = "({}) {}") -> list[str]:
    return [form.format(letter, choice) for letter, choice in zip(string.ascii_uppercase, choices or (), strict=False)]
