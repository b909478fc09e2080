"""The outputs of a column of arrays: dense, stacked with their neighbours, or sparse."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, windows
from tfseq.corpus.arrays import ArrayColumn, SparseSteps, Stacking
from tfseq.corpus.columns import Sequences
from tfseq.gather.block import Block, Runs, Stacked, count_cells, padded_steps
from tfseq.gather.memory import empty_output
from tfseq.gather.outputs import Output, step_outputs
from tfseq.gather.speeds import read_at_speeds
from tfseq.plan.segments import Layout, Shapes


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseOutput(Output):
    """A sparse array. Readers put it together from `parts`: its indices, values and shape."""

    parts: tuple[Output, ...]
    entries_per_step: float  # on average

    def batch_bytes(self, shapes: Shapes) -> Array:
        return padded_steps(shapes, self.steps_of) * int(8 + 32 * self.entries_per_step)


def array_outputs(column: ArrayColumn, layout: Layout) -> Iterator[Output]:
    """`values`, what else the format has for each step, and the outputs of the time axis."""
    source = column.source
    step_shape = column.sequences.values.shape[1:]
    if source.stacking:
        window = source.stacking.left + 1 + source.stacking.right
        step_shape = (window * step_shape[0], *step_shape[1:]) if step_shape else (window,)

    shape = (layout.rows, layout.widths.get(column.name))
    dtype, fill = column.sequences.values.dtype.name, partial(_values, column, step_shape)
    output = Output(source.key("values"), dtype, shape, fill, True, step_shape, column.name)
    yield _sparse_output(output, column.sparse, layout) if column.sparse else output
    for suffix, extra in column.extras.items():
        fill = partial(_extra_values, column.name, extra)
        yield Output(source.key(suffix), extra.values.dtype.name, shape, fill, steps_of=column.name)
    yield from step_outputs(column, layout)


def _values(column: ArrayColumn, step_shape: tuple[int, ...], block: Block) -> Stacked:
    sequences, stacking = column.sequences, column.source.stacking
    runs = block.runs(column.name)
    speeds = block.segments.spans[column.name].speed
    if speeds is None:
        runs = runs.within(0, sequences.lengths[runs.sequence])
    out = _output_for(runs, sequences, step_shape)
    if speeds is not None:
        read_at_speeds(runs, speeds, sequences, out)
    elif column.source.repeat_over is not None:  # one stored step stands for all of an example's
        run, step = expand_runs(runs.length)
        out[runs.target[run] + step] = sequences.values[runs.sequence[run]]
    elif stacking is None:
        runs.read(sequences, out)
    elif out.size and runs.length.max(initial=0) == 1:
        _stack_single_steps(runs, sequences, stacking, out)
    elif out.size:
        _stack(runs, sequences, stacking, out)
    return Stacked(out, runs.shapes)


def _extra_values(name: str, sequences: Sequences, block: Block) -> Stacked:
    return block.runs(name).read(sequences)


def _output_for(runs: Runs, sequences: Sequences, step_shape: tuple[int, ...]) -> Array:
    """A new output. It is padded unless the runs will cover it."""
    out = empty_output((count_cells(runs.shapes), *step_shape), sequences.values.dtype)
    if runs.length.sum() < len(out):
        out.fill(sequences.pad)
    return out


def _stack(runs: Runs, sequences: Sequences, stacking: Stacking, out: Array) -> None:
    """Write each step of the runs into `out`, joined with its neighbours."""
    left, right = stacking.left, stacking.right
    lengths = sequences.lengths[runs.sequence]
    low = np.clip(runs.start - left, 0, lengths)
    high = np.minimum(runs.start + runs.length + right, lengths)
    source, starts = sequences.ranges(runs.sequence, low, high - low)

    # These arrays have an entry for each step that is written.
    run, step = expand_runs(runs.length)
    origin = (starts - low)[run]  # where step 0 of its sequence would be in `source`
    time = runs.start[run] + step
    last_time = lengths[run] - 1
    target = runs.target[run] + step

    # Away from a sequence's ends, a step's neighbours already lie side by side in `source`.
    is_inner = (time >= left) & (time + right <= last_time)
    if is_inner.any():
        source_windows = windows(source, left + 1 + right)
        windows(out, 1)[target[is_inner]] = source_windows[(origin + time - left)[is_inner]]

    # Near an end, the nearest step or zeros stand in for the neighbours that do not exist.
    edge = np.flatnonzero(~is_inner)
    wanted = time[edge, None] + np.arange(-left, right + 1)
    nearest = np.clip(wanted, 0, last_time[edge, None])
    frames = source[origin[edge, None] + nearest]
    if not stacking.repeats_edge:
        frames[wanted != nearest] = 0
    out[target[edge]] = frames.reshape(len(edge), *out.shape[1:])


def _stack_single_steps(runs: Runs, sequences: Sequences, stacking: Stacking, out: Array) -> None:
    """A faster `_stack` for runs of one step.

    No two steps share their neighbours, so each window is read straight into its place.
    """
    window = stacking.left + 1 + stacking.right
    frames = out.reshape(len(out) * window, *sequences.values.shape[1:])
    used = np.flatnonzero(runs.length)
    sequence = runs.sequence[used]
    first = runs.start[used] - stacking.left  # the window's first step, which may be negative
    origin = runs.target[used] * window  # where the window starts in `frames`

    # The places from `low` up to `high` of a window lie inside its sequence.
    low = np.maximum(-first, 0)
    high = np.minimum(sequences.lengths[sequence] - first, window)
    sequences.copy(sequence, first + low, high - low, frames, origin + low)

    edge = np.flatnonzero(high - low < window)
    wanted = np.broadcast_to(np.arange(window), (len(edge), window))
    nearest = np.clip(wanted, low[edge, None], high[edge, None] - 1)
    is_outside = wanted != nearest
    stand_ins = frames[(origin[edge, None] + nearest)[is_outside]] if stacking.repeats_edge else 0
    frames[(origin[edge, None] + wanted)[is_outside]] = stand_ins


def _sparse_output(step_numbers: Output, steps: SparseSteps, layout: Layout) -> SparseOutput:
    """The sparse output of a column whose dense one holds step numbers in `steps`, or -1."""
    leading_axes = 2 if layout.has_time_axis else 1
    rank = leading_axes + 1

    def part(index: int) -> Callable[[Block], Stacked]:
        def fill(block: Block) -> Stacked:
            parts = block.shared(
                step_numbers, lambda: _sparse_parts(step_numbers.fill(block), steps, leading_axes)
            )
            return parts[index]

        return fill

    dense = replace(step_numbers, dtype=steps.values.dtype.name, trailing=(steps.dim,))
    return SparseOutput(
        **vars(dense),
        parts=(
            Output(f"@{dense.key}/indices", "int64", (None,), part(0), trailing=(rank,)),
            Output(f"@{dense.key}/values", dense.dtype, (None,), part(1)),
            Output(f"@{dense.key}/shape", "int64", (rank,), part(2)),
        ),
        entries_per_step=len(steps.values) / max(len(steps.bounds) - 1, 1),
    )


def _sparse_parts(step_numbers: Stacked, steps: SparseSteps, leading_axes: int) -> list[Stacked]:
    """The indices, values and dense shape of each batch."""
    shapes = step_numbers.shapes
    cells = np.flatnonzero(step_numbers.values >= 0)  # those that are not padding
    numbers = step_numbers.values[cells]
    firsts = steps.bounds[numbers]

    # These arrays have an element for each entry of the sparse steps.
    step, entry = expand_runs(steps.bounds[numbers + 1] - firsts)
    stored = firsts[step] + entry
    batch_starts = offsets_of(shapes.prod(axis=1))
    batch = np.searchsorted(batch_starts, cells[step], "right") - 1
    row_and_time = divmod(cells[step] - batch_starts[batch], shapes[batch, 1])
    indices = np.column_stack([*row_and_time[:leading_axes], steps.indices[stored]])

    counts = np.bincount(batch, minlength=len(shapes))[:, None]
    dense_shapes = np.column_stack([shapes[:, :leading_axes], np.full(len(shapes), steps.dim)])
    return [
        Stacked(indices, counts),
        Stacked(steps.values[stored], counts),
        Stacked(dense_shapes.ravel(), np.full_like(counts, leading_axes + 1)),
    ]
