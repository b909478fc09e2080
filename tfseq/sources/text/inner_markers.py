"""Storing markers among the tokens, where a tokenizer has several on one side.

The gather adds only the outermost marker of each side. Any others are stored with the ids, which
must then be truncated first.
"""

from collections.abc import Sequence

import numpy as np

from tfseq.arrays import Array, copy_ranges, offsets_of

_TOKENS_AT_ONCE = 1 << 22


def parts_of(lengths: Array) -> list[slice]:
    """Cut the sequences into parts that are small enough to copy. There is always at least one."""
    part_numbers = np.cumsum(lengths, dtype=np.int64) // _TOKENS_AT_ONCE
    firsts = (np.flatnonzero(np.diff(part_numbers)) + 1).tolist()
    return list(map(slice, [0, *firsts], [*firsts, len(lengths)]))


def between_markers(
    values: Array, starts: Array, lengths: Array, before: Sequence[int], after: Sequence[int]
) -> Array:
    """Lay these ranges of `values` end to end, each between `before` and `after`."""
    bounds = offsets_of(lengths + len(before) + len(after))
    marked = np.empty(bounds[-1], values.dtype)
    copy_ranges(values, starts, lengths, marked, bounds[:-1] + len(before))
    marked[bounds[:-1, None] + np.arange(len(before))] = before
    marked[bounds[1:, None] + np.arange(-len(after), 0)] = after
    return marked
