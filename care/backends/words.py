"""Text as a search sees it: a model's query, the words of a passage, and the part of one that is worth showing."""

import re
import unicodedata

from ..errors import ToolError

MAX_QUERY = 1000  # characters
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character counts as a word
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_ASCII_WORD = re.compile("[a-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\x7f-\xa0\ud800-\udfff]")


def words(text: str) -> list[str]:
    """Without case or accents. Single characters stay, since they tell Henry V from Henry I."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))


def plain(text: str) -> str:
    """Accents are composed. A space takes the place of a control character, a no-break space or half a surrogate."""
    return unicodedata.normalize("NFC", _NOT_TEXT.sub(" ", text))


def from_model(text: object, what: str, limit: int = MAX_QUERY) -> str:
    """One line of text, or a reason that the model can act on."""
    if not isinstance(text, str):
        raise ToolError(f"the {what} must be text")
    if len(text) > limit:
        raise ToolError(f"the {what} is over the limit of {limit:,} characters")
    if not (line := " ".join(plain(text).split())):
        raise ToolError(f"the {what} is empty")
    return line


def excerpt(text: str, start: int, end: int) -> str:
    """That stretch, less any word that it would cut, with … where the text goes on."""
    start, part = max(start, 0), text[max(start, 0) : end]
    if start and not text[start - 1].isspace():
        part = re.sub(r"\A\S{0,30}\s", "", part)
    if end < len(text) and not text[end].isspace():
        part = re.sub(r"\s\S{0,30}\Z", "", part)
    return f"{'… ' * (start > 0)}{part.strip()}{' …' * (end < len(text))}"


def snippet(text: str, query: str, size: int) -> str:
    """The first stretch of `size` characters that has the most of the query, where a long word counts for more."""
    if len(text) <= size:
        return text
    sought, last = set(words(query)), len(text) - size
    starts = [*range(0, last, size // 2), last]
    start = max(starts, key=lambda at: sum(map(len, sought.intersection(words(text[at : at + size])))))
    return excerpt(text, start, start + size)
