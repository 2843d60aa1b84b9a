"""Hold out a share of the training rows for validation, so that no picture is on both sides."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .data import PictureError, Problem
from .data.images import image_bytes
from .data.problem import ImageSource
from .errors import InputError


def hold_out(problems: Sequence[Problem], share: float) -> tuple[list[Problem], list[Problem]]:
    """Training and validation rows, each in the order given.

    The choice depends on the pictures alone, and not on the seed or the order of the rows, so that runs compare.
    """
    groups = _groups(problems)
    wanted, held = max(round(share * len(problems)), 1), set[int]()
    for _, rows in sorted(groups.items()):
        if len(held) + len(rows) / 2 <= wanted:  # it brings the count nearer
            held.update(rows)
    if not 0 < len(held) < len(problems):
        raise InputError(
            f"data.val_share: the {len(problems)} rows form {len(groups)} groups with no picture in common, "
            f"which cannot be split at {share:g}; set data.val instead"
        )
    return [p for row, p in enumerate(problems) if row not in held], [problems[row] for row in sorted(held)]


def _groups(problems: Sequence[Problem]) -> dict[bytes, list[int]]:
    """Rows that are linked by equal picture files, or with no picture by an equal question, under their least hash."""
    sources = list(dict.fromkeys(source for problem in problems for source in problem.images))
    with ThreadPoolExecutor() as threads:
        hashes = dict(zip(sources, threads.map(_hash, sources), strict=True))
    keys = [
        [hashes[source] for source in problem.images] or [_digest(" ".join(problem.question.lower().split()))]
        for problem in problems
    ]
    parent: dict[bytes, bytes] = {}

    def root(key: bytes) -> bytes:
        while (above := parent.get(key, key)) != key:
            parent[key], key = parent.get(above, above), above
        return key

    for own in keys:
        roots = set(map(root, own))
        parent |= dict.fromkeys(roots, min(roots))
    groups = defaultdict(list)
    for row, own in enumerate(keys):
        groups[root(own[0])].append(row)
    return groups


def _hash(source: ImageSource) -> bytes:
    try:
        return hashlib.sha256(image_bytes(source)).digest()
    except PictureError:  # it is named, with its row, when it is used
        return _digest(str(source))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
