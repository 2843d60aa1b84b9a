"""How a problem is put to the model, and how a reply is laid out. It is saved with the weights, for evaluation."""

from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError, field_validator

from .data.problem import Problem, lettered
from .errors import InputError
from .section import Section, first_fault
from .verifiers import THINK_OPEN, Style, close_reply, numbered

SETTINGS_FILE = "care_prompt.json"
_QUESTION, _PICTURE = "{question}", "<image>"
_MARKS: dict[Style, str] = {"tags": "<answer>", "boxed": "\\boxed{}"}
_HEADING = "## Exact Answer"  # a researcher's form, which CaRR's rows ask for themselves
_TEMPLATES = {
    "tags": "{question}\nThink in <think></think>, then answer in <answer></answer>.",
    "boxed": "{question}\nThink in <think></think>, then put the answer in \\boxed{}.",
}


class PromptConfig(Section):
    system: str | None = None
    style: Style = "tags"
    template: str | None = None  # by default, the instruction for the style
    repair_cue: str = Field(
        default=" Wait, that has a mistake. Find it, fix it and derive again, briefly:", min_length=1
    )
    probe_template: str = (
        "{question}\nAnswer each question in a few words, as <a1>answer</a1><a2>answer</a2> and so on."
    )
    min_pixels: int = Field(default=56 * 56, ge=1)
    max_pixels: int | None = Field(default=None, ge=56 * 56)  # by default, what suits the device

    @field_validator("template", "probe_template")
    @classmethod
    def _has_question(cls, template: str | None) -> str | None:
        if template is not None and template.count(_QUESTION) != 1:
            raise ValueError(f"Input should hold {_QUESTION} once")
        return template

    def resolved(self, model_folder: Path, on_gpu: bool) -> Self:
        """Keys that were set win over those saved with the model, which win over the defaults."""
        file, saved = model_folder / SETTINGS_FILE, {}
        if file.exists():
            try:
                saved = self.model_validate_json(file.read_bytes()).model_dump()
            except ValidationError as error:
                raise InputError(f"{file}: {first_fault(error)}") from None
        settings = self.model_validate(saved | self.model_dump(exclude_unset=True))
        settings.max_pixels = settings.max_pixels or (2048 * 2048 if on_gpu else 512 * 512)
        if settings.template in (None, *_TEMPLATES.values()):  # a default goes with the style, and is saved in words
            settings.template = _TEMPLATES[settings.style]
        return settings

    def user_turn(self, problem: Problem) -> list[str]:
        """The texts before, between and after the pictures, which come first unless an `<image>` places each."""
        question = "\n".join([problem.question, *lettered(problem.choices, "{}. {}")])
        count = len(problem.images)
        texts = question.split(_PICTURE)
        if len(texts) != count + 1:  # markers that cannot be paired with the pictures place none of them
            texts = [""] * count + ["".join(texts).strip() if count else question]
        before, after = (self.template or _TEMPLATES[self.style]).split(_QUESTION)
        if _styles_named(problem.system, problem.question):  # a second instruction would double or contradict its own
            before, after = ("" if _styles_named(text) else text for text in (before, after))
        if _styles_named(problem.system, problem.question) or _HEADING in f"{problem.system} {problem.question}":
            before, after = ("" if _HEADING in text else text for text in (before, after))
        if before.strip() not in question:
            first = next(index for index, text in enumerate(texts) if text or index == count)
            texts[first] = before + texts[first]
        if after.strip() not in question:
            texts[-1] += after
        return texts

    def reply(self, problem: Problem) -> str:
        """The reply that a problem's trace stands for."""
        return problem.response or THINK_OPEN + self.after_opening(problem)

    def after_opening(self, problem: Problem) -> str:
        return f"{problem.reasoning}{close_reply(problem.answer, style_for(problem, self.style))}"


def probe_of(problem: Problem) -> Problem:
    """A problem's checklist, as one question on the same pictures. It goes into `probe_template`."""
    questions, answers = zip(*problem.checklist, strict=True)
    return replace(problem, question=numbered("q", questions), answer=numbered("a", answers), choices=None, aliases=())


def style_for(problem: Problem, default: Style) -> Style:
    """A row that asks for one style itself is held to that one."""
    named = _styles_named(problem.system, problem.question)
    return named[0] if len(named) == 1 else default


def _styles_named(*texts: str | None) -> list[Style]:
    return [style for style, mark in _MARKS.items() if any(mark in text for text in texts if text)]
