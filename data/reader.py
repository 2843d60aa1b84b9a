"""From rows to problems. Every field is checked, and every picture is seen to exist."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .answers import read_golds, stated_answer
from .checklist import read_checklist
from .conversation import Exchange, exchanges
from .fields import MAX_CHOICES, Fields, fold, is_empty
from .picture_paths import picture_folders
from .problem import OPTIONAL_TEXTS, Check, DataError, ImageSource, Problem, Report, RowError, stop
from .regions import read_gold_box
from .row import Row
from .rubrics import read_rubrics
from .schemas import CARR, OURS, SEVERAL, Schema, assign, recognise, told_by_values

_PICTURE_NAME = re.compile(r"(decoded_)?(image|img|picture|photo|figure)s?(_?(\d+|(path|file|name|filename|url)s?))?")
_PICTURE_FILE = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")
_MESSAGES = re.compile(r"""\[\s*\{\s*['"](role|content|from|value)['"]""")  # a chat that was saved in a CSV cell


@dataclass(frozen=True)
class _Layout:
    schema: Schema
    columns: dict[str, str]  # by role
    texts: list[tuple[str, str]]  # the roles and columns of those that are plain text, and may be empty
    suspects: set[str]  # other columns that are named like pictures


@dataclass
class Reader:
    """Reads one part of a mixture."""

    needs_answer: bool = True
    columns: Mapping[str, str] = field(default_factory=dict)  # the user's map, from role to column
    image_dir: Path | None = None
    dataset: str = ""
    weight: float | None = None
    id_prefix: str = ""

    def __post_init__(self) -> None:
        self._layouts: dict[tuple[tuple[str, ...], Schema | None], _Layout] = {}
        self._origins: dict[str, str] = {}  # by id
        self._last_sought: object = None
        self._last_found: tuple[ImageSource, ...] = ()

    def read(self, rows: Iterable[Row], report: Report = stop) -> Iterator[Problem]:
        unseen = {name for column in self.columns.values() for name in column.split(SEVERAL) if name}
        fields = None
        for index, row in enumerate(rows):
            fields = Fields(row)
            if unseen:
                unseen = {name for name in unseen if not fields.has(name)}
            try:
                yield from list(self._problems(fields, self._layout(row), index))  # all of a row's turns, or none
            except RowError as error:
                report(error)
        if fields and unseen:  # some rows may lack a column of the map, but if all do it is misspelt
            raise DataError(str(fields.missing(min(unseen))))

    def _layout(self, row: Row) -> _Layout:
        key = names, _ = tuple(row.fields), told_by_values(row.fields)
        if not (layout := self._layouts.get(key)):
            schema = recognise(*key)
            columns = assign(names, schema, self.columns)
            texts = [(role, columns[role]) for role in ("id", *OPTIONAL_TEXTS) if role in columns]
            suspects = {name for name in names if _PICTURE_NAME.fullmatch(fold(name))}
            layout = self._layouts[key] = _Layout(schema, columns, texts, suspects)
        return layout

    def _problems(self, fields: Fields, layout: _Layout, index: int) -> Iterator[Problem]:
        columns = layout.columns

        turns = self._turns(fields, layout)
        texts = {role: fields.optional(column) for role, column in layout.texts}
        id = (texts.get("id") or str(index)).strip()
        images = self._images(fields, layout)
        choices = _choices(fields, columns["choices"]) if "choices" in columns else None
        checklist = self._checklist(fields, columns)
        golds = read_golds(fields, columns.get("answer"), self.needs_answer, layout.schema.boxed)
        aliases = _aliases(fields, columns["aliases"]) if "aliases" in columns else ()
        # One of the CaRR authors' rows whose rubrics miss the answer earns no share, as in their own code.
        rubrics = read_rubrics(fields, columns, golds + aliases, needs_e0=layout.schema is not CARR)
        if not images and "images" not in self.columns and fields.value("images") != []:  # neither says it has none
            _refuse_a_lost_picture(fields, layout, turns[-1].question)
        box = read_gold_box(fields, columns["gold_box"], len(images)) if "gold_box" in columns else None
        golds = golds or ((str(list(box)),) if box else ())
        if len(turns) > 1:  # a gold is the last turn's, and the others are then only its context
            turns = turns[-1:] if golds else [turn for turn in turns if turn.response]
        for turn in turns:
            answer = golds[0] if golds else stated_answer(turn.response) if turn.response else ""
            if not answer and self.needs_answer:
                if turn.response:
                    raise fields.error(
                        "its reply gives no answer, in <answer> or \\boxed{}, so it can serve only for SFT"
                    )
                name = columns.get("answer") or columns.get("gold_box", "answer")
                fields.need(name, "; name it by adding ,answer=COLUMN to the source")
                raise fields.error(f"{name!r} is empty")
            yield Problem(
                id=self._unique(id, fields, layout.schema is OURS and len(turns) == 1),
                question=turn.question,
                answer=answer,
                images=images,
                choices=choices,
                aliases=tuple(dict.fromkeys([answer, *golds, *aliases]))[1:] if aliases else golds[1:],
                system=turn.system or texts.get("system"),
                checklist=checklist,
                rubrics=rubrics.statements,
                rubric_entities=rubrics.entities,
                rubric_facts=rubrics.facts,
                gold_box=box,
                reasoning=texts.get("reasoning"),
                response=turn.response or texts.get("response"),
                mistake=texts.get("mistake"),
                extra={**fields.unread} if fields.unread else {},  # a copy is only as large as what is left in it
                dataset=self.dataset,
                weight=self.weight,
                origin=fields.origin,
            )

    def _turns(self, fields: Fields, layout: _Layout) -> list[Exchange]:
        name = layout.columns.get("question", "question")
        value = fields.value(name)
        if value is None:
            fields.need(name, "; name it by adding ,question=COLUMN to the source")
        if isinstance(value, list) or (layout.schema.chat and isinstance(value, str) and _MESSAGES.match(value)):
            return exchanges(fields, name)
        return [Exchange(None, fields.text(name), None)]

    def _checklist(self, fields: Fields, columns: dict[str, str]) -> tuple[Check, ...]:
        answers = columns.get("checklist_answers")
        if "checklist" in columns:
            return read_checklist(fields, columns["checklist"], answers)
        if answers and "checklist" not in self.columns and fields.items(answers):
            raise fields.error(
                f"{answers!r} answers a checklist that the row lacks; add ,checklist=COLUMN to the source, "
                "or ,checklist= for none"
            )
        return ()

    def _images(self, fields: Fields, layout: _Layout) -> tuple[ImageSource, ...]:
        schema = layout.schema
        images: tuple[ImageSource, ...] = ()
        if column := layout.columns.get("images"):
            for name in column.split(SEVERAL):
                images += self._found(fields, name, schema)
        elif schema.picture and "images" not in self.columns:
            images = Fields(fields.row._replace(fields={"images": schema.picture})).images()
        if fields.unread.get("videos") or fields.unread.get("video"):
            raise fields.error("it has a video, and only pictures are read")
        return images

    def _found(self, fields: Fields, name: str, schema: Schema) -> tuple[ImageSource, ...]:
        """Several questions often follow one another on a picture, which is then sought once."""
        key = fields.value(name), fields.row.folder, schema
        if key != self._last_sought:
            folders = picture_folders(fields.row.folder, self.image_dir, schema.folders, schema.from_cwd)
            self._last_sought, self._last_found = key, fields.images(name, folders)
        return self._last_found

    def _unique(self, id: str, fields: Fields, strict: bool) -> str:
        """Other trainers ignore ids, so their files may repeat one; it then gets its number in the file."""
        if id in self._origins:
            if strict:
                raise fields.error(f"the id {id!r} is already used at {self._origins[id]}")
            return self._unique(f"{id}#{len(self._origins)}", fields, strict)
        self._origins[id] = fields.origin
        return self.id_prefix + id


def _aliases(fields: Fields, column: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, fields.texts(column))))


