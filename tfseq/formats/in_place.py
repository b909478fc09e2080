"""Reading ranges of sequences where they lie."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError
from tfseq.formats.files import File
from tfseq.ranges import windows

_MOST_MAPPED_FILES = 8192  # Linux lets a process have 65,530 mappings
_MANY_RANGES = 16
_PIECE_BYTES = 256 << 10  # converted while still in the processor's cache


class RangeReader(ABC):
    """Numbered sequences. Several threads may read at once."""

    @abstractmethod
    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        """Put each range's steps at its `target` in `out`, as `out.dtype`. No range is empty."""


class OneByOne(RangeReader):
    """For sequences that have to be opened or decoded singly."""

    @abstractmethod
    def steps(self, sequence: int, start: int, stop: int) -> Array:
        """One range of one sequence."""

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        table = np.column_stack([sequence, start, length, target])[np.argsort(sequence)].tolist()
        for number, group in groupby(table, itemgetter(0)):
            ranges = list(group)
            low, high = min(r[1] for r in ranges), max(r[1] + r[2] for r in ranges)
            steps = self.steps(number, low, high)
            for _, first, count, place in ranges:
                out[place : place + count] = steps[first - low : first - low + count]


class MappedRows(RangeReader):
    """Sequence `i` lies step after step in `files[file_of[i]]`, from byte `offsets[i]`.

    Each file has a dtype of its own. The caller has checked that the sequences fit their files.
    """

    def __init__(
        self, files: Sequence[File], dtypes: Sequence[Any], file_of: Array, offsets: Array
    ) -> None:
        self._files, self._dtypes = files, [np.dtype(dtype) for dtype in dtypes]
        self._file_of, self._offsets = file_of, offsets
        self._item_sizes = np.array([dtype.itemsize for dtype in self._dtypes], np.int64)
        self._mapped = lru_cache(_MOST_MAPPED_FILES)(lambda number: files[number].mapped())

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        if not out.size:
            return
        out, file = out.reshape(len(out), -1), self._file_of[sequence]
        step_bytes = self._item_sizes[file] * out.shape[1]
        first = self._offsets[sequence] + start * step_bytes
        order = np.lexsort((length, file))
        table = np.column_stack([file, length, first, first + length * step_bytes, target])[order]
        is_new = np.diff(table[:, :2], axis=0, prepend=-1).any(axis=1)
        bounds = np.append(np.flatnonzero(is_new), len(table))
        is_many = np.diff(bounds) >= _MANY_RANGES
        for low, high in zip(bounds[:-1][is_many], bounds[1:][is_many], strict=True):
            self._read_alike(table[low:high], out)
        for number, count, low, high, place in table[~is_many.repeat(np.diff(bounds))].tolist():
            steps = self._content(number, high)[low:high].view(self._dtypes[number])
            out[place : place + count] = steps.reshape(count, -1)

    def _read_alike(self, table: Array, out: Array) -> None:
        """Ranges of one file and one length."""
        number, count, low, high, _ = table[0].tolist()
        read = windows(self._content(number, int(table[:, 3].max())), high - low)
        write, at_once = windows(out, count), _PIECE_BYTES // (high - low) + 1
        for first in range(0, len(table), at_once):
            piece = table[first : first + at_once]
            steps = read[piece[:, 2]].view(self._dtypes[number]).astype(out.dtype, copy=False)
            write[piece[:, 4]] = steps.view(write.dtype)

    def _content(self, number: int, needed: int) -> Array:
        content = self._mapped(number)
        if len(content) < needed:
            raise DataError(f"{self._files[number]}: has become shorter since it was indexed")
        return content
