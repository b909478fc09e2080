"""Reading ranges of sequences where they lie."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from tfseq.arrays import Array, windows
from tfseq.errors import DataError, printable
from tfseq.io.files import File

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
        self._mappings: dict[int, Array] = {}

    def decoded(self, number: int, steps: Array) -> Array:
        """The values that stored steps of a file stand for. The last axis is a whole step."""
        return steps

    def stored(self, number: int, low: int, high: int) -> Array:
        """Some bytes of a file."""
        content = self._mappings.get(number)
        if content is None and len(self._mappings) < _MOST_MAPPED_FILES:
            content = self._mappings[number] = self._files[number].mapped()
        piece = self._unmapped(number, low, high) if content is None else content[low:high]
        if len(piece) < high - low:
            raise DataError(f"{self._files[number]}: has become shorter since it was indexed")
        return piece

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
        is_many[is_many] = [number in self._mappings for number in table[bounds[:-1][is_many], 0]]
        for low, high in zip(bounds[:-1][is_many], bounds[1:][is_many], strict=True):
            self._read_alike(table[low:high], out)
        width = out.shape[1]
        for number, count, low, high, place in table[~is_many.repeat(np.diff(bounds))].tolist():
            steps: Array = np.ndarray(
                (count, width), self._dtypes[number], self.stored(number, low, high)
            )
            out[place : place + count] = self.decoded(number, steps)

    def _read_alike(self, table: Array, out: Array) -> None:
        """Ranges of one mapped file and one length."""
        number, count, low, high, _ = table[0].tolist()
        read = windows(self.stored(number, 0, int(table[:, 3].max())), high - low)
        read = read[:, None].view(np.uint8)  # as rows, NumPy copies them without the GIL
        write = windows(out, count)[:, None].view(out.dtype).reshape(-1, count, out.shape[1])
        at_once = _PIECE_BYTES // (high - low) + 1
        for first in range(0, len(table), at_once):
            piece = table[first : first + at_once]
            steps = read[piece[:, 2]].view(self._dtypes[number])
            write[piece[:, 4]] = self.decoded(number, steps.reshape(len(piece), count, -1))

    def _unmapped(self, number: int, low: int, high: int) -> Array:
        """A plain read costs a fraction of a mapping that is made and dropped."""
        try:
            with open(self._files[number].path, "rb") as stream:
                stream.seek(low)
                return np.frombuffer(stream.read(high - low), np.uint8)
        except OSError as error:
            raise DataError(f"{self._files[number]}: cannot be read: {printable(error)}") from error
