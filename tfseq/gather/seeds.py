"""A stateless random seed for each row."""

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import Output

SEEDS_KEY = "@seeds"
# SplitMix64's increment, then its two multipliers.
INCREMENT, MULTIPLIERS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def seeds_output(seed: int) -> Output:
    """Pairs of int64 that depend on the seed, epoch, step and row of the global batch alone."""

    def fill(block: Block) -> Stacked:
        rows = block.segments.shapes.rows
        batch, row = expand_runs(rows)
        state: Array = np.full(len(row), seed, np.uint64)
        for part in (block.epoch, block.steps[batch], row + block.plan.worker * rows[batch]):
            state = _mixed(state) ^ np.asarray(part, np.uint64)
        first = _mixed(state)
        return Stacked(np.column_stack([first, _mixed(first)]).view(np.int64), rows[:, None])

    return Output(SEEDS_KEY, "int64", (None,), fill, trailing=(2,))


def _mixed(state: Array) -> Array:
    state = state + np.uint64(INCREMENT)
    for shift, multiplier in zip((30, 27), MULTIPLIERS, strict=True):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(multiplier)
    return state ^ state >> np.uint64(31)
