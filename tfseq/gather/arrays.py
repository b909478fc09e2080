"""The batch keys of a column of arrays."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, windows
from tfseq.corpus.arrays import ArrayColumn, SparseSteps, Stacking
from tfseq.corpus.columns import Sequences
from tfseq.gather.block import Block, Runs, Stacked, padded_steps
from tfseq.gather.outputs import Output, step_outputs
from tfseq.plan.segments import Layout, Shapes

_TENSOR_ALIGNMENT = (
    64  # TensorFlow takes over an array that starts at a multiple, and copies others
)


def array_outputs(column: ArrayColumn, layout: Layout) -> Iterator[Output]:
    """`values`, and the keys of the time axis."""
    source, sequences = column.source, column.sequences
    trailing = sequences.values.shape[1:]
    if source.stacking:
        count = source.stacking.left + 1 + source.stacking.right
        trailing = (count * trailing[0], *trailing[1:]) if trailing else (count,)

    def values(block: Block) -> Stacked:
        runs = block.runs(column.name)
        runs = runs.within(0, sequences.lengths[runs.sequence])
        out = _room_for(runs, sequences, trailing)
        if source.repeat_over is not None:
            run, step = expand_runs(runs.length)
            out[runs.target[run] + step] = sequences.values[runs.sequence[run]]
        elif source.stacking is None:
            runs.read(sequences, out)
        elif out.size and runs.length.max(initial=0) == 1:
            _stack_single_steps(runs, sequences, source.stacking, out)
        elif out.size:
            _stack(runs, sequences, source.stacking, out)
        return Stacked(out, runs.shapes)

    shape, dtype = (layout.rows, layout.widths.get(column.name)), sequences.values.dtype.name
    output = Output(source.key("values"), dtype, shape, values, True, trailing, column.name)
    yield sparse_output(output, column.sparse, layout) if column.sparse else output
    for suffix, own in column.extras.items():
        fill = partial(_read, column.name, own)
        yield Output(source.key(suffix), own.values.dtype.name, shape, fill, steps_of=column.name)
    yield from step_outputs(column, layout)


def _room_for(runs: Runs, sequences: Sequences, trailing: tuple[int, ...]) -> Array:
    """An output that holds padding wherever the runs will not write."""
    shape, dtype = (int(runs.shapes.prod(axis=1).sum()), *trailing), sequences.values.dtype
    memory = np.empty(math.prod(shape) * dtype.itemsize + _TENSOR_ALIGNMENT, np.uint8)
    out: Array = np.ndarray(shape, dtype, memory, -memory.ctypes.data % _TENSOR_ALIGNMENT)
    if runs.length.sum() < len(out):
        out.fill(sequences.pad)
    return out


def _read(name: str, sequences: Sequences, block: Block) -> Stacked:
    return block.runs(name).read(sequences)


def _stack_single_steps(runs: Runs, sequences: Sequences, stacking: Stacking, out: Array) -> None:
    """No two steps share neighbours, so each window is read straight into its place."""
    used, count = np.flatnonzero(runs.length), stacking.left + 1 + stacking.right
    sequence, first, target = (
        runs.sequence[used],
        runs.start[used] - stacking.left,
        runs.target[used],
    )
    low = np.maximum(-first, 0)
    high = np.minimum(sequences.lengths[sequence] - first, count)
    frames = out.reshape(len(out) * count, *sequences.values.shape[1:])
    sequences.copy(sequence, first + low, high - low, frames, target * count + low)
    edge = np.flatnonzero(high - low < count)
    wanted = np.broadcast_to(np.arange(count), (len(edge), count))
    nearest = np.clip(wanted, low[edge, None], high[edge, None] - 1)
    origin, is_outside = target[edge, None] * count, wanted != nearest
    stand_ins = frames[(origin + nearest)[is_outside]] if stacking.repeats_edge else 0
    frames[(origin + wanted)[is_outside]] = stand_ins


def _stack(runs: Runs, sequences: Sequences, stacking: Stacking, out: Array) -> None:
    """Write each step with its neighbours. Away from the edges they lie side by side already."""
    left, right, lengths = stacking.left, stacking.right, sequences.lengths[runs.sequence]
    low = np.clip(runs.start - left, 0, lengths)
    high = np.minimum(runs.start + runs.length + right, lengths)
    source, starts = sequences.ranges(runs.sequence, low, high - low)
    run, step = expand_runs(runs.length)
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


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseOutput(Output):
    """A SparseTensor, which the graph puts together from `parts`: indices, values and shape."""

    parts: tuple[Output, ...]
    entries_a_step: float

    def batch_bytes(self, shapes: Shapes) -> Array:
        return padded_steps(shapes, self.steps_of) * int(8 + 32 * self.entries_a_step)


def sparse_output(numbers: Output, steps: SparseSteps, layout: Layout) -> SparseOutput:
    """`numbers` gives each step's number in `steps`, and -1 for padding."""

    def gather(block: Block) -> list[Stacked]:
        placed = numbers.fill(block)
        used = np.flatnonzero(placed.values >= 0)
        firsts = steps.bounds[placed.values[used]]
        step, entry = expand_runs(steps.bounds[placed.values[used] + 1] - firsts)
        starts, stored = offsets_of(placed.shapes.prod(axis=1)), firsts[step] + entry
        batch = np.searchsorted(starts, used[step], "right") - 1
        row, time = divmod(used[step] - starts[batch], placed.shapes[batch, 1])
        axes = 2 if layout.has_time_axis else 1
        indices = np.column_stack([*(row, time)[:axes], steps.indices[stored]])
        counts = np.bincount(batch, minlength=len(placed.shapes))[:, None]
        shapes = np.column_stack([placed.shapes[:, :axes], np.full(len(counts), steps.dim)])
        return [
            Stacked(steps.values[stored], counts),
            Stacked(indices, counts),
            Stacked(shapes.ravel(), np.full_like(counts, axes + 1)),
        ]

    def part(index: int) -> Callable[[Block], Stacked]:
        return lambda block: block.shared(numbers, lambda: gather(block))[index]

    rank = 3 if layout.has_time_axis else 2
    dense = replace(numbers, dtype=steps.values.dtype.name, trailing=(steps.dim,))
    return SparseOutput(
        **vars(dense),
        parts=(
            Output(f"@{dense.key}/indices", "int64", (None,), part(1), trailing=(rank,)),
            Output(f"@{dense.key}/values", dense.dtype, (None,), part(0)),
            Output(f"@{dense.key}/shape", "int64", (rank,), part(2)),
        ),
        entries_a_step=len(steps.values) / max(len(steps.bounds) - 1, 1),
    )
