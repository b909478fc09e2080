"""Decoding parts of Kaldi's binary matrices where they lie. A vector is a matrix of one column."""

import enum
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError
from tfseq.formats.files import File
from tfseq.formats.in_place import MappedRows, RangeReader
from tfseq.ranges import windows

KNOT_BYTES = 8  # of each column
MOST_MAPPED_ARCHIVES = 1024
_HEADER_BYTES = 16  # of a compressed matrix: minimum, range, rows and columns
_PIECE_VALUES = 1 << 16  # decoded while still in the processor's cache


class Encoding(enum.IntEnum):
    """How a matrix holds its values."""

    FLOAT = 0
    DOUBLE = 1
    TWO_BYTES = 2
    ONE_BYTE = 3
    BY_COLUMN = 4


ITEMS: list[np.dtype[Any]] = [np.dtype(name) for name in ("<f4", "<f8", "<u2", "u1", "u1")]


class Stored(NamedTuple):
    """A matrix whose values start at byte `offset`, and the corner of the part that is wanted."""

    encoding: int
    offset: int
    rows: int
    columns: int
    first_row: int = 0
    first_column: int = 0


class MatrixReader(RangeReader):
    """Sequence `i` is `width` columns of the `Stored` in `table[i]`, in `files[file_of[i]]`."""

    def __init__(self, files: Sequence[File], file_of: Array, table: Array, width: int) -> None:
        self._files, self._file_of, self._table, self._width = files, file_of, table, width
        self._mapped = lru_cache(MOST_MAPPED_ARCHIVES)(lambda number: files[number].mapped())
        encoding, offset, rows, columns, first_row, _ = table.T
        row_bytes = np.array([item.itemsize for item in ITEMS])[encoding] * columns
        self._ends = offset + rows * row_bytes
        self._is_plain = (encoding <= Encoding.DOUBLE) & (columns == width)
        # A file may mix the two precisions, so it is listed once for each.
        self._plain = MappedRows(
            [*files, *files],
            [item for item in ITEMS[:2] for _ in files],
            file_of + len(files) * (encoding == Encoding.DOUBLE),
            offset + first_row * row_bytes,
        )

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        if (plain := self._is_plain[sequence]).any():
            self._plain.read(sequence[plain], start[plain], length[plain], out, target[plain])
        if (rest := np.flatnonzero(~plain)).size:
            kinds = np.stack([length, self._table[sequence, 0], self._file_of[sequence]])
            rest = rest[np.lexsort(kinds[:, rest])]
            for alike in np.split(rest, np.flatnonzero(np.diff(kinds[:, rest]).any(axis=0)) + 1):
                count = int(length[alike[0]])
                self._read_alike(sequence[alike], start[alike], count, out, target[alike])

    def _read_alike(
        self, sequence: Array, start: Array, length: int, out: Array, target: Array
    ) -> None:
        """Ranges of one file, one encoding and one length."""
        number, table = int(self._file_of[sequence[0]]), self._table[sequence]
        if len(content := self._mapped(number)) < self._ends[sequence].max():
            raise DataError(f"{self._files[number]}: has become shorter since it was indexed")
        table[:, Stored._fields.index("first_row")] += start
        at_once = _PIECE_VALUES // (length * self._width) + 1
        for first in range(0, len(table), at_once):
            values = decode(content, table[first : first + at_once], length, self._width)
            steps = target[first : first + at_once, None] + np.arange(length)
            out.reshape(len(out), -1)[steps] = values


def decode(content: Array, table: Array, length: int, width: int) -> Array:
    """[parts, length, width], for rows of `Stored` that have one encoding. No part is empty."""
    encoding = table[0, 0]
    _, offset, rows, columns, first_row, first_column = table.T[:, :, None]

    def items(offsets: Array, dtype: Any, count: int) -> Array:
        found = windows(content, count * np.dtype(dtype).itemsize)[offsets]
        return found.view(dtype).reshape(*offsets.shape, count)

    def scaled(codes: Array, header: Array) -> Array:
        low, extent = np.split(items(header - _HEADER_BYTES, "<f4", 2), 2, axis=-1)
        return low + extent / np.float32(np.iinfo(codes.dtype).max) * codes

    if encoding != Encoding.BY_COLUMN:
        places = (first_row + np.arange(length)) * columns + first_column
        found = items(offset + places * ITEMS[encoding].itemsize, ITEMS[encoding], width)
        return found if encoding <= Encoding.DOUBLE else scaled(found, offset)
    column, header = first_column + np.arange(width), offset - KNOT_BYTES * columns
    knots = scaled(items(header + KNOT_BYTES * column, "<u2", 4), header)
    # The knots sit at the codes 0, 64, 192 and 255. Values are measured from the second.
    slopes = np.diff(knots) / np.array([64, 128, 63], np.float32)
    codes = items(offset + column * rows + first_row, "u1", length).astype(np.float32) - 64
    values = knots[..., 1:2] + slopes[..., 1:2] * np.clip(codes, 0, 128)
    values += slopes[..., :1] * np.minimum(codes, 0)
    values += slopes[..., 2:] * np.maximum(codes - 128, 0)
    return values.swapaxes(1, 2)
