"""A row's rubrics: one-hop statements about hidden entities `<E0>`, `<E1>`, ..., of which E0 is the answer.

They are the row's own, or are made from a chain of hops as MuSiQue has it. A chain also gives what a rule-based judge
needs: each entity's name, and the words that prove each rubric.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from .fields import Fields, is_empty

MAX_RUBRICS = 100  # they are all judged in one prompt
RUBRICS_SOURCE = "rubrics_source"  # the extra column that says where a row's rubrics came from
FROM_HOPS = "made from its hop chain"
_ENTITY = re.compile(r"<\s*+E([0-9]{1,3})\s*+>", re.IGNORECASE)
_ENTITY_KEY = re.compile(r"<?E?([0-9]{1,3})>?", re.IGNORECASE)
_REFERENCE = re.compile(r"#([0-9]{1,3})\b")
_LOOSE_SPACE = re.compile(r" (?=[?,)]|'s\b)")  # MuSiQue leaves one after each reference
_HOP = re.compile(r'(?:For (.+), "(.+)"|The answer to "(.+)") is <E[0-9]+>\.')
_FACT_WORDS = 5  # on each side of a hop's answer: enough to tell its passage from another that has the same name
_MENTIONS = 3
_EXAMPLE = '["<E1> wrote Brand.", "<E1> was a citizen of <E0>."]'

type Texts = tuple[str, ...]


class Rubrics(NamedTuple):
    statements: Texts = ()
    entities: tuple[Texts, ...] = ()
    facts: tuple[Texts, ...] = ()


_NONE = Rubrics()


def read_rubrics(fields: Fields, columns: Mapping[str, str], golds: Texts, needs_e0: bool) -> Rubrics:
    if statements := _statements(fields, columns["rubrics"], needs_e0) if "rubrics" in columns else ():
        entities = _entities(fields, columns.get("rubric_entities"), statements, golds)
        return Rubrics(statements, entities, _facts(fields, columns.get("rubric_facts"), len(statements)))
    if "question_decomposition" in columns and (hops := _records(fields, columns["question_decomposition"])):
        fields.unread[RUBRICS_SOURCE] = FROM_HOPS
        return _from_hops(fields, columns["question_decomposition"], hops, golds)
    return _NONE


def tidy(statement: str) -> str:
    """On one line, with each entity in its one spelling."""
    return _ENTITY.sub(lambda entity: f"<E{int(entity[1])}>", " ".join(statement.split()))


def asked_by(statement: str) -> str:
    """The hop that `_statement` made it from, as words to search for. Any other statement is its own."""
    hop = _HOP.fullmatch(statement)
    return " ".join(filter(None, hop.groups())) if hop else statement


def _statements(fields: Fields, column: str, needs_e0: bool) -> Texts:
    def refusal(cause: str) -> Exception:
        advice = f"write {_EXAMPLE}, or add ,rubrics= to the source to read none"
        return fields.error(f"the rubrics in {column!r}: {cause}; {advice}")

    items = fields.items(column)
    if len(items) == 1 and isinstance(items[0], str):
        if items[0].lstrip().startswith(("[", "{")):
            raise refusal(f"{items[0]!r:.60} is not valid JSON")
        items = [line for line in items[0].splitlines() if line.strip()]  # as they are typed into one cell
    if len(items) > MAX_RUBRICS:
        raise fields.error(f"{column!r} has {len(items):,} rubrics, and the limit is {MAX_RUBRICS}")
    for number, item in enumerate(items, 1):
        if is_empty(item) or not isinstance(item, str):
            raise refusal(f"rubric {number} is not a statement, but {item!r:.60}")
    statements = tuple(tidy(fields.as_text(column, item)) for item in items)
    if statements and needs_e0 and not any("<E0>" in statement for statement in statements):
        raise refusal("none mentions <E0>, the answer")
    return statements


def _entities(fields: Fields, column: str | None, statements: Texts, golds: Texts) -> tuple[Texts, ...]:
    """A list by number, or a mapping from `E1`. The row's golds are E0's names, so it may be left out."""
    if not column or not (items := fields.items(column)):
        return ()
    given = dict(enumerate(items))
    if len(items) == 1 and isinstance(items[0], dict):
        given = {}
        for key, value in items[0].items():
            if not (match := _ENTITY_KEY.fullmatch(str(key).strip())):
                raise fields.error(f"{column!r} has the key {key!r:.60}; its keys are E0, E1 and so on")
            given[int(match[1])] = value
    names = {number: _texts(fields, column, value) for number, value in given.items()}
    answers = [number for number, own in names.items() if set(own) & set(golds)]
    if names.get(0) and answers and 0 not in answers:  # as when a list is in the order of the hops
        raise fields.error(f"{column!r} gives the answer to <E{answers[0]}>; a list of names starts with that of <E0>")
    names[0] = tuple(dict.fromkeys([*names.get(0, ()), *golds]))
    used = {int(number) for statement in statements for number in _ENTITY.findall(statement)}
    if unnamed := [number for number in used if not names.get(number)]:
        raise fields.error(f"{column!r} has no name for <E{min(unnamed)}>; a list of names starts with that of <E0>")
    return tuple(names[number] if number in used else () for number in range(max(used, default=-1) + 1))


def _facts(fields: Fields, column: str | None, count: int) -> tuple[Texts, ...]:
    if not column or not (items := fields.items(column)):
        return ()
    if len(items) != count:
        raise fields.error(f"{column!r} must have one item for each of the {count} rubrics, and has {len(items):,}")
    return tuple(_texts(fields, column, item) for item in items)


def _texts(fields: Fields, column: str, value: Any) -> Texts:
    items = value if isinstance(value, list) else [value]
    return tuple(fields.as_text(column, item).strip() for item in items if not is_empty(item))


def _records(fields: Fields, column: str) -> list[Any]:
    """A list of mappings, which `datasets` may have stored as a mapping of lists."""
    items = fields.items(column)
    if len(items) == 1 and isinstance(table := items[0], dict) and all(isinstance(v, list) for v in table.values()):
        return [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=False)]
    return items


def _from_hops(fields: Fields, column: str, hops: Sequence[Any], golds: Texts) -> Rubrics:
    """Hop n gives entity n, but for the last, which gives the answer."""
    if len(hops) > MAX_RUBRICS:
        raise fields.error(f"{column!r} has {len(hops):,} hops, and the limit is {MAX_RUBRICS}")
    paragraphs = _paragraphs(fields)
    statements, answers, facts = [], [], []
    for number, hop in enumerate(hops, 1):
        if not isinstance(hop, dict) or is_empty(hop.get("question")) or is_empty(hop.get("answer")):
            raise fields.error(
                f"hop {number} of {column!r} is not a question with its answer, but {hop!r:.60}; "
                "add ,rubrics= to the source to make no rubrics"
            )
        question, answer = (fields.as_text(column, hop[key]).strip() for key in ("question", "answer"))
        statements.append(_statement(question, number, f"<E{number % len(hops)}>"))
        answers.append(answer)
        index = hop.get("paragraph_support_idx")
        if not (paragraph := paragraphs.get(_index(index), "")).strip() and paragraphs and not is_empty(index):
            raise fields.error(f"hop {number} of {column!r} rests on paragraph {index!r:.60}, which the row lacks")
        facts.append(_passages(paragraph, answer))
    entities = tuple(dict.fromkeys([answers[-1], *golds])), *((answer,) for answer in answers[:-1])
    return Rubrics(tuple(statements), entities, tuple(facts))


def _paragraphs(fields: Fields) -> dict[str, str]:
    """By index. The column stays among the extra ones, since it is also the row's corpus."""
    records = [each for each in _records(Fields(fields.row), "paragraphs") if isinstance(each, dict)]
    return {
        _index(each.get("idx", place)): fields.as_text("paragraphs", each.get("paragraph_text") or "")
        for place, each in enumerate(records)
    }


