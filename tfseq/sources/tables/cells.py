"""Blocks of examples that are not simply a file's lines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File
from tfseq.io.lines import LineBlock


@dataclass(frozen=True, eq=False)
class Places:
    """Where some examples are, for messages."""

    path: str
    numbers: Array
    unit: str = "line"

    def name(self, index: int) -> str:
        """Such as "line 3"."""
        return f"{self.unit} {self.numbers[index]}"

    def error(self, index: int, problem: str) -> DataError:
        """The error for the example at `index`."""
        return DataError(f"{printable(self.path)}, {self.name(index)}: {problem}")


@dataclass(frozen=True, eq=False)
class Cells:
    """A value for each of some examples, and perhaps a key, as Arrow arrays of large strings."""

    values: Any
    places: Places
    keys: Any = None
    is_null: Array | None = None  # such a value is "", and its example is to be left out

    @classmethod
    def of(cls, block: Examples) -> Cells:
        """Any block as cells."""
        if isinstance(block, Cells):
            return block
        values = pc.binary_slice(block.strings().view(pa.large_binary()), 0, -1)
        numbers = block.first_line + np.arange(len(block))
        return cls(values.view(pa.large_string()), Places(block.path, numbers))

    def __len__(self) -> int:
        return len(self.values)

    def error(self, index: int, problem: str) -> DataError:
        """The error for the example at `index`."""
        return self.places.error(index, problem)

    def strings(self) -> Any:
        """The values."""
        return self.values


Examples = LineBlock | Cells


def keyed_cells(block: LineBlock) -> Cells:
    """Lines of a key, whitespace and a value, which may be empty. Blank lines are passed over."""
    lines = pc.utf8_trim_whitespace(block.strings())
    filled = np.flatnonzero(~is_empty(lines))
    fields = pc.utf8_split_whitespace(lines.take(filled), max_splits=1)
    rest = pc.binary_join(pc.list_slice(fields, 1), pa.scalar("", pa.large_string()))
    return Cells(rest, Places(block.path, block.first_line + filled), pc.list_element(fields, 0))


def is_empty(strings: Any) -> Array:
    """Which of an Arrow array's strings are "" or null."""
    return np.asarray(pc.binary_length(strings).fill_null(0)) == 0


def string_bytes(strings: Any) -> tuple[Array, Array]:
    """The bytes of an Arrow array of large strings end to end, and each string's size."""
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], np.diff(offsets)


def strings_of(data: Array, sizes: Array) -> Any:
    """The reverse of `string_bytes`."""
    buffers = [None, pa.py_buffer(offsets_of(sizes)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(sizes), buffers)


_NAMES_SHOWN = 12


@dataclass(frozen=True)
class TableFormat:
    """How a table is written. The fields after `max_line_bytes` are for CSV and TSV."""

    name: str
    max_line_bytes: int
    delimiter: str = ","
    quoting: bool | None = None  # None refuses what could be read either way
    column_names: tuple[str, ...] | None = None  # if there is no header
    skip_lines: int = 0
    header_decides: bool = False  # the delimiter is only what the suffix suggests


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows: for each name an Arrow array of large strings, which may hold nulls."""

    columns: Mapping[str, Any]
    places: Places


def find_column(file: File, names: Sequence[str], wanted: str, advice: str = "") -> int:
    """The column's place. Failing an exact match, letter case and outer blanks do not count."""
    found = [i for i, name in enumerate(names) if name == wanted] or [
        i for i, name in enumerate(names) if name.strip().lower() == wanted.strip().lower()
    ]
    if len(found) > 1:
        raise DataError(f"{file}: has {len(found)} columns named {quoted(wanted)}")
    if not found:
        raise no_column(file, names, wanted, advice)
    return found[0]


def no_column(file: File, names: Sequence[str], wanted: str, advice: str = "") -> DataError:
    """The error for a column that is not there."""
    shown = ", ".join(map(quoted, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    return DataError(f"{file}: has no column {quoted(wanted)}, only: {shown}. {advice}".rstrip())


def as_strings(values: Any, what: str) -> Any:
    """An Arrow column of texts, numbers or the like. Numbers keep their exact value."""
    try:
        values = values.cast(pa.large_string())
    except pa.ArrowNotImplementedError:
        raise DataError(f"{what} holds {quoted(str(values.type))}, not texts or numbers") from None
    except pa.ArrowInvalid:
        raise DataError(f"{what} holds bytes that are not UTF-8") from None
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
