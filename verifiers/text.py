"""Take the presentation off an answer and keep all that could change its meaning.

Unicode's own normal forms go too far: NFKC turns 2² into 22.
"""

import re
import unicodedata
from functools import lru_cache

from .latex import unwrap

MAX_CHARS = 1000  # longer text is compared as it stands, which bounds the work of everything that parses an answer
DOUBT = re.compile(
    r"(?i)\b(?:or|not|no|maybe|perhaps|possibl[ey]|possibility|might|could|if|unless|wrong|incorrect|guess|n?either)\b"
    r"|n['’]t\b"
)

_FONTS = """text textbf textit textrm texttt textsf textnormal mathbf mathit mathrm mathsf boldsymbol bm emph underline
    operatorname"""
_WRAPPERS = {"boxed", "fbox", "mbox", *_FONTS.split()}
_SYMBOLS = """×times ·cdot ⋅cdot ÷div √sqrt ±pm ∓mp ∞infty ∪cup ∈in ∅emptyset ≤le ≥ge ⩽le ⩾ge ≠ne ≈approx ∠angle
    △triangle ≅cong ∥parallel ⊥perp πpi αalpha βbeta γgamma δdelta θtheta λlambda μmu µmu σsigma φphi ωomega ΩOmega
    ΔDelta ρrho τtau ⌊lfloor ⌋rfloor ⌈lceil ⌉rceil"""
