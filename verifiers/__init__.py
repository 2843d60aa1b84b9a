"""Decide whether a reply is right and well formed. Standard library only.

reply    where the reasoning and the marked answer lie
extract  which words of a reply are its answer
choices  which option an answer names
compare  whether two answers say the same, by kind: `number` (with `units`), else `text`
verdict  the strict reward, built from the above
"""

from .reply import THINK_OPEN, Reply, Span, Style, close_reply, parse_reply
from .verdict import Verdict, verify

__all__ = ["THINK_OPEN", "Reply", "Span", "Style", "Verdict", "close_reply", "parse_reply", "verify"]
