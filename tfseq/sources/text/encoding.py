"""Turning a whole text into codes: each token's place in a dictionary of the text's own words.

Unlike ids, codes keep unknown words for the `text` output, and do not depend on any vocabulary.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of, windows
from tfseq.sources.tables.cells import Examples, string_bytes, strings_of
from tfseq.sources.text.splitting import Splitting, add_separators, strip_separators, tokenise
from tfseq.store.threads import map_in_order

_TOKENS_PER_LOOKUP = 1 << 20

# A word's key in the `_WordIndex` is its first bytes, as two 64-bit integers.
_KEY_BYTES = 16
_MAX_INDEXED_WORDS = 1 << 20
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)
# Row n is the mask that keeps the first n bytes of a key.
_KEY_MASKS = (np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, np.uint8) * np.uint8(255)).view(np.uint64)


class WordCoder:
    """Codes blocks of text, and yields these arrays in pieces for the store:

    - `codes`: the code of each token.
    - `lengths`: the number of tokens in each line, or in each utterance.
    - `utterances`: the number of utterances in each line, if lines are split into them.
    - `word_bytes` and `word_offsets`: the dictionary, which `stored_words` reads back.

    The store calls `begin` and then `encode`, perhaps several times.
    """

    def __init__(self, splitting: Splitting, threads: int) -> None:
        self._splitting = splitting
        self._threads = threads

    def begin(self, stored: Mapping[str, Array]) -> None:
        """Go on from the arrays of earlier blocks. `stored` is empty at the start of a text."""
        words = stored_words(stored) if stored else pa.array([], pa.large_binary())
        self._dictionary = _Dictionary(add_separators(words, self._splitting))
        # This is None until the first word offset, which is 0, has been stored.
        self._stored_bytes: int | None = len(stored["word_bytes"]) if stored else None

    def encode(self, blocks: Iterable[Examples]) -> Iterator[tuple[str, Array]]:
        """Yield the pieces that further blocks add, each with the name of its array."""
        dictionary = self._dictionary
        dictionary.refresh_index()
        old_word_count = len(dictionary.words)
        for name in ("codes", "lengths", "utterances"):  # Each must exist, even for an empty text.
            yield name, np.zeros(0, np.int32)
        for coded, lengths, utterances in map_in_order(self._code_block, blocks, self._threads):
            yield "lengths", lengths
            if utterances is not None:
                yield "utterances", utterances
            for codes in dictionary.add(coded):
                yield "codes", codes
        for codes in dictionary.merge():
            yield "codes", codes

        new_words = strip_separators(dictionary.words[old_word_count:], self._splitting)
        word_bytes, sizes = string_bytes(new_words)
        offsets = offsets_of(sizes) + (self._stored_bytes or 0)
        yield "word_offsets", offsets if self._stored_bytes is None else offsets[1:]
        yield "word_bytes", word_bytes
        self._stored_bytes = int(offsets[-1])

    def _code_block(self, examples: Examples) -> tuple[_PartlyCoded, Array, Array | None]:
        """Do the part of the work that runs in several threads at once."""
        block = tokenise(examples, self._splitting)
        return self._dictionary.look_up(block.tokens), block.lengths, block.utterances


def stored_words(arrays: Mapping[str, Array]) -> pa.Array:
    """Return the dictionary that a `WordCoder` made, as bytes. A code is a place in it."""
    return strings_of(arrays["word_bytes"], np.diff(arrays["word_offsets"])).view(pa.large_binary())


def look_up_ids(codes: Array, id_of_code: Array) -> Iterator[tuple[str, Array]]:
    """Yield the array `ids`, which holds the id of each code, in pieces for the store."""
    table = pa.array(id_of_code)  # Arrow's take is twice as fast as NumPy's on int32 indices.
    for piece in np.array_split(codes, len(codes) // _TOKENS_PER_LOOKUP + 1):
        yield "ids", table.take(piece).to_numpy()


@dataclass(frozen=True)
class _PartlyCoded:
    """The codes of a block's tokens, but for those that the index did not find."""

    codes: Array
    missed: Array  # The places in `codes` that are still to be filled.
    missed_tokens: pa.DictionaryArray  # The tokens at those places.


