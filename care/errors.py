"""The errors that end a command with one message and no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError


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


def shared[E: BaseException](error: E) -> E:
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
