"""What a search finds, the address that it goes by, and the rows that it is read from."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from urllib.parse import unquote

import numpy as np

from ..data.fields import Fields
from .words import plain

SCHEME = "corpus://"
_LONGEST_TITLE = 200  # characters; a longer one makes no address that a model could copy
_ENDS_A_LINK = re.compile(r"[\x00-,./:-@\[-^`{-\x7f]")  # in prose, Markdown or JSON


class Hit(NamedTuple):
    url: str
    title: str
    text: str
    score: float  # on its back end's own scale


@dataclass(frozen=True, slots=True)
class Document:
    """A passage. Those with the same URL are the parts of one page.

    Without a URL of its own, it gets one from its title, or else from its text. Its place in a file plays no part, so
    a retriever's passage has the URL of the same passage in a local corpus.
    """

    title: str
    text: str
    url: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", " ".join(plain(self.title).split()))
        object.__setattr__(self, "text", plain(self.text).strip())
        object.__setattr__(self, "url", canonical(self.url) or _address(self.title, self.text))

    def __bytes__(self) -> bytes:
        """For fingerprints."""
        return f"{self.url}\n{self.title}\n{len(self.text)}\n{self.text}".encode()

    def hit(self, score: float) -> Hit:
        return Hit(self.url, self.title, self.text, score)


class TextSearch(Protocol):
    def search(self, query: str, count: int) -> list[Hit]:
        """The best first."""


def canonical(url: str) -> str:
    """One spelling for each address: `corpus://Io_(moon)` is `corpus://Io_%28moon%29`."""
    url = plain(url).strip()
    if url.startswith(SCHEME):
        return SCHEME + _slug(unquote(url.removeprefix(SCHEME)))
    return "%20".join(url.split())


def document_of(fields: Fields, may_be_blank: bool = False) -> Document:
    title = fields.optional("title") or ""
    may_be_empty = may_be_blank or bool(title)
    if fields.has("text"):
        text = fields.text("text", may_be_empty)
    elif fields.has("contents"):
        heading, text = _title_first(fields.text("contents", may_be_empty), title)
        title = title or heading
    else:
        raise fields.missing("text", "; a document has `title` and `text`, or Search-R1's `contents`")
    return Document(title, text, fields.optional("url") or "")


def joined(passages: Iterable[Document]) -> Document | None:
    """The page that they make; None if there are none."""
    if not (parts := list(passages)):
        return None
    return Document(parts[0].title, "\n\n".join(dict.fromkeys(part.text for part in parts)), parts[0].url)


def best(scores: np.ndarray, count: int) -> list[int]:
    """The places of the highest scores. Of equal ones the earlier wins, which a partition alone does not promise."""
    bar = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    contenders = np.flatnonzero(scores >= bar)
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]].tolist()


def _title_first(contents: str, known: str) -> tuple[str, str]:
    """Search-R1's first line is the title, as a rule in CSV's quotes. A single line, or a long one, is only text."""
    first, has_more, rest = contents.partition("\n")
    first = first.strip()
    is_quoted = len(first) > 1 and first[0] == first[-1] == '"'
    title = first[1:-1].replace('""', '"') if is_quoted else first
    is_title = title == known.strip() if known else has_more and (is_quoted or len(first) <= _LONGEST_TITLE)
    return (title, rest) if is_title else ("", contents)


def _address(title: str, text: str) -> str:
    if 0 < len(title) <= _LONGEST_TITLE:
        return SCHEME + _slug(title)
    return SCHEME + hashlib.sha256((title or text).encode()).hexdigest()[:16]


def _slug(title: str) -> str:
    return _ENDS_A_LINK.sub(lambda mark: f"%{ord(mark[0]):02X}", "_".join(plain(title).split()))
