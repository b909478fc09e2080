"""The hparam `frame_tolerance`: alignments that are a few frames too short or too long.

Tools round the number of frames in a recording differently. Where an alignment is off by no more
than its tolerance, all frame-aligned datasets end with the shortest, so that no label is made up.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayColumn, ArraySource
from tfseq.corpus.columns import Column
from tfseq.errors import HParamsError

TOLERANCE = "frame_tolerance"


def trimmed_within_tolerance(columns: Sequence[Column], is_mismatched: Array) -> list[Column]:
    """Return the columns, with equal frames in each utterance that the tolerances allow for.

    Other utterances stay as they are, for the join to find. The columns are in one order.
    """
    framed = {column: column.frames for column in columns if column.frames is not None}
    tolerant = [column for column in framed if _tolerance(column)]
    if not tolerant or any(column.size != len(is_mismatched) for column in framed):
        return list(columns)  # the corpus has an error for columns of unequal size
    if len(framed) == 1:
        raise HParamsError(
            f"Hparam '{tolerant[0].source.hparam_path(TOLERANCE)}' needs another dataset to "
            "compare frames with; set 'frame_aligned' on the features"
        )
    # The others are measured against the first dataset that has no tolerance.
    reference = next((column for column in framed if column not in tolerant), tolerant[0])
    expected = framed[reference]
    shortest = np.minimum.reduce(list(framed.values()))
    fits = ~is_mismatched
    for column, frames in framed.items():
        fits &= np.abs(frames - expected) <= _tolerance(column)
        if not isinstance(column, ArrayColumn):  # a lattice cannot be cut
            fits &= frames == shortest

    result: list[Column] = []
    for column in columns:
        if isinstance(column, ArrayColumn) and column in framed:
            frames = framed[column]
            cut = {}
            if column in tolerant:
                cut[column.source.hparam_path(TOLERANCE)] = fits & (frames != expected)
            trimmed = _ending_at(column, np.where(fits, shortest, frames).astype(frames.dtype))
            result.append(replace(trimmed, cut={**trimmed.cut, **cut}))
        else:
            result.append(column)
    return result


def cuts_by_limits(column: Column) -> dict[str, Array]:
    """Return the column's `cut` without that of a tolerance, which only evens out an end."""
    return {reason: mask for reason, mask in column.cut.items() if not reason.endswith(TOLERANCE)}


def _tolerance(column: Column) -> int:
    return column.source.frame_tolerance if isinstance(column.source, ArraySource) else 0


def _ending_at(column: ArrayColumn, frames: Array) -> ArrayColumn:
    """The column as if its files held so many frames. Its length limits judge those anew."""
    assert column.lengths is not None
    lengths = np.minimum(column.lengths, frames)
    return replace(
        column,
        frames=frames,
        lengths=lengths,
        rejected={**column.rejected, **column.source.rejected_by_length(lengths)},
        cut={reason: is_cut & (lengths < frames) for reason, is_cut in column.cut.items()},
        sequences=replace(column.sequences, lengths=lengths),
        extras={key: replace(extra, lengths=lengths) for key, extra in column.extras.items()},
    )
