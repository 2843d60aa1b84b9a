"""Take the presentation off an answer and keep all that could change its meaning.

Unicode's own normal forms go too far: NFKC turns 2² into 22.
"""

import re

from .latex import unwrap

MAX_CHARS = 1000  # longer text is compared as it stands, which bounds the work of everything that parses an answer

_WRAPPERS = {"boxed", "text", "textbf", "textit", "textrm", "mathbf", "mathit", "mathrm", "mbox"}
_WRAPPERS |= {"fbox", "textnormal", "boldsymbol", "operatorname", "underline"}
_SYMBOLS = """×times ·cdot ⋅cdot ÷div √sqrt ±pm ∓mp ∞infty ∪cup ∈in ∅emptyset ≤le ≥ge ⩽le ⩾ge ≠ne ≈approx ∠angle
    △triangle ≅cong ∥parallel ⊥perp πpi αalpha βbeta γgamma δdelta θtheta λlambda μmu µmu σsigma φphi ωomega ΩOmega"""
_CHARACTERS = str.maketrans(
    {"−": "-", "–": "-", "‘": "'", "’": "'", "“": '"', "”": '"', "％": "%", "。": ".", "º": "°", "℃": "°C", "℉": "°F"}
    | {"，": ",", "：": ":", "（": "(", "）": ")", "＝": "=", "∶": ":", "⁄": "/", "˚": "°", "\u200b": ""}
    | {"½": " 1/2", "⅓": " 1/3", "⅔": " 2/3", "¼": " 1/4", "¾": " 3/4", "⅛": " 1/8", "∛": r"\sqrt[3]", "∜": r"\sqrt[4]"}
    | {symbol[0]: f"\\{symbol[1:]} " for symbol in _SYMBOLS.split()}
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<!\w)\*\*([^*]+)\*\*(?!\w)", r"\1"),  # bold, but not the power in 2**3
        (r"(?<!\\)\$\$?((?:\\.|[^$\\])+)\$\$?|\\[(\[](.+?)\\[)\]]", r" \1\2 "),  # math delimiters, in pairs
        (r"(?<!\\)\\[()\[\]]", " "),  # and those whose partner was cut off
        (r"\{,\}|,\\!|(?<=\d)\\,(?=\d{3}\b)", ","),  # LaTeX's thousands separators
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|q?quad)(?![a-zA-Z])|\\[,;:! ]", " "),
        (r"~(?= ?[a-zA-Z%\\])", " "),  # a tie before a unit; before a number it means "roughly"
        (r"\\[cdt](frac|binom)", r"\\\1"),
        (r"\\(le|ge|ne)q(?:slant)?(?![a-zA-Z])", r"\\\1 "),
        (r"\\varnothing", r"\\emptyset"),
        (r"\^ *(?:\\circ|\{ *\\circ *\})|\\degree", "°"),
        (r"\\([%$&#])", r"\1"),
        (r" +", " "),
    ]
]
_PLAIN = re.compile(r"[a-zA-Z0-9 ]*")
_RANGE = re.compile(r"(?<=[\d%]) to (?=\d)")
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")  # between digits a space matters: 3 3/4 is not 33/4
_YES_NO = {"true": "yes", "yes!": "yes", "false": "no", "no!": "no"}


def clean(text: str) -> str:
    """Remove markup, outer quotes, the final full stop and repeated whitespace. Case is kept."""
    if len(text) <= 10 * MAX_CHARS:
        text = " ".join(text.split())
    if len(text) > MAX_CHARS or _PLAIN.fullmatch(text):
        return text
    text = _SUPERSCRIPT.sub(lambda raised: f"^{{{raised[0].translate(_SUPERSCRIPTS)}}}", text)
    text = unwrap(text.translate(_CHARACTERS), _WRAPPERS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    while (peeled := _peel(text)) != text:
        text = peeled
    return text


def fold(text: str) -> str:
    """A key that is equal for two spellings of the same text."""
    key = clean(text).casefold()
    if len(key) <= MAX_CHARS:
        key = _IDLE_SPACE.sub("", _RANGE.sub("-", key))
    return _YES_NO.get(key, key)


def _peel(text: str) -> str:
    """Remove one layer of what surrounds an answer."""
    # Bold that began before the cue, as in "**Answer: 4**", leaves only one of its two marks here.
    text = text.strip().removeprefix("**").removesuffix("**")
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'`*":
        return text[1:-1]
    return text if text.endswith("..") else text.removesuffix(".")  # 0.3... is not 0.3
