"""The batch keys of a column of arrays."""

from collections.abc import Iterator

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.corpus.arrays import ArrayColumn, Stacking
from tfseq.corpus.columns import Sequences
from tfseq.gather.block import Block, Runs, Stacked
from tfseq.gather.outputs import Output, step_outputs
from tfseq.gather.ranges import windows
from tfseq.plan.tables import Layout


def array_outputs(column: ArrayColumn, layout: Layout) -> Iterator[Output]:
    """`values`, and the keys of the time axis."""
    source, sequences = column.source, column.sequences
    trailing = sequences.values.shape[1:]
    if source.stacking:
        count = source.stacking.left + 1 + source.stacking.right
        trailing = (count * trailing[0], *trailing[1:]) if trailing else (count,)

    def values(block: Block) -> Stacked:
        runs = block.runs(column.name)
        if source.stacking is None and source.repeat_over is None:
            return runs.read(sequences)
        runs = runs.within(0, sequences.lengths[runs.sequence])
        out = runs.blank(sequences.pad, sequences.values.dtype, trailing)
        run, step = expand_runs(runs.length)
        if source.stacking is None:
            out[runs.target[run] + step] = sequences.values[runs.sequence[run]]
        elif out.size:
            _stack(runs, run, step, sequences, source.stacking, out)
        return Stacked(out, runs.shapes)

    shape, dtype = (layout.rows, layout.widths.get(column.name)), sequences.values.dtype.name
    yield Output(source.key("values"), dtype, shape, values, True, trailing, column.name)
    yield from step_outputs(column, layout)


def _stack(
    runs: Runs, run: Array, step: Array, sequences: Sequences, stacking: Stacking, out: Array
) -> None:
    """Write each step with its neighbours. Away from the edges they lie side by side already."""
    left, right, lengths = stacking.left, stacking.right, sequences.lengths[runs.sequence]
    low = np.clip(runs.start - left, 0, lengths)
    high = np.minimum(runs.start + runs.length + right, lengths)
    source, starts = sequences.ranges(runs.sequence, low, high - low)
    origin, last = (starts - low)[run], lengths[run] - 1
    time, target = runs.start[run] + step, runs.target[run] + step
    is_inner = (time >= left) & (time + right <= last)
    if is_inner.any():
        read = windows(source, left + 1 + right)
        windows(out, 1)[target[is_inner]] = read[(origin + time - left)[is_inner]]
    edge = np.flatnonzero(~is_inner)
    wanted = time[edge, None] + np.arange(-left, right + 1)
    nearest = np.clip(wanted, 0, last[edge, None])
    frames = source[origin[edge, None] + nearest]
    if not stacking.repeats_edge:
        frames[wanted != nearest] = 0
    out[target[edge]] = frames.reshape(len(edge), *out.shape[1:])
