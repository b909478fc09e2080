"""The seeds of random transformations, in training and in evaluation mode."""

from collections.abc import Callable

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import SEEDS_KEY, Output
from tfseq.plan.randomness import mixed


def seeds_output(seed: Callable[[], int]) -> Output:
    """A pair of int64 for each row, to seed random transformations.

    A pair depends only on the seed, the epoch, the step and the row's number in the global batch.
    """

    def fill(block: Block) -> Stacked:
        rows = block.segments.shapes.rows
        batch, row = expand_runs(rows)
        global_row = row + block.plan.worker * rows[batch]
        state: Array = np.full(len(row), seed(), np.uint64)
        for part in (block.epoch, block.steps[batch], global_row):
            state = mixed(state) ^ np.asarray(part, np.uint64)
        return _pairs(state, rows)

    return Output(SEEDS_KEY, "int64", (None,), fill, trailing=(2,))


def steady_seeds_output(seed: Callable[[], int]) -> Output:
    """A pair of int64 for each row, which depends only on the seed and on what the row holds.

    So an example gets the same masks in every epoch, and with any batch size.
    """

    def fill(block: Block) -> Stacked:
        segments, rows = block.segments, block.segments.shapes.rows
        of_segment = mixed(segments.example.astype(np.uint64))
        for span in segments.spans.values():  # the chunks of an example differ in their starts
            of_segment = mixed(of_segment ^ span.start.astype(np.uint64))
        state = np.full(rows.sum(), seed(), np.uint64)
        np.add.at(state, offsets_of(rows)[segments.batch] + segments.row, of_segment)
        return _pairs(state, rows)

    return Output(SEEDS_KEY, "int64", (None,), fill, trailing=(2,))


def _pairs(state: Array, rows: Array) -> Stacked:
    first = mixed(state)
    return Stacked(np.column_stack([first, mixed(first)]).view(np.int64), rows[:, None])
