"""InSight-o3's reasoner: a frozen model that works on a question, and asks for the regions it needs.

This is what it is shown and how its reply is read. `team.py` plays it with the searcher.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..data import cards, load_image
from ..data.problem import ImageSource
from ..judge import Judge, Query
from ..judge_text import read_yes_no
from ..verifiers.reply import after_thinking

_OPENING = """\
<image>
Answer a question about this picture. Small things in it may be too small to make out, so a searcher works for you: \
describe one region by its look and its place, and you get a close view of it. The searcher does not see the question, \
and may bring the wrong region.

Question: {question}
"""
_RATE = "First say whether the last result helped you, as <helpful>yes</helpful> or <helpful>no</helpful>. "
_ASK = "End with either <region>a description</region> or <answer>your answer</answer>."
_ANSWER = "The searcher takes no more requests. End with <answer>your answer</answer>."
_TAGGED = re.compile(r"<(helpful|region|answer)>((?:(?!</?\1>).)*+)</\1>", re.DOTALL)


class Finding(NamedTuple):
    """What the reasoner is shown of one search."""

    description: str
    crop: ImageSource | None
    is_absent: bool  # the searcher says so. With no crop otherwise, it gave no box

    @property
    def words(self) -> str:
        return "<image>" if self.crop else "no such region." if self.is_absent else "the search failed."


class Desk(NamedTuple):
    """All that the reasoner has before it. The gold is not there."""

    question: str
    picture: ImageSource
    findings: tuple[Finding, ...]
    may_ask: bool


class Move(NamedTuple):
    said: str
    helpful: bool  # of the last finding
    region: str | None  # it has either this
    answer: str | None  # or this


type Reasoner = Callable[[Sequence[Desk]], list[Move | None]]  # None where its reply cannot be read


def read_move(reply: str, must_rate: bool = False, may_ask: bool = False) -> Move | None:
    """None unless it takes exactly one action that is open to it, and gives one rating if it must."""
    reply = reply.encode(errors="replace").decode()  # half a surrogate pair is no text
    tagged = [(tag, inside.strip()) for tag, inside in _TAGGED.findall(after_thinking(reply) or "")]
    ratings = {read_yes_no(inside) for tag, inside in tagged if tag == "helpful"}
    actions = {(tag, inside) for tag, inside in tagged if tag != "helpful"}
    if len(actions) != 1 or (must_rate and ratings not in ({True}, {False})):
        return None
    ((tag, inside),) = actions
    if not inside or (tag == "region" and not may_ask):
        return None
    return Move(reply, ratings == {True}, *((inside, None) if tag == "region" else (None, inside)))


def plain(text: str) -> str:
    """It cannot place a picture."""
    return text.replace("<image>", " ").strip()


def by_judge(judge: Judge) -> Reasoner:
    """A query has one turn, so each round restates the earlier ones."""

    def query(desk: Desk) -> Query:
        lines = [_OPENING.format(question=plain(desk.question))]
        lines += (f"You asked for: {plain(each.description)}\nResult: {each.words}\n" for each in desk.findings)
        lines.append(_RATE * bool(desk.findings) + (_ASK if desk.may_ask else _ANSWER))
        return Query("\n".join(lines), (desk.picture, *(each.crop for each in desk.findings if each.crop)))

    def moves(desks: Sequence[Desk]) -> list[Move | None]:
        must_rate, may_ask = bool(desks[0].findings), desks[0].may_ask  # the same for all of a round
        return judge.despite_refusals([*map(query, desks)], lambda reply: read_move(reply, must_rate, may_ask))

    return moves


def by_script(desks: Sequence[Desk]) -> list[Move | None]:
    """For `generated:cards`. It asks for each card that the question names, and adds up what it reads in the crops."""
    return [read_move(_scripted(desk), may_ask=True) for desk in desks]


def _scripted(desk: Desk) -> str:
    digits = [
        cards.read_digit(load_image(each.crop), each.description) if each.crop else 0 if each.is_absent else None
        for each in desk.findings
    ]
    rating = f"<helpful>{'no' if digits[-1] is None else 'yes'}</helpful>" if digits else ""
    if (wanted := cards.cards_named(desk.question)[len(digits) :]) and desk.may_ask:
        return f"{rating}<region>{wanted[0]}</region>"
    return f"{rating}<answer>{'unknown' if None in digits else sum(filter(None, digits))}</answer>"
