"""What stands for a column's arrays when its values are in shards."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, LazyArray, copy_ranges, expand_runs, offsets_of
from tfseq.corpus.portable import layout
from tfseq.corpus.portable.layout import ValueLayout, column_name
from tfseq.errors import DataError, printable
from tfseq.io.in_place import RangeReader
from tfseq.store.shards import Shards


class StepReader(RangeReader):
    """Reads a column of lists. The sequences' numbers are example ids."""

    def __init__(self, shards: Shards, column: str) -> None:
        self._shards, self._column = shards, column

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        size = np.int64(math.prod(out.shape[1:]))  # the lists are flat
        ranges = (sequence, start * size, length * size)
        self._shards.copy(self._column, *ranges, out.reshape(-1), target * size)


class SampleReader(RangeReader):
    """Reads audio, which each shard has either as floats or as 16-bit integers."""

    def __init__(self, shards: Shards, dataset: str) -> None:
        self._shards = shards
        self._narrow = column_name(layout.PCM16, dataset)
        self._floats = StepReader(shards, column_name(layout.VALUES, dataset))

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        is_narrow = self._shards.list_sizes(self._narrow, sequence) > 0
        if len(wide := np.flatnonzero(~is_narrow)):
            self._floats.read(sequence[wide], start[wide], length[wide], out, target[wide])
        own = np.flatnonzero(is_narrow)
        bounds = offsets_of(length[own])
        integers = np.empty((bounds[-1], *out.shape[1:]), np.int16)
        reader = StepReader(self._shards, self._narrow)
        reader.read(sequence[own], start[own], length[own], integers, bounds[:-1])
        samples = np.multiply(integers, 1 / layout.PCM16_SCALE, dtype=out.dtype)
        copy_ranges(samples, bounds[:-1], length[own], out, target[own])


class CodeReader(RangeReader):
    """Reads a text's codes. A word's code is its id, unless the vocabulary does not spell it.

    Each shard numbers such words for itself. Word `i` of shard `s` has `codes[firsts[s] + i]`.
    """

    def __init__(
        self, shards: Shards, dataset: str, dtype: str, codes: Array, firsts: Array
    ) -> None:
        self._shards, self._dtype, self._codes, self._firsts = shards, dtype, codes, firsts
        self._ids = column_name(layout.VALUES, dataset)
        self._unknown = column_name(layout.UNKNOWN, dataset)

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        bounds = offsets_of(length)
        ids = np.empty(bounds[-1], self._dtype)
        self._shards.copy(self._ids, sequence, start, length, ids, bounds[:-1])
        copy_ranges(ids.astype(out.dtype), bounds[:-1], length, out, target)
        if len(self._codes):
            self._put_unknown_words(sequence, start, length, out, target)

    def _put_unknown_words(
        self, sequence: Array, start: Array, length: Array, out: Array, target: Array
    ) -> None:
        # An example's list is read once, however many of its chunks are wanted.
        examples, example_of_range = np.unique(sequence, return_inverse=True)
        pairs, sizes = self._shards.lists(self._unknown, examples)
        if (sizes % 2).any():
            raise self._damaged()
        steps, numbers = pairs.reshape(-1, 2).T
        owners = np.repeat(np.arange(len(examples)), sizes // 2)
        places = owners << 32 | steps  # these rise
        first = np.searchsorted(places, (example_of_range << 32) + start)
        stop = np.searchsorted(places, (example_of_range << 32) + start + length)
        run, place = expand_runs(stop - first)
        word = first[run] + place
        entries = self._firsts[self._shards.shard_of(sequence[run])] + numbers[word]
        try:
            out[target[run] + steps[word] - start[run]] = self._codes[entries]
        except IndexError:
            raise self._damaged() from None

    def _damaged(self) -> DataError:
        folder = printable(self._shards.manifest.folder)
        return DataError(f"{folder}: a shard is damaged; 'tfseq verify' says which")


class GapReader(RangeReader):
    """Leaves out a run of each sequence's steps, as truncation does between markers.

    `gaps` takes sequence numbers, and returns where each one's gap starts and how long it is.
    """

    def __init__(self, whole: RangeReader, gaps: Callable[[Array], tuple[Array, Array]]) -> None:
        self._whole, self._gaps = whole, gaps

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        gap_start, gap_length = self._gaps(sequence)
        before = np.clip(gap_start - start, 0, length)
        parts = (
            (start, before, target),
            (start + before + gap_length, length - before, target + before),
        )
        for starts, lengths, targets in parts:
            if len(own := np.flatnonzero(lengths)):
                self._whole.read(sequence[own], starts[own], lengths[own], out, targets[own])


@dataclass(frozen=True, eq=False)
class StoredValues(LazyArray):
    """One number or one array for each example."""

    shape: tuple[int, ...]

    @classmethod
    def of(cls, shards: Shards, column: str, values: ValueLayout) -> StoredValues:
        """The values of a column."""
        read = partial(_values, shards, column, values)
        return cls(shards.size, np.dtype(values.dtype), read, (shards.size, *values.shape))


def _values(shards: Shards, column: str, values: ValueLayout, examples: Array) -> Array:
    if not values.shape:
        return shards.numbers(column, examples).view(values.dtype)
    out = np.empty((len(examples), *values.shape), values.dtype)
    rows = np.arange(len(examples))
    StepReader(shards, column).read(examples, np.zeros_like(rows), np.ones_like(rows), out, rows)
    return out


class StoredKeys:
    """The examples' keys. Like an Arrow array, it has a length and `take`."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def __len__(self) -> int:
        return self._shards.size

    def take(self, examples: Array) -> pa.Array:
        """Return the keys of these examples."""
        data, sizes = self._shards.lists(layout.KEYS, examples)
        buffers = [None, pa.py_buffer(offsets_of(sizes)), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_string(), len(sizes), buffers)
