"""Texar's orders: stored, shuffled, shuffled through a buffer, or block by block."""

from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, stable_order
from tfseq.plan.interfaces import Ordering
from tfseq.plan.randomness import Draws, Purpose
from tfseq.plan.tables import Items

BLOCK_BUFFER_EXTRA = 16


@dataclass(frozen=True)
class Shuffling(Ordering):
    """A `buffer_size` of None means a global shuffle; `by_blocks` is `shard_and_shuffle`."""

    shuffles: bool
    buffer_size: int | None = None
    by_blocks: bool = False

    @property
    def is_random(self) -> bool:
        return self.shuffles

    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        count, draws = len(examples), Draws(seed, sweep, Purpose.ORDER)
        if not self.is_random:
            return np.arange(count)
        if self.buffer_size is None:
            return draws.permutation(count)
        if not self.by_blocks:
            return _through_buffer(count, self.buffer_size, draws)
        firsts = draws.permutation(-(-count // self.buffer_size)) * self.buffer_size
        blocks = (firsts[:, None] + np.arange(self.buffer_size)).ravel()
        mixed = _through_buffer(count, self.buffer_size + BLOCK_BUFFER_EXTRA, draws)
        return blocks[blocks < count][mixed]


def _through_buffer(count: int, size: int, draws: Draws) -> Array:
    """The order out of a buffer that gives up a random slot for each arrival, as tf.data's does."""
    if size >= count:
        return draws.permutation(count)
    # Each position arrives in a slot, and leaves when the next one arrives in the same slot.
    slots = np.concatenate([np.arange(size), draws.below(size, count - size)])
    by_slot = stable_order(slots)
    is_replaced = np.append(slots[by_slot[1:]] == slots[by_slot[:-1]], False)
    order = np.empty(count, np.int64)
    order[by_slot[1:][is_replaced[:-1]] - size] = by_slot[is_replaced]
    order[count - size :] = by_slot[~is_replaced][draws.permutation(size)]
    return order
