"""Decoding parts of Kaldi's binary matrices where they lie. A vector is a matrix of one column."""

from __future__ import annotations

import codecs
import enum
import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tfseq.arrays import Array, windows
from tfseq.errors import DataError, bad_line, quoted
from tfseq.io.files import File, is_url
from tfseq.io.in_place import MappedRows, RangeReader
from tfseq.io.lines import NEWLINE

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


MAX_INFLATED_BYTES = 1 << 30

_BLANKS = re.compile(rb"\s*")

_KEY = re.compile(rb"([^\x00-\x20]{1,4096})(?:[ \t]|(?=[\r\n]))")

_BINARY = re.compile(rb"\x00B(?:([FD][MV]|CM[23]?) |(?=\x04))?")

_BRACKETS = re.compile(rb"\s*\[([^][]*)(\]?)")

_LINE = re.compile(rb"[^\r\n]*")

_LINE_END = re.compile(rb"\r\n?|\n")

_ENCODINGS = {
    b"CM": Encoding.BY_COLUMN,
    b"CM2": Encoding.TWO_BYTES,
    b"CM3": Encoding.ONE_BYTE,
    b"FM": Encoding.FLOAT,
    b"FV": Encoding.FLOAT,
    b"DM": Encoding.DOUBLE,
    b"DV": Encoding.DOUBLE,
}

_SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """A matrix or a vector: its values if they had to be parsed, or else where they lie."""

    shape: tuple[int, ...]
    data: Array | Stored

    @property
    def is_whole(self) -> bool:
        """Whether it holds integers."""
        return isinstance(self.data, np.ndarray) and self.data.dtype.kind == "i"

    def part(self, spans: Sequence[range]) -> Tensor:
        """The rows, and perhaps the columns, in these spans."""
        shape = (*map(len, spans), *self.shape[len(spans) :])
        if isinstance(self.data, np.ndarray):
            return Tensor(shape, self.data[tuple(slice(s.start, s.stop) for s in spans)])
        row = self.data.first_row + spans[0].start
        column = self.data.first_column + sum(span.start for span in spans[1:])
        return Tensor(shape, self.data._replace(first_row=row, first_column=column))


