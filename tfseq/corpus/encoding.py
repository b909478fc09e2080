"""Coding a whole text against one dictionary of its own words.

Such codes keep unknown words for the `text` output, and do not depend on any vocabulary.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.threads import map_in_order
from tfseq.corpus.word_index import WordIndex
from tfseq.formats.cells import Examples, string_bytes
from tfseq.formats.text import Splitting, bare, tokenise, unbared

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
