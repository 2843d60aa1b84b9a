"""Read a researcher's final reply: what it states, its exact answer, and the URLs that it cites."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from .reply import find_answer, without_thinking
from .turns import TOOL_TURNS

MAX_CITATIONS = 20
# Brackets belong to a URL only in pairs: [1](https://en.wikipedia.org/wiki/Mercury_(planet)).
_URL = re.compile(r"(?i)(?<![a-z])[a-z][a-z0-9]{1,15}://(?:[^\s()\[\]<>\"`。，；、）]|\([^\s()\[\]<>]{0,200}+\))++")
_CLOSING = ".,;:!?'*"  # may end a URL, or the sentence that it stands in
_MARKER = re.compile(r"\[{1,2}\d{0,3}\]{1,2}|\(\)")  # what is left of a citation without its URL
_HEADING = r"(?im)^[ #*]{{0,9}}{}[ *]{{0,3}}(?::[ *]{{0,3}}|\r?$)"
_EXACT_ANSWER = re.compile(_HEADING.format("exact answer"))
_REFERENCES = re.compile(_HEADING.format("(?:references|sources)"))
_NEXT_SECTION = re.compile(r"(?im)^(?:#+ |[ *]{0,3}(?:confidence|explanation)\b)")


class Report(NamedTuple):
    text: str  # without the reasoning, the URLs and the list of references: a name in those is not stated outright
    answer: str
    urls: tuple[str, ...]  # in order, each once


def read_report(reply: str) -> Report | None:
    """None if it has no one exact answer, in `<answer>` or under `## Exact Answer`, or if it forges a tool's result."""
    if TOOL_TURNS.is_forged(reply):
        return None
    said = without_thinking(reply)
    text = _MARKER.sub("", _URL.sub(lambda url: url[0][len(url[0].rstrip(_CLOSING)) :], said))
    stated = text[: max((heading.start() for heading in _REFERENCES.finditer(text)), default=len(text))]
    answer = _exact_answer(stated)
    if not answer and (answer := _exact_answer(text)):  # it follows the references
        stated = f"{stated}\n{answer}"
    if not answer or "<tool_call>" in said:
        return None
    return Report(stated.strip(), answer, tuple(dict.fromkeys(_URL.findall(said))))


def cited_pages(report: Report, pages: Mapping[str, str]) -> dict[str, str]:
    """The first 20 of `pages` that it cites. Any other URL is passed over, and nothing is fetched."""
    seen = {_address(url): url for url in pages} | {url: url for url in pages}
    found = (seen.get(url) or seen.get(url.rstrip(_CLOSING)) or seen.get(_address(url)) for url in report.urls)
    return {url: pages[url] for url in list(dict.fromkeys(filter(None, found)))[:MAX_CITATIONS]}


def is_citable(url: str) -> bool:
    """Whether a reply that copies it is read as citing it."""
    return bool(_URL.fullmatch(url))


def _exact_answer(text: str) -> str | None:
    offered = {_NEXT_SECTION.split(section, maxsplit=1)[0].strip() for section in _EXACT_ANSWER.split(text)[1:]}
    if span := find_answer(text):
        offered = {answer for answer in offered if not find_answer(answer)} | {text[slice(*span)]}
    return offered.pop() if len(offered) == 1 else None


def _address(url: str) -> str:
    """Equal for two spellings of one URL."""
    host, slash, path = url.partition("://")[2].partition("#")[0].partition("/")
    return unquote(f"{host.lower()}{slash}{path}").rstrip(_CLOSING + "/")
