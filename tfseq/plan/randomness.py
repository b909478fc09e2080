"""Random draws that stay the same on every NumPy version.

NumPy keeps its bit generators' raw output stable, but not what `Generator` makes of it.
"""

import enum

import numpy as np

from tfseq.arrays import Array


class Purpose(enum.IntEnum):
    """Keeps the draws of one epoch independent. The values are part of every shuffled order."""

    ORDER = 0
    BATCHES = 1


class Draws:
    """The random numbers of one seed, epoch and purpose."""

    def __init__(self, seed: int, epoch: int, purpose: Purpose) -> None:
        self._bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(epoch, int(purpose))))

    def raw(self, count: int) -> Array:
        """Uniform uint64 values."""
        return self._bits.random_raw(count)

    def below(self, limit: int, count: int) -> Array:
        """Uniform integers from 0 up to `limit`."""
        return (self.raw(count) % np.uint64(limit)).view(np.int64)

    def permutation(self, count: int) -> Array:
        """0 to `count` in random order."""
        # With its index in the low bits, each key is unique and a plain sort does for an argsort.
        index_mask = np.uint64((1 << count.bit_length()) - 1)
        keys = self.raw(count)
        keys &= ~index_mask
        keys |= np.arange(count, dtype=np.uint64)
        keys.sort()
        keys &= index_mask
        return keys.view(np.int64)
