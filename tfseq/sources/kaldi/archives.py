"""Kaldi's archives of matrices and vectors, in binary, compressed and text form.

`Archive` finds the objects in a file. It parses text and integers at once, but of binary floats it
only notes where they lie, so that `MatrixReader` can later decode just the rows that a batch
needs. A vector is treated as a matrix of one column.
"""

from __future__ import annotations

import codecs
import enum
import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array, windows
from tfseq.errors import DataError, bad_line, quoted
from tfseq.io.files import File, is_url
from tfseq.io.in_place import FileWatch, MappedFiles, MappedRows, RangeReader, shrunk_error
from tfseq.io.lines import NEWLINE
from tfseq.warning_log import warn

MAX_INFLATED_BYTES = 1 << 30  # A compressed or remote archive is held in memory.

_HEADER_BYTES = 16  # A compressed matrix begins with its minimum, range, rows and columns.
_KNOT_BYTES = 8  # In `Encoding.BY_COLUMN`, four 16-bit knots for each column follow the header.
_EXACT_IN_FLOAT32 = 1 << 24  # Above this, float32 lacks some whole numbers.
_PIECE_VALUES = 1 << 16  # A piece this small is decoded while it is in the processor's cache.
_SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])  # Kaldi writes a size before each int.

_BLANKS = re.compile(rb"\s*")
_KEY = re.compile(rb"([^\x00-\x20]{1,4096})(?:[ \t]|(?=[\r\n]))")
# A binary object begins with "\0B". Then comes a token for floats, or the size of an integer.
_BINARY = re.compile(rb"\x00B(?:([FD][MV]|CM[23]?) |(?=\x04))?")
_BRACKETS = re.compile(rb"\s*\[([^][]*)(\]?)")
_LINE = re.compile(rb"[^\r\n]*")
_LINE_END = re.compile(rb"\r\n?|\n")


class Encoding(enum.IntEnum):
    """How a binary matrix holds its values. The cache stores these numbers."""

    FLOAT = 0
    DOUBLE = 1
    TWO_BYTES = 2  # Codes that divide the matrix's range evenly.
    ONE_BYTE = 3  # The same with fewer codes.
    BY_COLUMN = 4  # One byte a value, column after column, on a scale for each column.


# The dtype of one stored value, for each encoding in order.
_ITEMS = [np.dtype(name) for name in ("<f4", "<f8", "<u2", "u1", "u1")]

_ENCODINGS = {
    b"CM": Encoding.BY_COLUMN,
    b"CM2": Encoding.TWO_BYTES,
    b"CM3": Encoding.ONE_BYTE,
    b"FM": Encoding.FLOAT,
    b"FV": Encoding.FLOAT,
    b"DM": Encoding.DOUBLE,
    b"DV": Encoding.DOUBLE,
}


class Stored(NamedTuple):
    """Where a binary matrix's values begin, its full shape, and the corner of the wanted part."""

    encoding: int
    offset: int
    rows: int
    columns: int
    first_row: int = 0
    first_column: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """A matrix or a vector. `data` is its values if they had to be parsed, else where they lie."""

    shape: tuple[int, ...]
    data: Array | Stored

    def __str__(self) -> str:
        return f"{'integers' if self.holds_integers else 'floats'} of shape {list(self.shape)}"

    @property
    def holds_integers(self) -> bool:
        """True for a vector of integers, such as an alignment."""
        return isinstance(self.data, np.ndarray) and self.data.dtype.kind == "i"

    def part(self, spans: Sequence[range]) -> Tensor:
        """Return the rows in the first span and, if there is a second, only its columns."""
        shape = (*map(len, spans), *self.shape[len(spans) :])
        if isinstance(self.data, np.ndarray):
            return Tensor(shape, self.data[tuple(slice(span.start, span.stop) for span in spans)])
        row = self.data.first_row + spans[0].start
        column = self.data.first_column + (spans[1].start if len(spans) > 1 else 0)
        return Tensor(shape, self.data._replace(first_row=row, first_column=column))


