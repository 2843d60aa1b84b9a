"""What the model is shown of a tool's result: cut to the limits, escaped, and in its frame."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from PIL import ImageOps

from .agent import Agent
from .errors import InputError
from .record import Part
from .rollout import Picture, Prompt
from .syntax import Syntax

if TYPE_CHECKING:
    from .model.chat import Chat

_CUT = "[cut]"
_THUMBNAIL = 256  # pixels
_REMEMBERED = 256  # results, since a group's rollouts often get the same ones


class Framing:
    """One serves all the episodes that are sampled together, from many threads."""

    def __init__(self, agent: Agent, chat: "Chat") -> None:
        self.agent, self.chat = agent, chat
        self._framed = partial(_framed, agent.syntax, chat)
        self._framed_text = lru_cache(_REMEMBERED)(self._framed)

    def fitted(self, parts: list[Part], budget: int) -> tuple[tuple[Part, ...], list[str | Picture]]:
        """As much of a result as the limits allow: for the record, and for the model."""
        chat, limits = self.chat, self.agent.limits
        words, pictures = limits.max_result_tokens, limits.max_result_pictures
        shown: list[Part] = []
        contents: list[str | Picture] = []
        for content, source in parts:
            budget -= bool(contents)  # the line break between two parts
            if isinstance(content, str):
                text, cost, is_whole = chat.text.head(self.agent.syntax.escaped(content), min(words, budget))
                words -= max(cost, 1)
                if text:
                    shown.append(Part(text, source))
                    contents.append(text)
            else:
                if not chat.source.reads_pictures:
                    raise InputError(f"a tool returned a picture, and {chat.source.path} reads only text")
                picture = chat.picture(content)
                cost, pictures = len(chat.result([picture]).ids), pictures - 1
                if is_whole := pictures >= 0 and cost <= budget:
                    side = min(max(content.size), _THUMBNAIL)
                    shown.append(Part(ImageOps.contain(content, (side, side)), source))
                    contents.append(picture)
            if not is_whole:
                return tuple(shown), [*contents, _CUT]
            budget -= cost
        return tuple(shown), contents

    def framed(self, contents: Sequence[str | Picture], after_stop: bool) -> Prompt:
        is_text = all(isinstance(each, str) for each in contents)  # pixels are too large to keep
        return (self._framed_text if is_text else self._framed)(tuple(contents), after_stop)


def _framed(syntax: Syntax, chat: "Chat", contents: Sequence[str | Picture], after_stop: bool) -> Prompt:
    """Once the model has ended its message, a result can only come in another."""
    is_inline = syntax.inline and not after_stop
    return chat.result(contents, syntax.frame if is_inline else chat.as_users_turn(syntax.frame, after_stop))
