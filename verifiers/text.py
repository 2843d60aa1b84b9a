"""Take the presentation off an answer and keep all that could change its meaning.

Unicode's own normal forms go too far: NFKC turns 2² into 22.
"""

import re

from .latex import unwrap

MAX_CHARS = 1000  # longer text is compared as it stands, which bounds the work of everything that parses an answer

_WRAPPERS = {"boxed", "text", "textbf", "textit", "textrm", "mathbf", "mathit", "mathrm", "mbox"}
_CHARACTERS = str.maketrans(
    {"−": "-", "–": "-", "‘": "'", "’": "'", "“": '"', "”": '"', "％": "%", "。": ".", "º": "°", "℃": "°C", "℉": "°F"}
    | {"²": "^2", "³": "^3", "×": r"\times ", "π": r"\pi ", "½": " 1/2", "¼": " 1/4", "¾": " 3/4"}
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<!\w)\*\*([^*]+)\*\*(?!\w)", r"\1"),  # bold, but not the power in 2**3
        (r"(?<!\\)\$\$?((?:\\.|[^$\\])+)\$\$?|\\[(\[](.+?)\\[)\]]", r" \1\2 "),  # math delimiters, in pairs
        (r"\{,\}|,\\!|(?<=\d)\\,(?=\d{3}\b)", ","),  # LaTeX's thousands separators
        (r"\\(?:left|right|displaystyle|quad)(?![a-zA-Z])|\\[,;:! ]", " "),
        (r"~(?= ?[a-zA-Z%])", " "),  # a tie before a unit; before a number it means "roughly"
        (r"\\[dt]frac", r"\\frac"),
        (r"\^ *(?:\\circ|\{ *\\circ *\})|\\degree", "°"),
        (r"\\([%$&#])", r"\1"),
        (r" +", " "),
    ]
]
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")  # between digits a space matters: 3 3/4 is not 33/4
_YES_NO = {"true": "yes", "yes!": "yes", "false": "no", "no!": "no"}


def clean(text: str) -> str:
    """Remove markup, outer quotes, the final full stop and repeated whitespace. Case is kept."""
    text = " ".join(text.split())
    if len(text) > MAX_CHARS:
        return text
    text = unwrap(text.translate(_CHARACTERS), _WRAPPERS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    while (peeled := _peel(text)) != text:
        text = peeled
    return text


def fold(text: str) -> str:
    """A key that is equal for two spellings of the same text."""
    key = _IDLE_SPACE.sub("", clean(text).casefold())
    return _YES_NO.get(key, key)


def _peel(text: str) -> str:
    """Remove one layer of what surrounds an answer."""
    # Bold that began before the cue, as in "**Answer: 4**", leaves only one of its two marks here.
    text = text.strip().removeprefix("**").removesuffix("**")
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'`*":
        return text[1:-1]
    return text if text.endswith("..") else text.removesuffix(".")  # 0.3... is not 0.3
