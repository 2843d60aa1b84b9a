"""Decide whether a reply is right and well formed. Standard library only.

verdict    the strict reward, built from the rest
checklist  the same, for each of several numbered answers
reply      where the reasoning and the marked answer lie
extract    which words of a reply are its answer
choices    which options an answer names
compare    whether two answers say the same: `text` and `latex` take the markup off, `structure` reads `values`
number     one quantity: `words`, `units`, and a `formula`, which `syntax` parses and `arithmetic` evaluates
"""

from .checklist import ChecklistVerdict, numbered, verify_checklist
from .reply import THINK_OPEN, Reply, Span, Style, close_reply, parse_reply
from .verdict import Verdict, verify

__all__ = [
    "THINK_OPEN",
    "ChecklistVerdict",
    "Reply",
    "Span",
    "Style",
    "Verdict",
    "close_reply",
    "numbered",
    "parse_reply",
    "verify",
    "verify_checklist",
]
