"""Python's garbage collector would walk, again and again, piles of objects that never die."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_FULL_COLLECTION_AFTER = 200  # partial ones, in place of Python's 10. Importing torch and transformers takes about 30


@contextmanager
def fewer_full_collections() -> Iterator[None]:
    """Around a command. Freezing the collector would also shorten the exit, but leaves open files unflushed."""
    before = gc.get_threshold()
    gc.set_threshold(*before[:2], _FULL_COLLECTION_AFTER)
    try:
        yield
    finally:
        gc.set_threshold(*before)
