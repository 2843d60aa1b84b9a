"""Pack sequences as a prefix tree, so that what they share is computed once.

A group's rollouts share their prompt, questions about one picture share the picture, and replies often share their
first words or are equal. Sorted, each sequence shares its longest prefix with the one before it and adds a *segment*
of new rows. A segment attends to the rows on its path from the root, and autograd sums the gradient of shared rows,
so values and gradients are those of the separate sequences.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .rollout import Picture, Prompt

type Entry = tuple[int, int, int]  # a sequence's index, the tokens that it shares with the one before, and its length


class Tokens(NamedTuple):
    prompt: Prompt
    continuation: Sequence[int]


@dataclass(frozen=True)
class Packed:
    ids: np.ndarray  # [rows]
    positions: np.ndarray  # [3, rows]
    pictures: list[Picture]
    slots: list[np.ndarray]  # per picture, the rows that its features replace
    segments: list[tuple[int, np.ndarray]]  # in row order: how many rows it adds, and its whole path, which they end
    paths: list[np.ndarray]  # per sequence, in the caller's order: the row of each of its tokens


def pack(sequences: Sequence[Tokens]) -> Packed:
    ids, positions, pictures, slots, segments = [], [], [], [], []
    paths = [np.arange(0)] * len(sequences)
    path, rows = np.arange(0), 0
    for index, shared, length in _sorted(sequences):
        prompt, continuation = sequences[index]
        path = paths[index] = np.concatenate([path[:shared], rows + np.arange(length - shared)])
        if shared == length:
            continue
        onward = np.tile(prompt.next_position + np.arange(len(continuation)), (3, 1))
        ids.append(np.concatenate([prompt.ids, np.array(continuation, dtype=np.int64)])[shared:])
        positions.append(np.concatenate([prompt.positions, onward], axis=1)[:, shared:])
        for picture, slot in zip(prompt.pictures, prompt.slots, strict=True):
            if slot[0] >= shared:
                pictures.append(picture)
                slots.append(path[slot])
        segments.append((length - shared, path))
        rows += length - shared
    return Packed(np.concatenate(ids), np.concatenate(positions, axis=1), pictures, slots, segments, paths)


def end_to_end(pieces: Sequence[Prompt]) -> Packed:
    """With nothing shared: equal tokens after different pasts are not the same."""
    ends = np.cumsum([len(piece.ids) for piece in pieces])
    paths = np.split(np.arange(ends[-1]), ends[:-1])
    return Packed(
        ids=np.concatenate([piece.ids for piece in pieces]),
        positions=np.concatenate([piece.positions for piece in pieces], axis=1),
        pictures=[picture for piece in pieces for picture in piece.pictures],
        slots=[path[slot] for piece, path in zip(pieces, paths, strict=True) for slot in piece.slots],
        segments=[(len(path), path) for path in paths],
        paths=paths,
    )


def split(sequences: Sequence[Tokens], budget: int, count_patches: bool = False) -> list[list[int]]:
    """Indices of `sequences`, in parts that each pack to at most `budget` rows; a longer sequence goes alone.

    The prompts about a picture stay together if they fit in a part, and failing that a prompt's continuations do. With
    `count_patches` (a tower that trains keeps activations too), each patch of a picture counts as a row.
    """
    cost = partial(_cost, sequences, count_patches)
    parts: list[list[int]] = []
    used = 0
    for group in _together(sequences, lambda entries: sum(cost(*entry) for entry in entries) <= budget):
        whole = sum(cost(*entry) for entry in group)
        for place, (index, shared, length) in enumerate(group):
            if not parts or used + (cost(index, shared, length) if place else whole) > budget:
                parts.append([])
                used = shared = 0
            parts[-1].append(index)
            used += cost(index, shared, length)
    return parts


def _together(sequences: Sequence[Tokens], fits: Callable[[list[Entry]], bool]) -> Iterator[list[Entry]]:
    def prompt(entry: Entry) -> Prompt:
        own = sequences[entry[0]].prompt
        return own.stem or own

    for _, members in groupby(_sorted(sequences), key=lambda entry: prompt(entry).pictures or prompt(entry)):
        alike = list(members)
        yield from [alike] if fits(alike) else (list(group) for _, group in groupby(alike, key=prompt))


def rows_needed(sequences: Sequence[Tokens], count_patches: bool = False) -> int:
    """What they would take of a budget, packed together."""
    return sum(_cost(sequences, count_patches, *entry) for entry in _sorted(sequences))


def _cost(sequences: Sequence[Tokens], count_patches: bool, index: int, shared: int, length: int) -> int:
    prompt = sequences[index].prompt
    new = [picture for picture, slot in zip(prompt.pictures, prompt.slots, strict=True) if slot[0] >= shared]
    return length - shared + count_patches * sum(picture.patches for picture in new)


def _sorted(sequences: Sequence[Tokens]) -> list[Entry]:
    """In an order that puts common prefixes side by side."""
    contents = [_content(*sequence) for sequence in sequences]
    entries, previous = [], np.arange(0)
    for index in sorted(range(len(contents)), key=lambda index: contents[index].tobytes()):
        content = contents[index]
        common = min(len(content), len(previous))
        differences = np.flatnonzero(content[:common] != previous[:common])
        entries.append((index, int(differences[0]) if len(differences) else common, len(content)))
        previous = content
    return entries


def _content(prompt: Prompt, continuation: Sequence[int]) -> np.ndarray:
    """The ids, with each picture's placeholders replaced by a number of its own: all pictures use the same id."""
    content = np.concatenate([prompt.ids, np.array(continuation, dtype=np.int64)])
    for picture, slot in zip(prompt.pictures, prompt.slots, strict=True):
        content[slot] = -1 - int(picture.key[:15], 16)
    return content
