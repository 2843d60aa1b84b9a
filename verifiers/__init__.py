"""Decide whether a reply is right and well formed. Standard library only.

verdict    the strict reward, built from the rest
checklist  the same, for each of several numbered answers
reply      where the reasoning and the marked answer lie
extract    which words of a reply are its answer
choices    which options an answer names
listing    the options that a question lists in its own text
compare    whether two answers say the same: `text` and `latex` take the markup off, `structure` reads `values`
number     one quantity: `words`, `units`, and a `formula`, which `syntax` parses and `arithmetic` evaluates

For agents:
turns      the format of their turns, and the search agent's reward; `names` matches its answer
rubrics    CaRR's three checks and C-GRPO's reward: `citations` reads the reply; `rubric_judges` or `rubric_rules` judge
boxes      boxes, and the rewards of visual search
"""

from .boxes import (
    NOT_THERE,
    Box,
    Frame,
    ZoomVerdict,
    as_box,
    coverage,
    iou,
    loc_reward,
    read_box,
    tool_reward,
    verify_zoom,
)
from .checklist import ChecklistVerdict, numbered, verify_checklist
from .citations import Report, read_report
from .names import same_name
from .reply import THINK_OPEN, Reply, Span, Style, close_reply, parse_reply
from .rubric_judges import ModelJudge
from .rubric_rules import RuleJudge
from .rubrics import Claims, Research, RubricJudge, RubricVerdict, mixed_rewards, verify_rubrics
from .turns import SEARCH_TURNS, TOOL_TURNS, WHOLE_IMAGE, Grammar, SearchVerdict, Turn, verify_search
from .verdict import Verdict, verify

__all__ = [
    "NOT_THERE",
    "SEARCH_TURNS",
    "THINK_OPEN",
    "TOOL_TURNS",
    "WHOLE_IMAGE",
    "Box",
    "ChecklistVerdict",
    "Claims",
    "Frame",
    "Grammar",
    "ModelJudge",
    "Reply",
    "Report",
    "Research",
    "RubricJudge",
    "RubricVerdict",
    "RuleJudge",
    "SearchVerdict",
    "Span",
    "Style",
    "Turn",
    "Verdict",
    "ZoomVerdict",
    "as_box",
    "close_reply",
    "coverage",
    "iou",
    "loc_reward",
    "mixed_rewards",
    "numbered",
    "parse_reply",
    "read_box",
    "read_report",
    "same_name",
    "tool_reward",
    "verify",
    "verify_checklist",
    "verify_rubrics",
    "verify_search",
    "verify_zoom",
]
