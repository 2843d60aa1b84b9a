import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from care.packing import Tokens, pack, split
from care.rollout import Picture, Prompt

PICTURES = [Picture(key * 64, torch.empty(0), (1, 2), patches=8) for key in "ab"]
PLACEHOLDER = 9


def prompt(before, picture, after):
    ids = np.array([*before, *[PLACEHOLDER] * 2 * bool(picture), *after])
    pictures, slots = ([picture], [len(before) + np.arange(2)]) if picture else ([], [])
    return Prompt(ids, np.tile(np.arange(len(ids)), (3, 1)), pictures, slots)


def spelled(sequence):
    """Its tokens, with each placeholder named for its picture."""
    key = sequence.prompt.pictures[0].key if sequence.prompt.pictures else None
    return tuple(key if id == PLACEHOLDER else id for id in [*sequence.prompt.ids.tolist(), *sequence.continuation])


def prefixes(sequences):
    return {spelled(sequence)[: end + 1] for sequence in sequences for end in range(len(spelled(sequence)))}


words = st.lists(st.integers(0, 1), max_size=4)
prompts = st.builds(prompt, words, st.sampled_from([None, *PICTURES]), words.filter(bool))
groups = st.lists(st.tuples(prompts, st.lists(words, min_size=1, max_size=4)), min_size=1, max_size=4)
batches = groups.map(lambda groups: [Tokens(prompt, reply) for prompt, replies in groups for reply in replies])


@given(batches)
def test_every_distinct_prefix_gets_one_row(sequences):
    packed = pack(sequences)
    assert len(packed.ids) == len(prefixes(sequences)) == sum(count for count, _ in packed.segments)
    held = np.array(packed.ids, dtype=object)
    for picture, slot in zip(packed.pictures, packed.slots, strict=True):
        held[slot] = picture.key
    for sequence, path in zip(sequences, packed.paths, strict=True):
        assert tuple(held[path]) == spelled(sequence)
        assert (packed.positions[:, path] == np.arange(len(path))).all()


@given(batches, st.integers(1, 30), st.booleans())
def test_parts_keep_to_the_budget_and_lose_nothing(sequences, budget, count_patches):
    parts = split(sequences, budget, count_patches)
    assert sorted(index for part in parts for index in part) == list(range(len(sequences)))
    for part in parts:
        packed = pack([sequences[index] for index in part])
        assert len(part) == 1 or len(packed.ids) + count_patches * 8 * len(packed.pictures) <= budget


def test_a_group_that_fits_is_not_split():
    first, second = prompt([0], None, [0] * 5), prompt([1], None, [1] * 5)
    sequences = [Tokens(each, [reply] * 4) for each in (first, second) for reply in (2, 3)]
    assert split(sequences, budget=25) == [[0, 1], [2, 3]]