class Archive:
    """A file of Kaldi's objects. Floats in text are parsed as `dtype`."""

    def __init__(self, file: File, dtype: str) -> None:
        self.file, self._dtype = file, dtype
        self.is_mapped = not (file.compression or is_url(file.path))
        self._content = file.mapped() if self.is_mapped else _inflated(file)
        self._bytes = self._content.data

    def __iter__(self) -> Iterator[tuple[str, int, Tensor]]:
        """Each object, with its key and its offset."""
        offset = len(codecs.BOM_UTF8) * (bytes(self._bytes[:3]) == codecs.BOM_UTF8)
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
        """The object that starts at `offset`, and where it ends."""
        self._need(offset, 1)
        if not (match := _BINARY.match(self._bytes, offset)):
            return self._text(offset)
        if match[1]:
            return self._floats(match[1], match.end())
        (count,), start = self._sizes(match.end(), 1)
        end = self._need(start, count * _SIZED_INT.itemsize)
        items = self._content[start:end].view(_SIZED_INT)
        if (items["size"] != 4).any():
            raise self.error(offset, "the object is not a vector of 32-bit integers")
        return Tensor((count,), items["value"].astype(np.int32)), end

    def values(self, tensor: Tensor) -> Array:
        """The numbers of one of its objects."""
        if isinstance(tensor.data, np.ndarray):
            return tensor.data
        if not math.prod(tensor.shape):
            return np.zeros(tensor.shape, self._dtype)
        length, width = (*tensor.shape, 1)[:2]
        values = decode(self._content, np.array([tensor.data]), length, width)
        return values.reshape(tensor.shape).astype(self._dtype, copy=False)

    def error(self, offset: int, problem: str) -> DataError:
        """The error for a place in the file."""
        return DataError(f"{self.file}, offset {offset}: {problem}")

    def _floats(self, token: bytes, offset: int) -> tuple[Tensor, int]:
        encoding = _ENCODINGS[token]
        if token.startswith(b"C"):
            start = self._need(offset, 16)
            low, extent, *sizes = struct.unpack_from("<ffii", self._bytes, offset)
            if not math.isfinite(low + extent):
                raise self.error(offset, "the compressed matrix has no finite range of values")
        else:
            sizes, start = self._sizes(offset, 1 if token.endswith(b"V") else 2)
        rows, columns = (*sizes, 1)[:2]
        if min(sizes) < 0 or (rows and not columns):
            raise self.error(offset, f"a matrix cannot have the shape {sizes}")
        start += KNOT_BYTES * columns * (encoding is Encoding.BY_COLUMN)
        end = self._need(offset, start - offset + rows * columns * ITEMS[encoding].itemsize)
        return Tensor(tuple(sizes), Stored(encoding, start, rows, columns)), end

    def _sizes(self, offset: int, count: int) -> tuple[list[int], int]:
        end = self._need(offset, 5 * count)
        fields = struct.unpack_from("<" + "Bi" * count, self._bytes, offset)
        if fields[::2] != (4,) * count or min(fields) < 0:
            found = quoted(bytes(self._bytes[offset:end]))
            raise self.error(offset, f"expected the size of a matrix or a vector, not {found}")
        return list(fields[1::2]), end

    def _text(self, offset: int) -> tuple[Tensor, int]:
        match = _BRACKETS.match(self._bytes, offset) or self._match(_LINE, offset)
        passed = 0
        try:
            if match.re is _LINE:
                values = parse_words(match[0].split(), "int32")
                return Tensor(values.shape, values), match.end()
            if not match[2]:
                raise ValueError("the '[' is never closed")
            lines, rows = _LINE_END.split(match[1]), []
            for passed, line in enumerate(lines):  # noqa: B007 (the error names the line)
                if words := line.split():
                    rows.append(parse_words(words, self._dtype))
                    if len(words) != len(rows[0]):
                        raise ValueError(f"a row of {len(words)} follows rows of {len(rows[0])}")
        except ValueError as error:
            start = offset if match.re is _LINE else match.start(1)
            before = int(np.count_nonzero(self._content[:start] == NEWLINE))
            raise bad_line(self.file.path, before + passed + 1, str(error)) from None
        values = np.array(rows[0] if rows and len(lines) == 1 else rows, self._dtype)
        return Tensor(values.shape, values), match.end()

    def _need(self, offset: int, size: int) -> int:
        if offset + size > len(self._bytes):
            problem = f"the file is cut short: it has {len(self._bytes)} bytes, not {offset + size}"
            raise self.error(offset, problem)
        return offset + size

    def _match(self, pattern: re.Pattern[bytes], offset: int) -> re.Match[bytes]:
        match = pattern.match(self._bytes, offset)
        assert match is not None  # the pattern can be empty
        return match


def parse_words(words: Sequence[bytes], dtype: str) -> Array:
    """The numbers as `dtype`. A `ValueError` names the first word that is none, or too large."""
    is_whole = dtype == "int32"
    try:
        if b"_" not in b"".join(words):  # which Python would pass over
            exact = np.fromiter(map(int if is_whole else float, words), np.float64, len(words))
            with np.errstate(over="ignore", invalid="ignore"):
                values = exact.astype(dtype)
            if (values == exact if is_whole else np.isinf(values) == np.isinf(exact)).all():
                return values
    except (ValueError, OverflowError):
        pass
    if len(words) > 1:  # one of the halves raises
        for half in (words[: len(words) // 2], words[len(words) // 2 :]):
            parse_words(half, dtype)
    word = quoted(words[0].decode(errors="replace"))
    raise ValueError(f"{word} is not a {'whole ' * is_whole}number that fits {dtype}")


def _inflated(file: File) -> Array:
    content = bytearray()
    for chunk in file.chunks():
        content += chunk
        if len(content) > MAX_INFLATED_BYTES:
            raise DataError(
                f"{file}: a compressed or remote archive may hold at most {MAX_INFLATED_BYTES} "
                "bytes; a plain local one is read in place, whatever its size"
            )
    return np.frombuffer(content, np.uint8)
