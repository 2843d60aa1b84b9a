"""Benchmarks' names, as people spell them."""

import difflib
import re

from ..data.benchmarks import BENCHMARKS
from ..data.generated import NAMES
from ..errors import InputError

PAPER = ("mathvista", "mathverse", "mathvision", "mmmu", "mmmu_pro_standard", "mmmu_pro_vision")
PAPER_MEAN = "paper_mean"


def benchmark_names(text: str) -> list[str]:
    names = [known_name(name.strip()) for name in text.split(",") if name.strip()]
    if not names:
        raise InputError("--benchmark: there is no name")
    return list(dict.fromkeys(part for name in names for part in (PAPER if name == "paper" else [name])))


def known_name(name: str) -> str:
    """`MMMU-Pro` is `mmmu_pro`. A near miss is refused: as a name of the user's own it would get another rule."""
    spellings = {plain_name(known): known for known in BENCHMARKS}
    if plain_name(name) in spellings:
        return spellings[plain_name(name)]
    if name == PAPER_MEAN:
        raise InputError(f"--benchmark: {name!r} is the name of a figure; the six benchmarks together are 'paper'")
    if name not in NAMES and (close := difflib.get_close_matches(plain_name(name), spellings, n=1, cutoff=0.85)):
        raise InputError(
            f"--benchmark: {name!r} is not a benchmark, but {spellings[close[0]]!r} is; "
            "for rows of your own, give a name that is less like it"
        )
    return name


def benchmark_within(name: str) -> str | None:
    """The benchmark that a name such as `MathVista_MINI` speaks of."""
    return max((known for known in BENCHMARKS if plain_name(known) in plain_name(name)), key=len, default=None)


def plain_name(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())
