"""What every command shares: the types of its arguments, and how it ends. `--help` waits for no library."""

import argparse
import atexit
import gc
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RANK_0_FIRST_SECONDS = 5  # it most likely has the same to say, and torchrun ends it as soon as another rank fails
_FULL_COLLECTION_AFTER = 200  # partial ones, in place of Python's 10. Importing the libraries takes about 100


def path(text: str) -> Path:
    return Path(text).expanduser()


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


@contextmanager
def one_message(is_whole_program: bool = False) -> Iterator[None]:
    """Around a command's work. Bad input or a signal ends it with one message and no traceback.

    Only a whole program gets the quick exit, which would leave the open files of a script that calls us unflushed.
    """
    from .data import DataError
    from .errors import InputError, RankLost, Stopped, is_shared

    try:
        with _sparing_the_collector(at_exit=is_whole_program):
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


@contextmanager
def _sparing_the_collector(at_exit: bool) -> Iterator[None]:
    """torch and transformers make objects that never die. Walking them, on import and at exit, costs a second."""
    if at_exit:
        atexit.register(gc.freeze)
    before = gc.get_threshold()
    gc.set_threshold(*before[:2], _FULL_COLLECTION_AFTER)
    try:
        yield
    finally:
        gc.set_threshold(*before)
