"""Recognising known words fast.

Arrow builds its hash table anew for every call, which takes most of the time of preparing a text.
This table lasts. It may miss a word that it was given, but never mistakes one for another.
"""

from typing import Any

import numpy as np

from tfseq.arrays import Array

_KEY_BYTES = 16
_MOST_WORDS = 1 << 20
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)
# Row n keeps the first n bytes of a key.
_MASKS = (np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, np.uint8) * np.uint8(255)).view(np.uint64)


class WordIndex:
    """The places of words of up to 16 bytes.

    No word may begin with another, and none does if each is a character or ends in the separator.
    """

    def __init__(self, words: Any) -> None:
        keys, lengths = _keys(words[:_MOST_WORDS])
        # One more key lets an empty slot, which holds -1, be compared like the others.
        self._keys = np.vstack([keys, _MASKS[:1]])
        self._bits = (4 * len(lengths)).bit_length() or 1
        self._slots = np.full(1 << self._bits, -1, np.int32)
        # Words come in order of first appearance, so earlier ones are commoner and get the slot.
        short = np.flatnonzero(lengths <= _KEY_BYTES)[::-1]
        self._slots[self._slot_of(self._keys[short])] = short

    def find(self, tokens: Any) -> Array:
        """Each token's place among the words, or -1."""
        keys, _ = _keys(tokens)
        places = self._slots.take(self._slot_of(keys))
        keys ^= self._keys.take(places, axis=0)
        places[(keys[:, 0] | keys[:, 1]) != 0] = -1
        return places

    def _slot_of(self, keys: Array) -> Array:
        mixed = keys[:, 0] * _MULTIPLIERS[0]
        mixed += keys[:, 1] * _MULTIPLIERS[1]
        mixed >>= np.uint64(64 - self._bits)
        return mixed.view(np.int64)


def _keys(strings: Any) -> tuple[Array, Array]:
    """The first 16 bytes of each string of an Arrow array, as two integers, and its length."""
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    padded = np.append(np.frombuffer(data or b"", np.uint8), np.zeros(_KEY_BYTES, np.uint8))
    count, lengths = len(padded) - _KEY_BYTES + 1, np.diff(offsets)
    windows: Array = np.ndarray(count, f"V{_KEY_BYTES}", padded, strides=(1,))
    keys = windows[offsets[:-1]].view(np.uint64).reshape(-1, 2)
    keys &= _MASKS.take(lengths, axis=0, mode="clip")
    return keys, lengths
