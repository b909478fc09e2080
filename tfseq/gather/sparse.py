"""Sparse steps: the gather places their numbers, and this expands those to entries."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.streams import SparseSteps
from tfseq.gather.block import Block, Stacked, padded_steps
from tfseq.gather.outputs import Output
from tfseq.plan.tables import Layout, Shapes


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
