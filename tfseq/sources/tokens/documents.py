"""Looking through long arrays of ids: for those that are no ids, and for the ends of documents."""

from collections.abc import Iterator

import numpy as np

from tfseq.arrays import Array, offsets_of

_IDS_AT_ONCE = 1 << 22


def first_outside(ids: Array, vocab_size: int) -> int | None:
    """Return the place of the first number that is no id of the vocabulary, if there is one."""
    if not len(ids) or (ids.min() >= 0 and int(ids.max()) < vocab_size):
        return None
    wide = ids.astype(np.int64)
    return int(((wide < 0) | (wide >= vocab_size)).argmax())


def pieces_of(ids: Array) -> Iterator[tuple[int, Array]]:
    """Yield the ids in pieces that bound the memory for working on them, each after its start."""
    for first in range(0, len(ids), _IDS_AT_ONCE):
        yield first, ids[first : first + _IDS_AT_ONCE]


def split_after(lengths: Array, end_places: Array) -> tuple[Array, Array]:
    """Cut sequences that lie end to end after each of these places, which are in rising order.

    Returns the lengths of the parts, and the sequence that each part is of.
    """
    bounds, cuts = offsets_of(lengths), end_places + 1
    after = np.searchsorted(bounds, cuts)
    is_new = bounds[after] != cuts  # A sequence may end there anyway.
    cuts, after = cuts[is_new], after[is_new]
    part_counts = np.bincount(after - 1, minlength=len(lengths)) + 1
    return np.diff(np.insert(bounds, after, cuts)), np.repeat(np.arange(len(lengths)), part_counts)
