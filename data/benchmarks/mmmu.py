"""MMMU and MMMU-Pro, whose `<image 2>` stands for the column `image_2`, in the question or in an option."""

import re

from ..fields import Fields
from ..problem import ImageSource, lettered
from .entry import BY_LETTER, IN_BRIEF, IN_THE_PICTURE, MARKER, Entry, picture, problem_of

STANDARD, VISION = "standard (10 options)", "vision"
_SUBJECT_IN_ID = re.compile(r"[a-z]+_(\w+)_\d+")
# MMMU-Pro's direct prompts, from its prompts.yaml.
_PRO_BY_LETTER = "Answer with the option letter from the given choices directly."
_PRO_LAST_LINE = (
    "The last line of your response should be of the following format: 'Answer: $LETTER' (without quotes) "
    "where LETTER is one of options."
)


def mmmu(fields: Fields, index: int) -> Entry:
    id, golds = fields.text("id"), _golds(fields)
    question, choices, images = _resolved(fields)
    subject = {"subject": match[1]} if (match := _SUBJECT_IN_ID.fullmatch(id)) else {}
    problem = problem_of(fields, id, question, golds, images, choices, **subject)
    options = [*lettered(choices), "", BY_LETTER] if choices else [IN_BRIEF]
    return Entry(problem, "\n".join([question, *options]))


def mmmu_pro(fields: Fields, index: int) -> Entry:
    """Both settings have the same ids, so those of the vision setting are marked."""
    if fields.has("question"):
        return standard(fields, index)
    return vision(fields, index, "/vision")


def standard(fields: Fields, index: int) -> Entry:
    id, golds = fields.text("id"), _golds(fields)
    question, choices, images = _resolved(fields)
    setting = "standard (4 options)" if fields.row.folder.name == "standard (4 options)" else STANDARD
    problem = problem_of(fields, id, question, golds, images, choices, setting=setting)
    return Entry(problem, "\n".join([question, *lettered(choices, "{}. {}"), _PRO_BY_LETTER]))


def vision(fields: Fields, index: int, mark: str = "") -> Entry:
    """The question and its options are in the picture alone: writing them out would make it the standard setting."""
    id, golds, choices = fields.text("id"), _golds(fields), fields.choices("options")
    problem = problem_of(fields, id + mark, "", golds, picture(fields, "image"), choices, setting=VISION)
    return Entry(problem, f"{_PRO_BY_LETTER} {_PRO_LAST_LINE}", f"{IN_THE_PICTURE} Give the option's letter.")


def _golds(fields: Fields) -> list[str]:
    """A few open questions list alternatives, as Python writes a list of texts. `[1, 2]` is one answer."""
    value = fields.value("answer")
    if isinstance(value, list) or str(value).startswith(("['", '["')):
        return fields.texts("answer") or [fields.text("answer")]
    if value == "?":
        raise fields.error("the answers of this split are withheld")
    return [fields.text("answer")]


def _resolved(fields: Fields) -> tuple[str, tuple[str, ...] | None, tuple[ImageSource, ...]]:
    """A picture for each marker, in the order of the text, as MMMU-Pro's own code has it.

    A picture that no marker names is left out: it may belong to the explanation, and give the answer away.
    """
    fields.need("options")
    texts = [fields.text("question"), *(fields.choices("options") or ())]
    fields.value("explanation")
    columns = [name for name in fields.row.fields if re.fullmatch(r"image_\d+", name)]
    pictures = {name: fields.images(name) for name in columns}
    named = [f"image_{number}" for text in texts for number in MARKER.findall(text)]
    for name in named:
        if not pictures.get(name):
            raise fields.error(f"the text names <{name.replace('_', ' ')}>, and there is no picture in {name!r}")
    question, *options = (MARKER.sub("<image>", text) for text in texts)
    return question, tuple(options) or None, tuple(image for name in named or columns for image in pictures[name])
