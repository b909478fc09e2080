"""Blocks of examples that are not simply a file's lines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.errors import DataError
from tfseq.formats.lines import LineBlock


@dataclass(frozen=True)
class Cells:
    """A value for each of some examples, and perhaps a key, in Arrow arrays without nulls."""

    values: Any
    keys: Any
    error: Callable[[int, str], DataError]  # for the example at an index

    def __len__(self) -> int:
        return len(self.values)

    def strings(self) -> Any:
        """The values as large strings."""
        return self.values.cast(pa.large_string())


Examples = LineBlock | Cells


def keyed_cells(block: LineBlock) -> Cells:
    """Lines of a key, whitespace and a value, which may be empty. Blank lines are passed over."""
    lines = pc.utf8_trim_whitespace(block.strings())
    filled = np.flatnonzero(np.asarray(pc.binary_length(lines)))
    fields = pc.utf8_split_whitespace(lines.take(filled), max_splits=1)
    rest = pc.binary_join(pc.list_slice(fields, 1), pa.scalar("", pa.large_string()))
    return Cells(rest, pc.list_element(fields, 0), lambda i, why: block.error(filled[i], why))


def string_bytes(strings: Any) -> tuple[Array, Array]:
    """The bytes of an Arrow array of large strings end to end, and each string's size."""
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], np.diff(offsets)


def strings_of(data: Array, sizes: Array) -> Any:
    """The reverse of `string_bytes`."""
    buffers = [None, pa.py_buffer(offsets_of(sizes)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(sizes), buffers)
