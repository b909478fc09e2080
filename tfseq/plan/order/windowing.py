"""CNTK's randomisation window: a shuffle that keeps only a part of the corpus in use at a time."""

from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, stable_order
from tfseq.plan.interfaces import (
    BUFFER_KEYS,
    Ordering,
    PlanRequest,
)
from tfseq.plan.randomness import Draws, Purpose
from tfseq.plan.segments import Items

# A block is an eighth of a window, but no more than 15 minutes at 100 frames a second.
_MOST_BLOCK_FRAMES = 90_000
_BLOCKS_A_WINDOW = 8


def read_windowing(request: PlanRequest) -> Ordering | None:
    """Return the ordering of `batching.randomization_window`, if that is set."""
    batching, key = request.batching, "randomization_window"
    if batching.values.get(key) is None:
        return None
    request.hparams.refuse_set((*BUFFER_KEYS, "shuffle", "seq_ordering"), batching.name(key))
    return WindowedShuffling(batching.integer(key, 1), not request.batching_type.rows_are_frames)


@dataclass(frozen=True)
class WindowedShuffling(Ordering):
    """Shuffles blocks of consecutive examples, then the examples within each window of frames."""

    frames: int  # the size of a window
    mixes_examples: bool  # False where the batching mixes the window's frames instead

    @property
    def is_random(self) -> bool:
        return True

    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        draws = Draws(seed, sweep, Purpose.ORDER)
        lengths = examples.longest()
        block_frames = min(_MOST_BLOCK_FRAMES, -(-self.frames // _BLOCKS_A_WINDOW))
        # An example belongs to the block, and later to the window, that holds its first frame.
        firsts = np.flatnonzero(np.diff(offsets_of(lengths)[:-1] // block_frames, prepend=-1))
        blocks = draws.permutation(len(firsts))
        block, place = expand_runs(np.diff(firsts, append=len(lengths))[blocks])
        order = firsts[blocks][block] + place
        if not self.mixes_examples:
            return order
        windows = offsets_of(lengths[order])[:-1] // self.frames
        mixed = draws.permutation(len(order))
        return order[mixed[stable_order(windows[mixed])]]
