"""ASL's three roles (arXiv 2510.14253). They are one agent with one tool, and only the prompt tells them apart.

The solver gets the bare question. Every role ends with an `<answer>`: the judge's is its verdict, and the generator's
follows the `<question>` that it answers.
"""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import ValidationInfo, field_validator

from ..data import DataError, Problem
from ..rollout import Rollout
from ..section import Section
from ..verifiers import SEARCH_TURNS, verify_search
from ..verifiers.reply import ANSWER_CLOSE, ANSWER_OPEN, tagged

ROLES = GENERATOR, JUDGE, SOLVER = "generator", "judge", "solver"
FLAGS = HARDER, EASIER = "HARDER", "EASIER"
MAX_QUESTION, MAX_ANSWER = 600, 200  # characters. They bound the prompts of the roles that come next

_FIELD = re.compile(r"\{(\w+)\}")
_QUESTION = re.compile(rf"<question>(.*?)</question>\s*{ANSWER_OPEN}", re.DOTALL)
_TAG = re.compile(r"</?\w+>")
_VERDICTS = {"correct": True, "incorrect": False}
_FIELDS = {  # those that a prompt must have, and those that it may
    "generator_prompt": ({"topic"}, {"topic"}),
    "meta_prompt": ({"flag"}, {"flag", "topic", "question", "answer"}),
    "judge_prompt": ({"question", "answer"}, {"question", "answer"}),
}
_HOW_TO_ASK = (
    "Search first. The question must stand alone and have one short answer, which your results state and the question "
    "does not. End with <question>the question</question><answer>its answer</answer>."
)


class Example(NamedTuple):
    """What a meta prompt is made of."""

    question: str
    answer: str
    flag: str


class Wording(Section):
    generator_prompt: str = "Write a question about {topic}. " + _HOW_TO_ASK
    meta_prompt: str = (
        "An earlier question was: {question}\nIts answer: {answer}\nWrite a new one that is {flag}, about {topic}. "
    ) + _HOW_TO_ASK
    judge_prompt: str = (
        "Question: {question}\nProposed answer: {answer}\n"
        "Check the proposed answer by searching. End with <answer>correct</answer> or <answer>incorrect</answer>."
    )

    @field_validator(*_FIELDS)
    @classmethod
    def _has_its_fields(cls, prompt: str, info: ValidationInfo) -> str:
        needed, allowed = _FIELDS[str(info.field_name)]
        if not needed <= set(_FIELD.findall(prompt)) <= allowed:
            must, may = (", ".join(f"{{{name}}}" for name in sorted(names)) for names in (needed, allowed))
            raise ValueError(f"Input should hold {must}, and no field but {may}")
        return prompt

    def asking(self, topic: Problem, example: Example | None) -> Problem:
        prompt, fields = (self.meta_prompt, example._asdict()) if example else (self.generator_prompt, {})
        return replace(topic, question=_filled(prompt, topic=topic.question, **fields))

    def judging(self, problem: Problem, candidate: str) -> Problem:
        """With no gold in it."""
        question = _filled(self.judge_prompt, question=problem.question, answer=candidate)
        return replace(problem, question=question, answer="", aliases=())

    def trace(self, row: Problem) -> Problem:
        """A cold start's row, with the prompt of its `role`."""

        def field(name: str, among: tuple[str, ...] = (), default: str | None = None) -> str:
            value: Any = row.extra.get(name)
            text = default if value in (None, "") else str(value).strip()
            if not text or (among and text not in among):
                wanted = " or ".join(among) or "text"
                raise DataError(f"{row.origin}: this trace needs a field {name!r} with {wanted}, not {value!r:.60}")
            return text

        role = field("role", ROLES, default=SOLVER)
        if role == JUDGE:
            return replace(self.judging(row, field("candidate")), answer=row.answer)
        if role == GENERATOR and row.extra.get("flag"):
            return self.asking(row, Example(field("example_question"), field("example_answer"), field("flag", FLAGS)))
        return self.asking(row, None) if role == GENERATOR else row


def answer_of(rollout: Rollout) -> str | None:
    """None if it was cut off, forged a result, or gave no plain answer."""
    assert rollout.episode
    return plain_answer(SEARCH_TURNS.answer(rollout.episode.turns)) if rollout.stopped else None


def plain_answer(text: str | None) -> str | None:
    """On one line, if it is short and has no tag."""
    return _plain(text, MAX_ANSWER)


def question_of(rollout: Rollout) -> str | None:
    """The one that stands straight before the answer."""
    assert rollout.episode
    reply = rollout.episode.reply.rpartition("</reason>")[2]
    found = _QUESTION.search(reply) if reply.count("<question>") == 1 else None
    return _plain(found[1], MAX_QUESTION) if found else None


def questions_in(row: Problem) -> list[tuple[str, str]]:
    """Each question that a row or a trace of any role holds, with each answer that it gives to it."""
    reply, extra = row.response or "", {name: str(value) for name, value in row.extra.items() if value is not None}
    said = [text.partition(ANSWER_CLOSE)[0] for text in reply.split(ANSWER_OPEN)[1:]][-1:]
    answers = [row.answer, *row.aliases, extra.get("candidate", ""), *said]
    pairs = [(question, answer) for question in (row.question, *_QUESTION.findall(reply)) for answer in answers]
    return [*pairs, (extra.get("example_question", ""), extra.get("example_answer", ""))]


def verdict_of(answer: str | None) -> bool | None:
    """The whole answer must be one of the two words, so "not correct" and "partly correct" are no verdict."""
    return _VERDICTS.get((answer or "").lower().removesuffix("."))


def is_right(answer: str | None, problem: Problem) -> bool:
    """The rule verifier."""
    return verify_search([tagged(answer or "")], problem.golds, problem.choices).correct


def _plain(text: str | None, limit: int) -> str | None:
    line = " ".join((text or "").split())
    return line if 0 < len(line) <= limit and line.isprintable() and not _TAG.search(line) else None


def _filled(prompt: str, **fields: str) -> str:
    """In one pass, so that braces in a model's text stay text."""
    return _FIELD.sub(lambda found: fields[found[1]], prompt)