class Archive:
    """A file of Kaldi's objects. Floats in text are parsed as `dtype`."""

    def __init__(self, file: File, dtype: str, mappings: MappedFiles) -> None:
        self.file = file
        self.is_mapped = not (file.compression or is_url(file.path))
        self._dtype = dtype
        self._content = mappings.whole(file) if self.is_mapped else _inflated(file)
        self._bytes = self._content.data

    def __iter__(self) -> Iterator[tuple[str, int, Tensor]]:
        """Yield each object's key, its offset and the object."""
        offset = len(codecs.BOM_UTF8) if bytes(self._bytes[:3]) == codecs.BOM_UTF8 else 0
        while (offset := self._match(_BLANKS, offset).end()) < len(self._bytes):
            if not (match := _KEY.match(self._bytes, offset)):
                found = quoted(bytes(self._bytes[offset : offset + 20]))
                raise self.error(offset, f"expected a key and an object, not {found}")
            try:
                key = match[1].decode()
            except UnicodeDecodeError:
                raise self.error(offset, f"the key {quoted(match[1])} is not UTF-8") from None
            tensor, offset = self.object_at(match.end())
            yield key, match.end(), tensor

    def object_at(self, offset: int) -> tuple[Tensor, int]:
        """Return the object that starts at `offset`, and the offset at which it ends."""
        self._need(offset, 1)
        if not (match := _BINARY.match(self._bytes, offset)):
            return self._text(offset)
        if match[1]:
            return self._floats(match[1], match.end())
        # A binary object without a token can only be a vector of integers.
        (count,), start = self._sizes(match.end(), 1)
        end = self._need(start, count * _SIZED_INT.itemsize)
        items = self._content[start:end].view(_SIZED_INT)
        if (items["size"] != 4).any():
            raise self.error(offset, "the object is not a vector of 32-bit integers")
        return Tensor((count,), items["value"].astype(np.int32)), end

    def values(self, tensor: Tensor) -> Array:
        """Return the numbers of one of this archive's objects."""
        if isinstance(tensor.data, np.ndarray):
            return tensor.data
        if not math.prod(tensor.shape):
            return np.zeros(tensor.shape, self._dtype)
        width = math.prod(tensor.shape[1:])
        values = _decode(self._content, np.array([tensor.data]), tensor.shape[0], width)
        return values.reshape(tensor.shape).astype(self._dtype, copy=False)

    def error(self, offset: int, problem: str) -> DataError:
        """Return an error that names a place in the file."""
        return DataError(f"{self.file}, offset {offset}: {problem}")

    def _floats(self, token: bytes, offset: int) -> tuple[Tensor, int]:
        """Read the header after a token such as `FM`. Return the object and its end."""
        encoding = _ENCODINGS[token]
        if token.startswith(b"C"):
            start = self._need(offset, _HEADER_BYTES)
            low, extent, *sizes = struct.unpack_from("<ffii", self._bytes, offset)
            if not math.isfinite(low + extent):
                raise self.error(offset, "the compressed matrix has no finite range of values")
        else:
            sizes, start = self._sizes(offset, 1 if token.endswith(b"V") else 2)
        rows, columns = sizes if len(sizes) == 2 else (sizes[0], 1)
        if min(sizes) < 0 or (rows and not columns):
            raise self.error(offset, f"a matrix cannot have the shape {sizes}")
        if encoding is Encoding.BY_COLUMN:
            start += _KNOT_BYTES * columns
        end = self._need(offset, start - offset + rows * columns * _ITEMS[encoding].itemsize)
        return Tensor(tuple(sizes), Stored(encoding, start, rows, columns)), end

    def _sizes(self, offset: int, count: int) -> tuple[list[int], int]:
        """Read `count` integers that may not be negative. Return them and their end."""
        end = self._need(offset, count * _SIZED_INT.itemsize)
        fields = struct.unpack_from("<" + "Bi" * count, self._bytes, offset)
        if fields[::2] != (4,) * count or min(fields) < 0:
            found = quoted(bytes(self._bytes[offset:end]))
            raise self.error(offset, f"expected the size of a matrix or a vector, not {found}")
        return list(fields[1::2]), end

    def _text(self, offset: int) -> tuple[Tensor, int]:
        """Parse floats in brackets, or else a line of integers. Return the object and its end."""
        if match := _BRACKETS.match(self._bytes, offset):
            values = self._bracketed_floats(match)
            warn_if_rounded(self.file, match[1], values)
        else:
            match = self._match(_LINE, offset)
            try:
                values = parse_words(match[0].split(), "int32")
            except ValueError as error:
                raise self._line_error(offset, 0, str(error)) from None
        return Tensor(values.shape, values), match.end()

    def _bracketed_floats(self, match: re.Match[bytes]) -> Array:
        """Parse a vector if both brackets are on one line, or else a matrix with a row a line."""
        if not match[2]:
            raise self._line_error(match.start(1), 0, "the '[' is never closed")
        lines = _LINE_END.split(match[1])
        rows = []
        for index, line in enumerate(lines):
            try:
                if words := line.split():
                    rows.append(parse_words(words, self._dtype))
                    if len(words) != len(rows[0]):
                        raise ValueError(f"a row of {len(words)} follows rows of {len(rows[0])}")
            except ValueError as error:
                raise self._line_error(match.start(1), index, str(error)) from None
        return np.array(rows[0] if rows and len(lines) == 1 else rows, self._dtype)

    def _line_error(self, offset: int, lines_further: int, problem: str) -> DataError:
        """Return an error that names the line so many lines after the one that holds `offset`."""
        lines_before = int(np.count_nonzero(self._content[:offset] == NEWLINE))
        return bad_line(self.file.path, lines_before + lines_further + 1, problem)

    def _need(self, offset: int, size: int) -> int:
        """Check that `size` bytes follow `offset`, and return where they end."""
        if offset + size > len(self._bytes):
            problem = f"the file is cut short: it has {len(self._bytes)} bytes, not {offset + size}"
            raise self.error(offset, problem)
        return offset + size

    def _match(self, pattern: re.Pattern[bytes], offset: int) -> re.Match[bytes]:
        match = pattern.match(self._bytes, offset)
        assert match is not None  # These patterns also match an empty string.
        return match


