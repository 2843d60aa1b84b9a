"""What a person watches. Lines go to stdout, and bars and warnings to stderr, from rank 0 alone."""

import os
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from .formats import shortened

_COLUMNS = {
    "cycle": "cycle {}",
    "phase": "{:9}",
    "accuracy": "accuracy {:4.0%}",
    "well_formed": "format {:4.0%}",
    "reply_tokens": "{:3.0f} tokens",
    "repair_success": "repaired {:4.0%}",
    "perception": "perception {:4.0%}",
    "gated": "gated {:4.0%}",
    "loss": "loss {:6.3f}",
    "kl": "kl {:.3f}",
    "seconds": "{:.1f} s",
}
_warnings: deque[str] = deque(maxlen=1000)  # nothing empties it in a job of one process


def _is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(text: str = "") -> None:
    if _is_main():
        tqdm.write(_printable(text))
        sys.stdout.flush()


def warn(text: str) -> None:
    """From any rank or thread. Those of other ranks reach rank 0 with the next gather. It never fails."""
    _warnings.append(text)
    if _is_main():
        _show_warning(text)


def recent_warnings() -> list[str]:
    """This rank's, since it was last asked."""
    return [_warnings.popleft() for _ in range(len(_warnings))]


def relay_warnings(by_rank: Sequence[Sequence[str]]) -> None:
    """On rank 0, show what only the others warned of. What several have found is said once."""
    said = set(by_rank[0])
    for rank, texts in enumerate(by_rank):
        for text in texts:
            if text not in said and _is_main():
                said.add(text)
                _show_warning(f"on rank {rank}: {text}")


def progress(label: str, total: int, unit: str, done: int = 0, delay: float = 0) -> tqdm:
    """Drawn only on a terminal, and after `delay` seconds. In a log, each step's line has the time left."""
    hidden = None if _is_main() else True
    return tqdm(desc=label, total=total, initial=done, unit=unit, leave=False, disable=hidden, delay=delay)


def say_step(label: str, line: dict[str, Any], steps: int, seconds_left: float) -> None:
    columns = [form.format(line[name]) for name, form in _COLUMNS.items() if line.get(name) is not None]
    count = f"{label} {line['step']:{len(str(steps))}}/{steps}"
    say(" | ".join([count, *columns, f"{tqdm.format_interval(seconds_left)} left"]))


def say_validation(step: int, line: dict[str, Any]) -> None:
    say(f"validation at step {step}: {describe({name.removeprefix('val_'): value for name, value in line.items()})}")
    for name, score in line.get("val_sets", {}).items():
        say(f"  {name}: {describe(score)}")


def describe(score: dict[str, Any]) -> str:
    low, high = score["interval"]
    return f"{score['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}, {score['count']} questions)"


def say_reply(question: str, response: str, correct: bool, answer: str) -> None:
    verdict = "right" if correct else f"wrong, the answer is {answer}" if answer else "wrong"
    say(f"  Q: {_one_line(question)}\n  A: {_one_line(response)}  [{_one_line(verdict)}]")


def _show_warning(text: str) -> None:
    with suppress(OSError):
        tqdm.write(_printable(f"warning: {text}"), file=sys.stderr)


def _one_line(text: str) -> str:
    return shortened(" ".join(text.split()), 400)


def _printable(text: str) -> str:
    """A model's or a file's text must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)
