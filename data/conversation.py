"""Rows that are chats: verl's prompts, and ShareGPT's and OpenAI's traces."""

import re
from typing import Any, NamedTuple

from .fields import Fields

_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
_PICTURE = "<image>"
_FINAL_ANSWER = re.compile(r"\s*(final answer\s*:)?", re.IGNORECASE)


class Exchange(NamedTuple):
    system: str | None
    question: str
    response: str | None


def exchanges(fields: Fields, name: str) -> list[Exchange]:
    """One for each reply, or for a prompt that ends with none.

    A problem is a single turn, so what went before is put into its question as text, without the thinking.
    """
    system, history, asked = None, "", ""
    found = []
    for message in fields.items(name):
        role, text = _message(fields, name, message)
        if role == "system":
            system = text if text.strip() else None
        elif role == "user":
            asked = f"{asked}\n{text}" if asked else text
        elif text.strip():  # a blank reply is a place left for the model's
            if not asked.strip():
                raise fields.error(f"{name!r} has a reply with no question before it")
            found.append(Exchange(system, fields.as_text(name, history + asked), text))
            history, asked = f"{history}{asked}\n{text.rpartition('</think>')[2].strip()}\n\n", ""
    if asked.strip():
        found.append(Exchange(system, fields.as_text(name, history + asked), None))
    if not found:
        raise fields.error(f"{name!r} has no message from the user")
    return found


def stated_answer(response: str) -> str:
    """What a trace ends with, in tags or in a box; nothing if it has neither."""
    _, opened, answer = response.rpartition("</think>")[2].rpartition("<answer>")
    if opened:
        return unboxed(_FINAL_ANSWER.sub("", answer.partition("</answer>")[0], count=1).strip())
    _, opened, answer = answer.rpartition("\\boxed{")
    return answer[: _closing_brace(answer) or 0].strip() if opened else ""


def unboxed(answer: str) -> str:
    """The inside of an answer that is one box and nothing else."""
    before, opened, inside = answer.strip("$ ").partition("\\boxed{")
    return inside[:-1].strip() if opened and not before and _closing_brace(inside) == len(inside) - 1 else answer


def _closing_brace(text: str) -> int | None:
    depth = 1
    for mark in re.finditer(r"\\.|[{}]", text):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return mark.start()
    return None


def _message(fields: Fields, name: str, message: Any) -> tuple[str, str]:
    if not isinstance(message, dict):
        raise fields.error(f"{name!r} must be a list of messages, and holds {repr(message)[:60]}")
    role, content = message.get("role") or message.get("from"), message.get("content", message.get("value"))
    if not (ours := _ROLES.get(str(role).strip().lower())):
        raise fields.error(f"{name!r} has a message from {role!r:.60}; the roles are {', '.join(_ROLES)}")
    parts = content if isinstance(content, list) else [content or ""]
    return ours, "".join([_part(fields, name, part) for part in parts])


def _part(fields: Fields, name: str, part: Any) -> str:
    if not isinstance(part, dict):
        return fields.as_text(name, part)
    if part.get("type") not in ("image", "image_url"):
        return fields.as_text(name, part.get("text") or part)
    if part.get("image") or part.get("image_url"):
        raise fields.error(f"{name!r} holds a picture inside a message; list the pictures in an 'images' column")
    return _PICTURE
