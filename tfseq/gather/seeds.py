"""A stateless random seed for each row."""

from collections.abc import Callable

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import Output
from tfseq.plan.randomness import mixed

SEEDS_KEY = "@seeds"


def seeds_output(seed: Callable[[], int]) -> Output:
    """Pairs of int64 that depend on the seed, epoch, step and row of the global batch alone."""

    def fill(block: Block) -> Stacked:
        rows = block.segments.shapes.rows
        batch, row = expand_runs(rows)
        state: Array = np.full(len(row), seed(), np.uint64)
        for part in (block.epoch, block.steps[batch], row + block.plan.worker * rows[batch]):
            state = mixed(state) ^ np.asarray(part, np.uint64)
        first = mixed(state)
        return Stacked(np.column_stack([first, mixed(first)]).view(np.int64), rows[:, None])

    return Output(SEEDS_KEY, "int64", (None,), fill, trailing=(2,))
