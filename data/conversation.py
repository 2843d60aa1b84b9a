"""Rows that are chats: verl's prompts, and ShareGPT's and OpenAI's traces."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .fields import Fields

_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
_ROLES |= dict.fromkeys(("function_call", "tool_call"), "call")
_ROLES |= dict.fromkeys(("observation", "tool", "tool_response", "function"), "result")
RESULT_TAG = re.compile("<(tool_response|information)>")  # in a trace, around what a tool returned
_PICTURE = "<image>"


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
    for role, text in _with_tools_inline(fields, name):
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


def written_call(name: str, arguments: Any) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def _with_tools_inline(fields: Fields, name: str) -> Iterator[tuple[str, str]]:
    """Each message's role and text. A reply's calls and their results join it, each result after its own call."""
    reply, uses_tools = "", False
    calls: list[tuple[Any, str]] = []  # that wait for their results, each with its id
    is_answering = False

    def unanswered() -> str:
        """The tools will be called for these. If others have results, it is unclear which those belong to."""
        if calls and is_answering:
            raise fields.error(f"{name!r} has calls that are made together, and fewer results than calls")
        return "".join(calls.pop(0)[1] for _ in range(len(calls)))

    for message in fields.items(name):
        role, text = _message(fields, name, message)
        if role == "result" or (role == "user" and (reply or calls) and RESULT_TAG.match(text.lstrip())):
            if not (reply or calls):
                raise fields.error(f"{name!r} has a tool's result with no call before it")
            place = next((at for at, (id, _) in enumerate(calls) if id == message.get("tool_call_id")), 0)
            reply += (calls.pop(place)[1] if calls else "") + _result(fields, name, text.strip())
            uses_tools = is_answering = True
            continue
        if role != "call" or is_answering:
            reply += unanswered()
        is_answering = False
        if role == "call":
            thought, closed, text = text.rpartition("</think>")
            reply += thought + closed
            calls += _calls(fields, name, text)
        else:
            listed = message.get("tool_calls") or message.get("function_call")
            if reply and not (role == "assistant" and (uses_tools or listed)):
                yield "assistant", reply
                reply, uses_tools = "", False
            if role != "assistant":
                yield role, text
                continue
            reply += text if text.strip() else ""
            calls += _calls(fields, name, listed) if listed else []
        uses_tools = uses_tools or bool(calls) or reply.rstrip().endswith(("</tool_call>", "_search>"))
    yield "assistant", reply + unanswered()


def _calls(fields: Fields, name: str, listed: Any) -> list[tuple[Any, str]]:
    """From LLaMA-Factory's or OpenAI's layout. Parquet gives each call the others' arguments too, as nulls."""
    if isinstance(listed, str) and "<tool_call>" in listed:
        return [(None, listed)]
    found = []
    try:
        listed = json.loads(listed) if isinstance(listed, str) else listed
        for call in listed if isinstance(listed, list) else [listed]:
            function = call.get("function") or call
            given = function.get("arguments") or {}
            arguments = (
                json.loads(given) if isinstance(given, str) else {k: v for k, v in given.items() if v is not None}
            )
            found.append((call.get("id"), fields.as_text(name, written_call(function["name"], arguments))))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise fields.error(f"{name!r} has a call that is not JSON with a name and arguments: {listed!r:.60}") from None
    return found


def _result(fields: Fields, name: str, text: str) -> str:
    if _PICTURE in text:  # the row's pictures all go into the prompt, where this one would give the result away
        raise fields.error(
            f"{name!r} has a picture in a tool's result; leave out that message and its picture, and the tool is called"
        )
    if RESULT_TAG.match(text):
        return text
    return f"<tool_response>{text.replace('</tool_response>', '&lt;/tool_response>')}</tool_response>"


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
