"""MathVista, MathVerse, MATH-Vision, We-Math and LogicVista. The prompts are their authors', word for word."""

import re
import string

from ..fields import Fields
from ..problem import lettered
from .entry import IN_THE_PICTURE, MARKER, Entry, picture, problem_of

_PLACES = {1: ("one decimal place", "1.2, 1.3, 1.4"), 2: ("two decimal places", "1.23, 1.34, 1.45")}
_OPTION_LABEL = re.compile(r"(?:\A|;)\s*([A-H])\s*\.")

_MATHVISION = (
    'Please solve the problem step by step and put your answer in one "\\boxed{}". '
    'If it is a multiple choice question, only one letter is allowed in the "\\boxed{}".'
)
_WEMATH = (
    "Now, we require you to solve a multiple-choice math question. "
    "Please briefly describe your thought process and provide the final answer(option).\n"
    "Question: {}\nOption: {}\n"
    "Regarding the format, please answer following the template below, and be sure to include two <> symbols:\n"
    "<Thought process>: <<your thought process>> <Answer>: <<your option>>"
)


def mathvista(fields: Fields, index: int) -> Entry:
    question, choices, query = fields.text("question"), fields.choices(), fields.optional("query")
    id, images = fields.optional("pid") or fields.text("id"), picture(fields, "decoded_image", "image")
    fields.value("id")
    problem = problem_of(fields, id, question, [fields.text("answer")], images, choices)

    # The gold is in this unit and to these places, so our prompt has to say both, as the benchmark's does.
    kind, places = fields.optional("answer_type"), _PLACES.get(_whole_number(fields, "precision"))
    question += f" (Unit: {unit})" if (unit := fields.optional("unit")) else ""
    if choices:
        hint = "and provide the correct option letter, e.g., A, B, C, D"
    elif kind == "float" and places:
        hint = f"requiring a floating-point number with {places[0]} and provide the final value, e.g., {places[1]}"
    elif kind == "list":
        hint = "requiring a Python list as an answer and provide the final list, e.g., [1, 2, 3], [1.2, 1.3, 1.4]"
    else:
        hint = "requiring an integer answer and provide the final value, e.g., 1, 2, 3"
    options = ["Choices:", *lettered(choices)] if choices else []
    own = "\n".join([f"Hint: Please answer the question {hint}, at the end.", f"Question: {question}", *options])
    rounding = [f"Give the answer to {places[0]}."] if places and not choices else []
    return Entry(problem, query or own, "\n".join([question, *rounding, *lettered(choices, "{}. {}")]))


def mathverse(fields: Fields, index: int) -> Entry:
    """Its options are written in the question, which in the Vision Only version is written in the picture."""
    question, own = fields.text("question", may_be_empty=True), fields.optional("query_wo")
    fields.value("query_cot")
    images = picture(fields, "image", may_be_empty=fields.row.fields.get("problem_version") == "Text Only")
    problem = problem_of(fields, fields.text("sample_index"), question, [fields.text("answer")], images)
    question = question if question.strip() else IN_THE_PICTURE
    return Entry(problem, own or question, question)


def mathvision(fields: Fields, index: int) -> Entry:
    """A row's pictures are joined in one file, which comes first. Where there are several, markers become labels."""
    texts = [fields.text("question"), *(fields.choices("options") or ())]
    several = len({number for text in texts for number in MARKER.findall(text)}) > 1
    question, *options = (MARKER.sub(r"[image \1]" if several else "", text).strip() for text in texts)
    fields.value("solution")
    images = picture(fields, "decoded_image", "image")
    problem = problem_of(fields, fields.text("id"), question, [fields.text("answer")], images, tuple(options) or None)
    drawn = "".join(options) == "ABCDE"  # the options are in the picture
    return Entry(problem, "\n".join([_MATHVISION, question, *([] if drawn else lettered(options))]))


def wemath(fields: Fields, index: int) -> Entry:
    question, answer, images = fields.text("question"), fields.text("answer"), picture(fields, "image", "image_path")
    group, key, option = fields.text("ID"), fields.text("key"), fields.text("option")
    fields.value("knowledge concept description")
    before, *parts = _OPTION_LABEL.split(option)
    in_order = not before and len(parts) > 2 and string.ascii_uppercase.startswith("".join(parts[::2]))
    choices = tuple(text.strip() for text in parts[1::2]) if in_order else None  # some rows skip a letter
    problem = problem_of(
        fields, f"{group}/{key}", question, [answer], images, choices, ID=group, key=key, option=option
    )
    return Entry(problem, _WEMATH.format(question, option), None if choices else f"{question}\n{option}")


def logicvista(fields: Fields, index: int) -> Entry:
    """Its options are in the question or in the picture. A row with no question or no gold is published, and counts."""
    question, answer = fields.text("question", may_be_empty=True), fields.text("answer", may_be_empty=True)
    fields.value("reasoning")
    images = picture(fields, "image", "imagename")
    problem = problem_of(fields, fields.optional("id") or str(index), question, [answer], images)
    return Entry(problem, question, None if question.strip() else IN_THE_PICTURE)


def _whole_number(fields: Fields, name: str) -> int:
    """The hub keeps it as a float. 0 where there is none."""
    text = (fields.optional(name) or "0").removesuffix(".0")
    if not re.fullmatch("[0-9]{1,2}", text):
        raise fields.error(f"{name!r} must be a whole number, not {text[:60]!r}")
    return int(text)
