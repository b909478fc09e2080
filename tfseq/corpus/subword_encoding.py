"""Preparing a text with a tokenizer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.formats.cells import Cells, Examples, is_empty
from tfseq.formats.subwords import Tokenizer
from tfseq.formats.text import Splitting
from tfseq.ranges import copy_ranges


def encode_subwords(
    tokenizer: Tokenizer, splitting: Splitting, dtype: Any, block: Examples
) -> dict[str, Array]:
    """The block's `ids`, `lengths` and `utterances`."""
    strings, counts = Cells.of(block).values, np.zeros(0)
    if splitting.changes_text:
        strings = pa.array(map(splitting.normalised, strings.to_pylist()), strings.type)
    if splitting.utterance_delimiter is not None:
        parts = pc.split_pattern(strings, splitting.normalised(splitting.utterance_delimiter))
        strings = pc.utf8_trim_whitespace(parts.flatten())
        is_filled = ~is_empty(strings)
        strings = strings.filter(is_filled)
        counts = np.diff(offsets_of(is_filled)[np.asarray(parts.offsets)])
    try:
        ids, lengths = tokenizer.encode(strings)
    except Exception as error:  # such as an unknown word, where there is no unknown token
        raise block.error(0, f"the tokenizer fails here or soon after: {error!r}") from error
    return {
        "ids": ids.astype(dtype, copy=False),
        "lengths": lengths.astype(np.int32),
        "utterances": counts.astype(np.int32),
    }


def framed(
    ids: Array, lengths: Array, kept: Array, before: Sequence[int], after: Sequence[int]
) -> Array:
    """The first `kept` ids of each sequence, between further ids."""
    bounds = offsets_of(kept + len(before) + len(after))
    out = np.empty(bounds[-1], ids.dtype)
    copy_ranges(ids, offsets_of(lengths)[:-1], kept, out, bounds[:-1] + len(before))
    out[bounds[:-1, None] + np.arange(len(before))] = before
    out[bounds[1:, None] + np.arange(-len(after), 0)] = after
    return out