def _index(value: Any) -> str:
    """pandas turns whole numbers into floats where one is missing."""
    return str(value).strip().removesuffix(".0")


def _statement(question: str, number: int, entity: str) -> str:
    """`#1` stands for an earlier hop's answer. In the first hop it is only text, as in "a #1 hit"."""
    question = _REFERENCE.sub(lambda hop: f"<E{hop[1]}>" if 0 < int(hop[1]) < number else hop[0], question)
    question = _LOOSE_SPACE.sub("", tidy(question))
    subject, is_triple, relation = question.partition(" >> ")
    return f'For {subject}, "{relation}" is {entity}.' if is_triple else f'The answer to "{question}" is {entity}.'


def _passages(paragraph: str, answer: str) -> Texts:
    """The words around the answer in its supporting paragraph. A page has to show these, and not merely the name."""
    passages = []
    for mention in islice(re.finditer(rf"(?<!\w){re.escape(answer)}(?!\w)", paragraph, re.IGNORECASE), _MENTIONS):
        # The stand-in keeps the mention joined to its brackets and its comma.
        before = f"{paragraph[: mention.start()]}_".split()[-_FACT_WORDS - 1 :]
        after = f"_{paragraph[mention.end() :]}".split()[: _FACT_WORDS + 1]
        passages.append(" ".join(before)[:-1] + mention[0] + " ".join(after)[1:])
    return tuple(passages) or tuple(filter(None, [paragraph.strip()]))
