"""Bad input ends a program with one message and no traceback."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError

from .data import DataError

E = TypeVar("E", bound=BaseException)
RANK_0_FIRST_SECONDS = 5  # it most likely has the same to say, and torchrun ends it as soon as another rank fails


class InputError(Exception):
    """Something that the user can mend. The message names the place and the cause."""


class PromptTooLong(InputError):
    """One prompt leaves no room for its reply."""


class RankLost(InputError):
    """No collective will work again."""


class BackendDown(InputError):
    """What a tool depends on does not work, so no call can succeed. The run saves and stops."""


class ToolError(Exception):
    """One call of a tool failed. The message becomes the model's observation, so it holds no path and no secret."""


class Stopped(KeyboardInterrupt):
    """A signal asked the program to end. Its one argument is the signal's number."""


def shared(error: E) -> E:
    """Mark an error that all ranks raise at once. They are still in step, and so can save."""
    error.on_all_ranks = True  # type: ignore[attr-defined]
    return error


def is_shared(error: BaseException) -> bool:
    return hasattr(error, "on_all_ranks")


@contextmanager
def writing(place: Path | str) -> Iterator[None]:
    """A full disk, or one that is read-only or gone, is for the user to mend."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write {place}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def one_message() -> Iterator[None]:
    try:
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
