"""Joining each frame with its neighbours, as the hparam `stack_frames` asks.

The result is many times the size of what is stored. So a block holds a *pool*, in which each frame
that it needs stands once, and the places in the pool of each step's window. A batch's windows are
copied out only when the batch is about to be read.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.arrays import ArrayColumn, Stacking
from tfseq.corpus.columns import Sequences
from tfseq.gather.block import BLOCK_BYTES, Block, Runs, Stacked, count_cells, padded_steps
from tfseq.gather.memory import empty_output
from tfseq.gather.outputs import Output
from tfseq.plan.segments import Layout, Shapes

# A pool begins with two frames that are not stored.
_PADDING, _ZEROS, _FIRST_STORED = range(3)


@dataclass(frozen=True, kw_only=True, eq=False)
class PooledOutput(Output):
    """An output whose `fill` gives a pool of frames, and `window` places in it for each step."""

    window: int
    frame_shape: tuple[int, ...]
    layout: Layout

    def block_bytes(self, shapes: Shapes) -> Array:
        frame_bytes = math.prod(self.frame_shape) * np.dtype(self.dtype).itemsize
        steps, segments = padded_steps(shapes, self.steps_of), padded_steps(shapes, None)
        margin = _margin(self.layout, self.window, frame_bytes)
        pool_bytes = (steps + segments * margin) * frame_bytes
        return pool_bytes + steps * self.window * np.dtype(np.int64).itemsize


def pooled_output(column: ArrayColumn, stacking: Stacking, layout: Layout) -> PooledOutput:
    """The output `values` of a column with `stack_frames`."""
    values = column.sequences.values
    frame_shape = values.shape[1:]
    first_axis, *other_axes = frame_shape or (1,)
    return PooledOutput(
        key=column.source.key("values"),
        dtype=values.dtype.name,
        shape=(layout.rows, layout.widths.get(column.name)),
        fill=partial(_pooled, column, stacking),
        is_default=True,
        trailing=(stacking.window * first_axis, *other_axes),
        steps_of=column.name,
        window=stacking.window,
        frame_shape=frame_shape,
        layout=layout,
    )


def _margin(layout: Layout, window: int, frame_bytes: int) -> int:
    """About how many frames a segment adds to the pool besides its own.

    A frame's neighbours cost nothing if its block holds all that it is shuffled among.
    """
    if layout.mixed_frames is None or layout.mixed_frames * frame_bytes > BLOCK_BYTES:
        return window - 1
    return min(layout.workers, window) - 1  # only the other workers' frames are added


def _pooled(column: ArrayColumn, stacking: Stacking, block: Block) -> Stacked:
    sequences, runs = column.sequences, block.runs(column.name)
    lengths = sequences.lengths[runs.sequence]
    runs = runs.within(0, lengths)
    pool, origins = _read_pool(runs, lengths, sequences, stacking)
    return Stacked(_places(runs, lengths, origins, stacking), runs.shapes, pool)


def _read_pool(
    runs: Runs, lengths: Array, sequences: Sequences, stacking: Stacking
) -> tuple[Array, Array]:
    """Read the runs with their margins. `lengths` are those of the runs' sequences.

    Returns the pool, and for each run the place where step 0 of its sequence would be.
    """
    low = np.clip(runs.start - stacking.left, 0, lengths)
    high = np.minimum(runs.start + runs.length + stacking.right, lengths)
    sequence, start, length, range_of_run = _merged(runs.sequence, low, high, stacking.window)
    offsets = _FIRST_STORED + offsets_of(length)
    pool = empty_output((int(offsets[-1]), *sequences.values.shape[1:]), sequences.values.dtype)
    pool[_PADDING], pool[_ZEROS] = sequences.pad, 0
    sequences.copy(sequence, start, length, pool, offsets[:-1])
    return pool, (offsets[:-1] - start)[range_of_run]


def _merged(
    sequence: Array, low: Array, high: Array, gap: int
) -> tuple[Array, Array, Array, Array]:
    """Merge the ranges from `low` up to `high` that are at most `gap` steps apart.

    Reading a few frames too many costs less than reading one more range.
    Returns the sequence, start and length of each merged range, and where each given one went.
    """
    # With all sequences laid on one line and kept apart, one sort brings neighbours together.
    on_line = sequence.astype(np.int64) * (int(high.max(initial=0)) + gap + 1)
    low_on_line, high_on_line = on_line + low, on_line + high
    order = np.argsort(low_on_line)
    begins = low_on_line[order]
    reach = np.maximum.accumulate(high_on_line[order])
    is_first = np.ones(len(order), bool)
    is_first[1:] = begins[1:] > reach[:-1] + gap
    is_last = np.roll(is_first, -1)

    merged_into = np.empty_like(order)
    merged_into[order] = np.cumsum(is_first) - 1
    firsts = order[is_first]
    return sequence[firsts], low[firsts], reach[is_last] - begins[is_first], merged_into


def _places(runs: Runs, lengths: Array, origins: Array, stacking: Stacking) -> Array:
    """For each step of the output, the places of its window in the pool."""
    # These arrays have an entry for each step of the runs.
    run, step = expand_runs(runs.length)
    time = runs.start[run] + step
    last_time = lengths[run] - 1
    target = runs.target[run] + step

    cells = count_cells(runs.shapes)
    shifts = np.arange(-stacking.left, stacking.right + 1)
    middles = np.zeros(cells, np.int64)
    middles[target] = origins[run] + time
    places = np.add(middles[:, None], shifts, out=empty_output((cells, len(shifts)), np.int64))
    places[middles < _FIRST_STORED] = _PADDING

    # Near an end, the nearest step or zeros stand in for the neighbours that do not exist.
    edge = np.flatnonzero((time < stacking.left) | (time + stacking.right > last_time))
    wanted = time[edge, None] + shifts
    nearest = np.clip(wanted, 0, last_time[edge, None])
    edge_places = origins[run[edge], None] + nearest
    if not stacking.repeats_edge:
        edge_places[wanted != nearest] = _ZEROS
    places[target[edge]] = edge_places
    return places
