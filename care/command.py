"""What every command shares: the types of its arguments, and how it ends. `--help` waits for no library."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RANK_0_FIRST_SECONDS = 5  # it most likely has the same to say, and torchrun ends it as soon as another rank fails


def path(text: str) -> Path:
    return Path(text).expanduser()


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


@contextmanager
def one_message() -> Iterator[None]:
    """Around a command's work. Bad input or a signal ends it with one message and no traceback."""
    from .data import DataError
    from .data.collector import fewer_full_collections
    from .errors import InputError, RankLost, Stopped, is_shared

    try:
        with fewer_full_collections():
            yield
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python reports it again as it ends
        sys.exit(128 + signal.SIGPIPE)
    except (InputError, DataError, KeyboardInterrupt) as error:
        is_quiet = is_shared(error) and os.environ.get("LOCAL_RANK", "0") != "0"
        if os.environ.get("RANK", "0") != "0" and not isinstance(error, RankLost):
            time.sleep(RANK_0_FIRST_SECONDS)
        notes = getattr(error, "__notes__", [])
        if not isinstance(error, KeyboardInterrupt):
            sys.exit(1 if is_quiet else ". ".join([f"error: {error}".removesuffix("." if notes else ""), *notes]))
        number = signal.Signals(error.args[0] if isinstance(error, Stopped) else signal.SIGINT)
        if not is_quiet:
            print(". ".join([f"stopped by {number.name}", *notes]), file=sys.stderr)
        sys.exit(128 + number)
