"""Coding a whole text against one dictionary of its own words.

Such codes keep unknown words for the `text` output, and do not depend on any vocabulary.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.sources.tables.cells import Examples, string_bytes
from tfseq.sources.text.splitting import Splitting, bare, tokenise, unbared
from tfseq.store.threads import map_in_order

_LOOKUP_TOKENS = 1 << 20


@dataclass(frozen=True)
class _Coded:
    """A block whose tokens at `missed` have no code yet, but a place in `strangers.dictionary`."""

    codes: Array
    missed: Array
    strangers: Any


class _Dictionary:
    """Words in order of first appearance. Any thread may look tokens up; one adds words."""

    def __init__(self, words: Any) -> None:
        self.words = words
        self._index, self._indexed = WordIndex(words), len(words)
        self._waiting: list[_Coded] = []

    def look_up(self, tokens: Any) -> _Coded:
        codes = self._index.find(tokens)
        missed = np.flatnonzero(codes < 0)
        return _Coded(codes, missed, tokens.take(missed).dictionary_encode())

    def add(self, block: _Coded) -> list[Array]:
        """The codes of the blocks that are now complete."""
        self._waiting.append(block)
        # Merging hashes all known words again, so it waits until there is enough to merge.
        weight = sum(2 * len(b.missed) + len(b.codes) // 32 for b in self._waiting)
        if weight < 2 * len(self.words):
            return []
        codes = self.merge()
        self.refresh()
        return codes

    def refresh(self) -> None:
        """Let `look_up` find the words that were merged since."""
        if len(self.words) > self._indexed:
            self._index, self._indexed = WordIndex(self.words), len(self.words)

    def merge(self) -> list[Array]:
        """The codes of all waiting blocks."""
        blocks, self._waiting = self._waiting, []
        # Arrow numbers values by first appearance, so the known words keep their codes.
        parts = [self.words, *(block.strangers.dictionary for block in blocks)]
        merged = pa.concat_arrays(parts).dictionary_encode()
        new_codes, start = merged.indices.to_numpy(), len(self.words)
        for block in blocks:
            block.codes[block.missed] = new_codes[start:].take(block.strangers.indices.to_numpy())
            start += len(block.strangers.dictionary)
        self.words = merged.dictionary
        return [block.codes for block in blocks]


class TextEncoder:
    """Makes `codes`, `lengths`, `utterances` and the words that `stored_words` reads."""

    def __init__(self, splitting: Splitting, threads: int) -> None:
        self._splitting, self._threads = splitting, threads

    def begin(self, made: Mapping[str, Array]) -> None:
        """Go on from the arrays of earlier blocks, of which there may be none."""
        words = stored_words(made) if made else pa.array([], pa.large_binary())
        self._dictionary = _Dictionary(unbared(words, self._splitting))
        self._word_bytes: int | None = len(made["word_bytes"]) if made else None

    def encode(self, blocks: Iterable[Examples]) -> Iterator[tuple[str, Array]]:
        """The pieces that further blocks add."""
        dictionary, known = self._dictionary, len(self._dictionary.words)
        dictionary.refresh()
        for name in ("codes", "lengths", "utterances"):
            yield name, np.zeros(0, np.int32)
        for coded, lengths, utterances in map_in_order(self._looked_up, blocks, self._threads):
            yield "lengths", lengths
            if utterances is not None:
                yield "utterances", utterances
            yield from (("codes", codes) for codes in dictionary.add(coded))
        yield from (("codes", codes) for codes in dictionary.merge())
        data, sizes = string_bytes(bare(dictionary.words[known:], self._splitting))
        offsets = offsets_of(sizes) + (self._word_bytes or 0)
        yield "word_offsets", offsets if self._word_bytes is None else offsets[1:]
        yield "word_bytes", data
        self._word_bytes = int(offsets[-1])

    def _looked_up(self, examples: Examples) -> tuple[_Coded, Array, Array | None]:
        block = tokenise(examples, self._splitting)
        return self._dictionary.look_up(block.tokens), block.lengths, block.utterances


def stored_words(arrays: Mapping[str, Array]) -> Any:
    """The dictionary as an Arrow array: a code is a place in it."""
    offsets = arrays["word_offsets"]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(arrays["word_bytes"])]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def look_up_ids(codes: Array, id_of_code: Array) -> Iterator[tuple[str, Array]]:
    """Pieces of `ids`."""
    table = pa.array(id_of_code)  # Arrow's take is twice as fast as NumPy's on int32 indices
    for piece in np.array_split(codes, len(codes) // _LOOKUP_TOKENS + 1):
        yield "ids", table.take(piece).to_numpy()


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