def _choices(fields: Fields, column: str) -> tuple[str, ...] | None:
    if SEVERAL not in column:
        return fields.choices(column)
    options = [fields.optional(name) or "" for name in column.split(SEVERAL)]
    while options and not options[-1]:
        options.pop()
    if options and not (all(options) and 2 <= len(options) <= MAX_CHOICES):
        raise fields.error(f"the columns {column} must hold 2 to {MAX_CHOICES} options, with no gap between them")
    return tuple(options) or None


def _refuse_a_lost_picture(fields: Fields, layout: _Layout, question: str) -> None:
    """To go on would be to train on a question without its picture."""
    for name, value in fields.unread.items():
        if (name in layout.suspects and not is_empty(value) and value != []) or _is_a_picture(value):
            raise fields.error(
                f"{name!r} seems to hold a picture; add ,images={name} to the source, or ,images= for none"
            )
    if "<image>" in question:
        raise fields.error(
            "its question has <image>, and it has no picture; add ,images=COLUMN to the source, or ,images= for none"
        )


def _is_a_picture(value: Any) -> bool:
    if isinstance(value, str):
        return value[-5:].lower().endswith(_PICTURE_FILE)
    if isinstance(value, list):
        return bool(value) and _is_a_picture(value[0])
    if isinstance(value, dict):
        return _is_a_picture(value.get("bytes") or value.get("path"))
    return callable(value)  # as only a stored picture is