class MatrixReader(RangeReader):
    """Reads rows of binary matrices from their archives.

    Sequence `i` lies in `files[file_of[i]]`. `table[i]` holds the fields of its `Stored`, and a
    step is `width` of its columns.
    """

    def __init__(
        self, files: Sequence[File], file_of: Array, table: Array, width: int, watch: FileWatch
    ) -> None:
        self._files = files
        self._file_of = file_of
        self._table = table
        self._width = width
        encoding, offset, rows, columns, first_row, _ = table.T
        row_bytes = np.array([item.itemsize for item in _ITEMS])[encoding] * columns
        self._ends = offset + rows * row_bytes
        # Whole rows of uncompressed floats need no decoding, so `MappedRows` copies them.
        # It takes one dtype a file, and an archive may mix both precisions, so each is in twice.
        self._is_plain = (encoding <= Encoding.DOUBLE) & (columns == width)
        self._plain = MappedRows(
            [*files, *files],
            [_ITEMS[Encoding.FLOAT]] * len(files) + [_ITEMS[Encoding.DOUBLE]] * len(files),
            np.where(encoding == Encoding.DOUBLE, file_of + len(files), file_of),
            offset + first_row * row_bytes,
            watch,
        )

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        if (plain := self._is_plain[sequence]).any():
            self._plain.read(sequence[plain], start[plain], length[plain], out, target[plain])
        if (rest := np.flatnonzero(~plain)).size:
            self._plain.mappings.check_before_reading(self._files, self._file_of[sequence[rest]])
            # The other ranges are decoded in groups with one length, one encoding and one file.
            traits = np.stack([length, self._table[sequence, 0], self._file_of[sequence]])
            rest = rest[np.lexsort(traits[:, rest])]
            group_starts = np.flatnonzero(np.diff(traits[:, rest]).any(axis=0)) + 1
            for alike in np.split(rest, group_starts):
                count = int(length[alike[0]])
                self._read_alike(sequence[alike], start[alike], count, out, target[alike])

    def _read_alike(
        self, sequence: Array, start: Array, length: int, out: Array, target: Array
    ) -> None:
        """Decode ranges that have one file, one encoding and one length."""
        file = self._files[self._file_of[sequence[0]]]
        content = self._plain.mappings.whole(file)
        if len(content) < self._ends[sequence].max():
            raise shrunk_error(file)
        table = self._table[sequence]
        table[:, Stored._fields.index("first_row")] += start
        at_once = _PIECE_VALUES // (length * self._width) + 1
        for first in range(0, len(table), at_once):
            values = _decode(content, table[first : first + at_once], length, self._width)
            steps = target[first : first + at_once, None] + np.arange(length)
            out.reshape(len(out), -1)[steps] = values


