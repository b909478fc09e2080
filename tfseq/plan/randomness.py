"""Random draws that stay the same on every NumPy version.

NumPy keeps the raw output of its bit generators stable, but not what `Generator` makes of it. So
everything here is built on raw output. Any change to this module changes seeded orders.
"""

import enum
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array

# SplitMix64's increment, then its two multipliers.
INCREMENT = 0x9E3779B97F4A7C15
MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)

_FEISTEL_ROUNDS = 8


class Purpose(enum.IntEnum):
    """Keeps the draws of one epoch independent. The values are part of every shuffled order."""

    ORDER = 0
    BATCHES = 1
    FRAMES = 2
    WINDOWS = 3


class Draws:
    """The random numbers of one seed, epoch, purpose and window of the epoch."""

    def __init__(self, seed: int, epoch: int, purpose: Purpose, window: int = 0) -> None:
        key = (epoch, int(purpose), window) if window else (epoch, int(purpose))
        self._bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key))

    def raw(self, count: int) -> Array:
        """Return `count` uniform uint64 values."""
        return self._bits.random_raw(count)

    def below(self, limit: int, count: int) -> Array:
        """Return `count` uniform integers that are at least 0 and below `limit`."""
        return (self.raw(count) % np.uint64(limit)).view(np.int64)

    def permutation(self, count: int) -> Array:
        """Return the numbers of `range(count)` in random order."""
        # With its index in the low bits, each key is unique and a plain sort does for an argsort.
        index_mask = np.uint64((1 << count.bit_length()) - 1)
        keys = self.raw(count)
        keys &= ~index_mask
        keys |= np.arange(count, dtype=np.uint64)
        keys.sort()
        keys &= index_mask
        return keys.view(np.int64)


@dataclass(frozen=True)
class EpochContext:
    """Which epoch a batching is planning, and whether it should shuffle."""

    seed: int
    number: int
    is_shuffled: bool
    window: int = 0

    def draws(self, purpose: Purpose) -> Draws:
        """Return the random numbers of this epoch and window, for one purpose."""
        return Draws(self.seed, self.number, purpose, self.window)


def mixed(state: Array) -> Array:
    """Return SplitMix64's hash of each uint64."""
    state = state + np.uint64(INCREMENT)
    for shift, multiplier in zip((30, 27), MULTIPLIERS, strict=True):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(multiplier)
    return state ^ state >> np.uint64(31)


def permuted(places: Array, sizes: Array, keys: Array) -> Array:
    """Return where each place goes in the random permutation of `range(size)` that its key picks.

    `sizes` and `keys` may have one element, which is much faster. No table is needed. A place is
    seen as a cell of the next larger square, whose two coordinates a Feistel network scrambles.
    Whatever lands at or beyond `size` is scrambled again.
    """
    sides = np.sqrt(sizes).astype(np.int64) + 1
    high = places // sides
    left, right, side = (part.astype(np.uint32) for part in (high, places - high * sides, sides))
    round_key = keys
    for _ in range(_FEISTEL_ROUNDS):
        round_key = mixed(round_key)
        left += _hashed(right, round_key.astype(np.uint32))
        left -= left // side * side  # NumPy vectorises a division, but not a remainder
        left, right = right, left
    values: Array = left * sides + right
    if (outside := np.flatnonzero(values >= sizes)).size:
        sizes, keys = (np.broadcast_to(array, values.shape)[outside] for array in (sizes, keys))
        values[outside] = permuted(values[outside], sizes, keys)
    return values


def _hashed(values: Array, keys: Array) -> Array:
    """Hash each uint32 to 31 bits. The multipliers are those of MurmurHash3's finaliser."""
    state: Array = values ^ keys
    state *= np.uint32(0x85EBCA6B)
    state ^= state >> np.uint32(15)
    state *= np.uint32(0xC2B2AE35)
    state ^= state >> np.uint32(15)
    state >>= np.uint32(1)
    return state
