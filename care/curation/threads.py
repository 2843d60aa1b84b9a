"""Work on many pictures at once. Pillow and hashlib let go of the interpreter's lock, so threads are enough."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from ..console import progress

_THREADS = min(16, os.cpu_count() or 1)  # each holds a whole picture or two
_CHUNK = 1024


def in_threads[T, U](work: Callable[[T], U], items: Sequence[T], label: str, unit: str = "picture") -> Iterator[U]:
    """In order."""
    with ThreadPoolExecutor(_THREADS) as pool, progress(label, len(items), unit) as bar:
        for chunk in batched(items, _CHUNK):
            for result in pool.map(work, chunk):
                bar.update()
                yield result