def _decode(content: Array, table: Array, length: int, width: int) -> Array:
    """Decode parts of matrices into an array of [parts, length, width].

    Each row of `table` holds the fields of a `Stored`. All have one encoding, and none is empty.
    """
    encoding = table[0, 0]
    _, offset, rows, columns, first_row, first_column = table.T[:, :, None]

    def items(offsets: Array, dtype: npt.DTypeLike, count: int) -> Array:
        """Read `count` numbers at each offset, along a new last axis."""
        found = windows(content, count * np.dtype(dtype).itemsize)[offsets]
        return found.view(dtype).reshape(*offsets.shape, count)

    def scaled(codes: Array, header_end: Array) -> Array:
        """Spread codes evenly over the range that each matrix's header gives."""
        low, extent = np.split(items(header_end - _HEADER_BYTES, "<f4", 2), 2, axis=-1)
        return low + extent / np.float32(np.iinfo(codes.dtype).max) * codes

    if encoding != Encoding.BY_COLUMN:
        places = (first_row + np.arange(length)) * columns + first_column
        found = items(offset + places * _ITEMS[encoding].itemsize, _ITEMS[encoding], width)
        return found if encoding <= Encoding.DOUBLE else scaled(found, offset)

    # A column's four knots are the values of the codes 0, 64, 192 and 255, and other codes lie on
    # straight lines between them. Values are measured from the second knot.
    column = first_column + np.arange(width)
    header_end = offset - _KNOT_BYTES * columns
    knots = scaled(items(header_end + _KNOT_BYTES * column, "<u2", 4), header_end)
    slopes = np.diff(knots) / np.array([64, 128, 63], np.float32)
    codes = items(offset + column * rows + first_row, "u1", length).astype(np.float32) - 64
    values = knots[..., 1:2] + slopes[..., 1:2] * np.clip(codes, 0, 128)
    values += slopes[..., :1] * np.minimum(codes, 0)
    values += slopes[..., 2:] * np.maximum(codes - 128, 0)
    return values.swapaxes(1, 2)


def parse_words(words: Sequence[bytes], dtype: str) -> Array:
    """Parse numbers as `dtype`. A `ValueError` names the first word that is none or too large."""
    is_whole = dtype == "int32"
    with suppress(ValueError, OverflowError):
        if b"_" not in b"".join(words):  # Python would accept 1_000.
            exact = np.fromiter(map(int if is_whole else float, words), np.float64, len(words))
            with np.errstate(over="ignore", invalid="ignore"):
                values = exact.astype(dtype)
            fits = values == exact if is_whole else np.isinf(values) == np.isinf(exact)
            if fits.all():
                return values
    if len(words) > 1:  # Find the bad word by halving: one of these two calls raises.
        parse_words(words[: len(words) // 2], dtype)
        parse_words(words[len(words) // 2 :], dtype)
    word = quoted(words[0].decode(errors="replace"))
    raise ValueError(
        f"{word} is not a {'whole number' if is_whole else 'number'} that fits {dtype}"
    )


def warn_if_rounded(file: File, text: bytes, values: Array, separator: bytes | None = None) -> None:
    """Warn if a whole number in `text`, such as an id, has become another one in `values`."""
    if values.dtype != np.float32 or not (np.abs(values) >= _EXACT_IN_FLOAT32).any():
        return
    for word, value in zip(text.split(separator), values.ravel().tolist(), strict=True):
        if word.strip().lstrip(b"+-").isdigit() and float(word) != value:
            warn(
                f"{file} has whole numbers above {_EXACT_IN_FLOAT32}, which float32 rounds to "
                "others; set 'dtype' to 'float64' to keep them"
            )
            return


def _inflated(file: File) -> Array:
    """Read all of an archive that cannot be mapped into memory."""
    content = bytearray()
    for chunk in file.chunks():
        content += chunk
        if len(content) > MAX_INFLATED_BYTES:
            raise DataError(
                f"{file}: a compressed or remote archive may hold at most {MAX_INFLATED_BYTES} "
                "bytes; a plain local one is read in place, whatever its size"
            )
    return np.frombuffer(content, np.uint8)
