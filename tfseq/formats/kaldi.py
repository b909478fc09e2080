"""Kaldi's archives: matrices and vectors, binary or text, each behind its key."""

from __future__ import annotations

import codecs
import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, quoted
from tfseq.formats.files import File, is_url
from tfseq.formats.kaldi_matrices import ITEMS, KNOT_BYTES, Encoding, Stored, decode
from tfseq.formats.lines import NEWLINE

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
