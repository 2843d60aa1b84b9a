"""Bad input ends a program with one message and no traceback."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .data import DataError


class InputError(Exception):
    """Something that the user can mend. The message names the place and the cause."""


@contextmanager
def one_message() -> Iterator[None]:
    try:
        yield
    except (InputError, DataError) as error:
        if os.environ.get("RANK", "0") != "0":
            time.sleep(5)  # rank 0 most likely has the same to say, and torchrun ends us once it has
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
