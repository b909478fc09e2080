"""Blocks of examples as Arrow strings, and what the readers of all table formats share.

"Strings" here always means an Arrow array of the type `large_string`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File
from tfseq.io.lines import LineBlock

_MOST_NAMES_SHOWN = 12


@dataclass(frozen=True, eq=False)
class Cells:
    """A block of examples that are not simply a file's lines. It can stand in for a `LineBlock`."""

    values: pa.Array  # a string for each example, unless another `Shape` was asked for
    places: Places
    keys: pa.Array | None = None
    is_null: Array | None = None  # marks the examples to leave out, whose value is then ""
    is_nan: Array | None = None  # marks the values that were the number NaN, and not a text
    others: tuple[pa.Array, ...] = ()  # the further columns of the same rows

    @classmethod
    def of(cls, block: Examples) -> Cells:
        """Return any block as cells. Lines lose their line feeds."""
        if isinstance(block, Cells):
            return block
        values = pc.binary_slice(block.strings().view(pa.large_binary()), 0, -1)
        numbers = block.first_line + np.arange(len(block))
        return cls(values.view(pa.large_string()), Places(block.path, numbers))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def columns(self) -> tuple[pa.Array, ...]:
        """An array for each wanted column."""
        return (self.values, *self.others)

    def part(self, start: int, stop: int) -> Cells:
        """Return some of the examples."""
        rows = slice(start, stop)
        return Cells(
            self.values[rows],
            replace(self.places, numbers=self.places.numbers[rows]),
            None if self.keys is None else self.keys[rows],
            None if self.is_null is None else self.is_null[rows],
            others=tuple(values[rows] for values in self.others),
        )

    def error(self, index: int, problem: str) -> DataError:
        """Return the error for the example at `index`."""
        return self.places.error(index, problem)

    def strings(self) -> pa.Array:
        """Return the values, as `LineBlock.strings` returns the lines."""
        return self.values


# A block of examples from any origin.
Examples = LineBlock | Cells


@dataclass(frozen=True, eq=False)
class RawCells:
    """Some cells of one column as a reader found them, of any type. `shaped` makes `Cells`."""

    values: pa.Array | Sequence[object]
    places: Places
    name: str  # what errors call one of the cells

    @property
    def column_name(self) -> str:
        """What errors call all of the cells."""
        return f"{printable(self.places.path)}: the column {self.name}"

    def error(self, index: int, problem: str) -> DataError:
        """Return the error for the cell at `index`. `problem` starts with a verb."""
        return self.places.error(index, f"{self.name} {problem}")


# Some rows of a table, by the name of the column.
Rows = Mapping[str, RawCells]


@dataclass(frozen=True, eq=False)
class Places:
    """Where each example of a block was found, for error messages."""

    path: str
    numbers: Array
    unit: str = "line"  # or "row", "element" or "index"

    def error(self, index: int, problem: str) -> DataError:
        """Return the error for the example at `index`."""
        return DataError(f"{printable(self.path)}, {self.unit} {self.numbers[index]}: {problem}")


@dataclass(frozen=True)
class TableFormat:
    """How a table is written. The fields after `max_line_bytes` are only for CSV and TSV.

    The values of the fields, in this order, are part of the names of cache entries.
    """

    name: str  # a key of `READERS`
    max_line_bytes: int
    delimiter: str = ","
    quoting: bool | None = None  # None refuses quotes that could be read either way
    column_names: tuple[str, ...] | None = None  # for a file without a header
    skip_lines: int = 0
    skip_blanks: bool | None = None  # those after a delimiter; None lets the header decide
    is_delimiter_open: bool = False  # True if `delimiter` is a default that the file may correct


def find_column(file: File, names: Sequence[str], wanted: str, advice: str = "") -> int:
    """Return the index of `wanted`. Without an exact match, case and outer blanks are ignored."""
    matches = [index for index, name in enumerate(names) if name == wanted]
    if not matches:
        folded = wanted.strip().lower()
        matches = [index for index, name in enumerate(names) if name.strip().lower() == folded]
    if len(matches) > 1:
        raise DataError(f"{file}: has {len(matches)} columns named {quoted(wanted)}")
    if not matches:
        raise no_column(file, names, wanted, advice)
    return matches[0]


def no_column(file: File, names: Sequence[str], wanted: str, advice: str = "") -> DataError:
    """Return the error for a column that is not among `names`."""
    shown = ", ".join(map(quoted, names[:_MOST_NAMES_SHOWN]))
    if len(names) > _MOST_NAMES_SHOWN:
        shown += ", ..."
    return DataError(f"{file}: has no column {quoted(wanted)}, only: {shown}. {advice}".rstrip())


def as_strings(values: pa.Array | pa.ChunkedArray, what: str) -> pa.Array:
    """Cast texts, numbers or the like to strings. Numbers keep their exact value.

    `what` names the values in an error.
    """
    try:
        values = values.cast(pa.large_string())
    except pa.ArrowNotImplementedError:
        raise DataError(f"{what} holds {quoted(str(values.type))}, not texts or numbers") from None
    except pa.ArrowInvalid:
        raise DataError(f"{what} holds bytes that are not UTF-8") from None
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def typed_cells(values: pa.Array | pa.ChunkedArray, places: Places, what: str) -> Cells:
    """Return the cells of a column that has an Arrow type. `what` names it in an error."""
    strings = as_strings(values, what)
    value_type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if not pa.types.is_floating(value_type):
        return Cells(strings, places)
    return Cells(strings, places, is_nan=np.asarray(pc.equal(strings, "nan").fill_null(False)))


def is_empty(strings: pa.Array) -> Array:
    """Return a mask of the strings that are "" or null."""
    return np.asarray(pc.binary_length(strings).fill_null(0)) == 0


def string_bytes(strings: pa.Array) -> tuple[Array, Array]:
    """Return the bytes of all strings end to end, without a copy, and the size of each string."""
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, count=len(strings) + 1, offset=8 * strings.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], np.diff(offsets)


def list_items(lists: pa.Array) -> tuple[pa.Array, Array]:
    """Return the items of all lists end to end, and the size of each list. A null has none."""
    return lists.flatten(), np.asarray(pc.list_value_length(lists).fill_null(0))


def strings_of(data: Array, sizes: Array) -> pa.Array:
    """Return the strings that `string_bytes` took apart."""
    buffers = [None, pa.py_buffer(offsets_of(sizes)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(sizes), buffers)
