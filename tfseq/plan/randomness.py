"""Random draws that stay the same on every NumPy version.

NumPy keeps its bit generators' raw output stable, but not what `Generator` makes of it.
"""

import enum
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array

# SplitMix64's increment, then its two multipliers.
INCREMENT, MULTIPLIERS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)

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


@dataclass(frozen=True)
class EpochContext:
    """Which epoch a batching is planning, and whether it should shuffle."""

    seed: int
    number: int
    is_shuffled: bool
    window: int = 0

    def draws(self, purpose: Purpose) -> Draws:
        """The epoch's random numbers."""
        return Draws(self.seed, self.number, purpose, self.window)


def mixed(state: Array) -> Array:
    """A hash of each uint64."""
    state = state + np.uint64(INCREMENT)
    for shift, multiplier in zip((30, 27), MULTIPLIERS, strict=True):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(multiplier)
    return state ^ state >> np.uint64(31)


def permuted(places: Array, sizes: Array, keys: Array) -> Array:
    """Where each place goes in the random permutation of 0 to `size` that its key picks.

    `sizes` and `keys` may have one element, which is much faster. This needs no table: a Feistel
    network permutes the next square, and is applied again to whatever lands outside.
    """
    sides = np.sqrt(sizes).astype(np.int64) + 1
    high = places // sides
    left, right, side = (a.astype(np.uint32) for a in (high, places - high * sides, sides))
    round_key = keys
    for _ in range(_FEISTEL_ROUNDS):
        round_key = mixed(round_key)
        left += _hashed(right, round_key.astype(np.uint32))
        left -= left // side * side  # NumPy vectorises a division, but not a remainder
        left, right = right, left
    values: Array = left * sides + right
    if (outside := np.flatnonzero(values >= sizes)).size:
        sizes, keys = (np.broadcast_to(a, values.shape)[outside] for a in (sizes, keys))
        values[outside] = permuted(values[outside], sizes, keys)
    return values


def _hashed(values: Array, keys: Array) -> Array:
    """31 bits for each uint32. The multipliers are those of MurmurHash3's finaliser."""
    state: Array = values ^ keys
    state *= np.uint32(0x85EBCA6B)
    state ^= state >> np.uint32(15)
    state *= np.uint32(0xC2B2AE35)
    state ^= state >> np.uint32(15)
    state >>= np.uint32(1)
    return state