class _Dictionary:
    """A text's distinct words, in order of first appearance.

    Any thread may call `look_up`. Only one thread calls the other methods, in the blocks' order.
    """

    def __init__(self, words: pa.Array) -> None:
        self.words = words
        self._index = _WordIndex(words)
        self._waiting: list[_PartlyCoded] = []

    def look_up(self, tokens: pa.Array) -> _PartlyCoded:
        """Code the tokens that the index finds, and set the others aside for `merge`."""
        codes = self._index.find(tokens)
        missed = np.flatnonzero(codes < 0)
        return _PartlyCoded(codes, missed, tokens.take(missed).dictionary_encode())

    def add(self, block: _PartlyCoded) -> list[Array]:
        """Take the next block, and return the codes of all blocks that are now complete."""
        self._waiting.append(block)
        # Merging hashes all known words again, so it waits until there is enough to merge.
        backlog = sum(2 * len(each.missed) + len(each.codes) // 32 for each in self._waiting)
        if backlog < 2 * len(self.words):
            return []
        codes = self.merge()
        self.refresh_index()
        return codes

    def merge(self) -> list[Array]:
        """Add the new words of all waiting blocks, and return the complete codes of each block."""
        blocks, self._waiting = self._waiting, []
        # Arrow numbers values by first appearance, so the known words keep their codes.
        word_lists = [self.words, *(block.missed_tokens.dictionary for block in blocks)]
        merged = pa.concat_arrays(word_lists).dictionary_encode()
        merged_codes = merged.indices.to_numpy()
        start = len(self.words)
        for block in blocks:
            tokens = block.missed_tokens
            block.codes[block.missed] = merged_codes[start:].take(tokens.indices.to_numpy())
            start += len(tokens.dictionary)
        self.words = merged.dictionary
        return [block.codes for block in blocks]

    def refresh_index(self) -> None:
        """Let `look_up` find the words that were merged since the index was made."""
        if len(self.words) > self._index.word_count:
            self._index = _WordIndex(self.words)


class _WordIndex:
    """A hash table in NumPy that finds most tokens quickly, and never finds a wrong word.

    It misses words of more than 16 bytes and words whose slot is taken; `_Dictionary.merge` codes
    those. Keys hold no length, so no word may begin with another word. None does, since each word
    is one character or ends in the separator.
    """

    def __init__(self, words: pa.Array) -> None:
        self.word_count = len(words)
        keys, lengths = _keys_and_lengths(words[:_MAX_INDEXED_WORDS])
        # One more key lets an empty slot, which holds -1, be compared like the others.
        self._keys = np.vstack([keys, _KEY_MASKS[:1]])
        self._slot_bits = (4 * len(lengths)).bit_length() or 1
        self._slots = np.full(1 << self._slot_bits, -1, np.int32)
        # Words that appeared earlier tend to be commoner, so they are written last and win a slot.
        short_words = np.flatnonzero(lengths <= _KEY_BYTES)[::-1]
        self._slots[self._slot_of(self._keys[short_words])] = short_words

    def find(self, tokens: pa.Array) -> Array:
        """Return each token's place among the words, or -1 if it is not found."""
        keys, _ = _keys_and_lengths(tokens)
        places = self._slots.take(self._slot_of(keys))
        keys ^= self._keys.take(places, axis=0)  # This leaves zeros where the keys are equal.
        places[(keys[:, 0] | keys[:, 1]) != 0] = -1
        return places

    def _slot_of(self, keys: Array) -> Array:
        hashes = keys[:, 0] * _HASH_MULTIPLIERS[0]
        hashes += keys[:, 1] * _HASH_MULTIPLIERS[1]
        hashes >>= np.uint64(64 - self._slot_bits)
        return hashes.view(np.int64)


def _keys_and_lengths(strings: pa.Array) -> tuple[Array, Array]:
    """Return each string's first 16 bytes as two integers, padded with zeros, and its length."""
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    lengths = np.diff(offsets)
    padded = np.append(np.frombuffer(data or b"", np.uint8), np.zeros(_KEY_BYTES, np.uint8))
    keys = windows(padded, _KEY_BYTES)[offsets[:-1]].view(np.uint64).reshape(-1, 2)
    keys &= _KEY_MASKS.take(lengths, axis=0, mode="clip")
    return keys, lengths
