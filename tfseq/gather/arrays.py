"""The outputs of a column of arrays: dense, stacked with their neighbours, or sparse."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.arrays import ArrayColumn, SparseSteps
from tfseq.corpus.columns import Sequences
from tfseq.gather.block import Block, Runs, Stacked, count_cells, padded_steps
from tfseq.gather.memory import empty_output
from tfseq.gather.outputs import Output, step_outputs
from tfseq.gather.speeds import read_at_speeds
from tfseq.gather.stacking import pooled_output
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
    shape = (layout.rows, layout.widths.get(column.name))
    if source.stacking:
        yield pooled_output(column, source.stacking, layout)
    else:
        values, fill = column.sequences.values, partial(_values, column)
        dtype, step_shape = values.dtype.name, values.shape[1:]
        output = Output(source.key("values"), dtype, shape, fill, True, step_shape, column.name)
        yield _sparse_output(output, column.sparse, layout) if column.sparse else output
    for suffix, extra in column.extras.items():
        fill = partial(_extra_values, column.name, extra)
        yield Output(source.key(suffix), extra.values.dtype.name, shape, fill, steps_of=column.name)
    yield from step_outputs(column, layout)


def _values(column: ArrayColumn, block: Block) -> Stacked:
    sequences = column.sequences
    runs = block.runs(column.name)
    speeds = block.segments.spans[column.name].speed
    if speeds is None:
        runs = runs.within(0, sequences.lengths[runs.sequence])
    out = _output_for(runs, sequences)
    if speeds is not None:
        read_at_speeds(runs, speeds, sequences, out)
    elif column.source.repeat_over is not None:  # one stored step stands for all of an example's
        run, step = expand_runs(runs.length)
        out[runs.target[run] + step] = sequences.values[runs.sequence[run]]
    else:
        runs.read(sequences, out)
    return Stacked(out, runs.shapes)


def _extra_values(name: str, sequences: Sequences, block: Block) -> Stacked:
    return block.runs(name).read(sequences)


def _output_for(runs: Runs, sequences: Sequences) -> Array:
    """A new output. It is padded unless the runs will cover it."""
    values = sequences.values
    out = empty_output((count_cells(runs.shapes), *values.shape[1:]), values.dtype)
    if runs.length.sum() < len(out):
        out.fill(sequences.pad)
    return out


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