# The full-width forms, and the minus sign.
AS_ASCII = {chr(0xFEE0 + code): chr(code) for code in range(ord("!"), ord("~") + 1)} | {"−": "-"}
_CHARACTERS = str.maketrans(
    AS_ASCII
    | {"–": "-", "‘": "'", "’": "'", "“": '"', "”": '"', "。": ".", "º": "°", "℃": "°C", "℉": "°F"}
    | {"∶": ":", "⁄": "/", "∕": "/", "˚": "°", "′": "'", "″": "''", "、": ",", "⟨": "(", "⟩": ")", "\u200b": ""}
    | {"∛": r"\sqrt[3]", "∜": r"\sqrt[4]", "‐": "-", "‑": "-", "∗": "*", "✅": "", "✓": ""}
    | {part: " " + unicodedata.normalize("NFKC", part).replace("⁄", "/") for part in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅐⅛⅜⅝⅞⅑⅒"}
    | {symbol[0]: f"\\{symbol[1:]} " for symbol in _SYMBOLS.split()}
)
_SMALL_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺₀₁₂₃₄₅₆₇₈₉", "0123456789-+0123456789")
_SMALL_PRINT = [  # a fraction, a power, a subscript
    (re.compile("[⁰¹²³⁴-⁹]++[⁄/][₀-₉]+"), " {}"),
    (re.compile("[⁰¹²³⁴-⁹⁻⁺]+"), "^{{{}}}"),
    (re.compile("[₀-₉]+"), "_{{{}}}"),
]
_MATRIX = re.compile(r"\\begin\{[pb]?matrix\}(.+?)\\end\{[pb]?matrix\}")
# Each rewrite has a sign without which it cannot apply, so that most text skips most of them.
_REWRITES = [
    (sign, re.compile(pattern), replacement)
    for sign, pattern, replacement in [
        ("**", r"(?<!\w)\*\*([^*]+)\*\*(?!\w)", r"\1"),  # bold, but not the power in 2**3
        ("** ", r"\*\*(?= \(?[a-zA-Z]{2})", ""),  # bold that began before the cue
        ("color", r"\\(?:text)?color ?\{\w+\}", " "),
        ("</", r"</?(?:b|i|u|em|strong)>", " "),
        ("{", r"\{ ?\\(?:rm|bf|it)(?![a-z])([^{}]*)\}", r" \1 "),
        ("$", r"(?<!\\)\$\$?((?:\\.|[^$\\])+)\$\$?", r" \1 "),  # math delimiters, in pairs
        ("\\", r"\\(?<!\\\\)[()\[\]]", " "),
        (",", r"\{,\}|,\\!|\\(?<=\d\\),(?=\d{3}\b)", ","),  # LaTeX's thousands separators
        ("\\", r"\\(?:(?:left|right|[bB]igg?[lr]?|displaystyle|q?quad)(?![a-zA-Z])|[,;:! ])", " "),
        ("~", r"~(?= *[a-zA-Z%\\])|(?<=\d)~(?=\d+/)", " "),  # a tie; before a number it means "roughly"
        ("\\", r"\\(?:[cdts]|nice)(frac|binom)", r"\\\1"),
        ("\\over", r"\{([^{}]+)\\over(?![a-z])([^{}]+)\}", r"\\frac{\1}{\2}"),
        ("{:}", r"\{:\}", ":"),
        ("\\colon", r"\\colon", ":"),
        ("\\langle", r"\\langle(.*?)\\rangle", r"(\1)"),
        ("eq", r"\\(le|ge|ne)q(?:slant)?(?![a-zA-Z])", r"\\\1 "),
        ("\\varnothing", r"\\varnothing", r"\\emptyset"),
        ("^", r"(?:\{ ?\})?\^ *(?:\\circ|\{ *(?:\\circ|o) *\})", "°"),
        ("degree", r"\\(?:text)?degree", "°"),
        ("\\", r"\\([%$&#])", r"\1"),
        ("  ", r"  +", " "),
    ]
]
_ANY_SIGN = re.compile("|".join({re.escape(sign): None for sign, _, _ in _REWRITES}))
_RANGE = re.compile(r" (?<=[\d%] )to (?=\d)")
_MEANT_SPACE = re.compile(r" (?<=\d )(?=\d)")  # between digits a space matters: 3 3/4 is not 33/4
_ARTICLE = re.compile(r"\A(?:the|an?) (?!and )(?=[a-z]{3})")
_YES_NO = {"true": "yes", "false": "no"}


def clean(text: str) -> str:
    """Remove markup, outer quotes, the final full stop and repeated whitespace. Case is kept."""
    if MAX_CHARS < len(text) <= 10 * MAX_CHARS:
        text = " ".join(text.split())
    return text if len(text) > MAX_CHARS else _clean(text)


def fold(text: str) -> str:
    """A key that is equal for two spellings of the same text."""
    return clean(text).casefold() if len(text) > MAX_CHARS else _fold(text)


@lru_cache(maxsize=1024)  # one verdict reads the same answer and options several times
def _clean(text: str) -> str:
    text = " ".join(text.split())
    if not text.isascii():
        text = _without_small_print(unicodedata.normalize("NFC", text)).translate(_CHARACTERS)
    if "\\" in text and "{" in text:
        text = unwrap(_MATRIX.sub(_as_lists, text), _WRAPPERS)
    for sign, pattern, replacement in _REWRITES if _ANY_SIGN.search(text) else ():
        if sign in text:
            text = pattern.sub(replacement, text)
    while (peeled := _peel(text)) != text:
        text = peeled
    return text


@lru_cache(maxsize=1024)
def _fold(text: str) -> str:
    key = _ARTICLE.sub("", clean(text).casefold())
    if " " in key:
        key = _MEANT_SPACE.sub("\n", _RANGE.sub("-", key)).replace(" ", "").replace("\n", " ")
    return _YES_NO.get(key, key)


def _without_small_print(text: str) -> str:
    for pattern, form in _SMALL_PRINT:
        for run in sorted(set(pattern.findall(text)), key=len, reverse=True):
            text = text.replace(run, form.format(run.translate(_SMALL_DIGITS)))
    return text


def _as_lists(matrix: re.Match[str]) -> str:
    """A vector becomes a tuple, and a matrix a list of its rows."""
    rows = [row.replace("&", ", ") for row in matrix[1].split("\\\\") if row.strip()]
    if len(rows) == 1 or "&" not in matrix[1]:
        return f"({', '.join(rows)})"
    return f"[[{'], ['.join(rows)}]]"


def _peel(text: str) -> str:
    """Remove one layer of what surrounds an answer."""
    # Bold that began before the cue, as in "**Answer: 4**", leaves only one of its two marks here.
    text = text.strip().removeprefix("**").removesuffix("**")
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'`*_":
        return text[1:-1]
    if text.endswith("!") and len(text) > 2 and text[-3:-1].isalpha():  # after a digit or a variable, it is a factorial
        return text[:-1]
    return text if text.endswith("..") else text.removesuffix(".")  # 0.3... is not 0.3
