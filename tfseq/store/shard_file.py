"""One shard: an Arrow IPC file with one uncompressed record batch, and a row for each example.

A column holds a number, a list of numbers or a string. So its values lie end to end in the file,
and can be read in place.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.errors import DataError, printable
from tfseq.io.files import File
from tfseq.io.writing import replacing
from tfseq.store.manifest import Listed

STRINGS = "string[]"

_NUMBER_NAMES = {pa.from_numpy_dtype(code): np.dtype(code).name for code in "bBhHiIqQefd"}


class Buffers(NamedTuple):
    """A column's numbers. In a list or a string, row `i` starts at `values[offsets[i]]`."""

    values: Array
    offsets: Array | None


def list_column(values: Array, offsets: Array) -> pa.Array:
    """Return a column of lists, without copying the values. Steps that are arrays lie flat."""
    numbers_a_step = int(np.prod(values.shape[1:]))
    bounds = pa.array(offsets.astype(np.int64) * numbers_a_step)
    return pa.LargeListArray.from_arrays(bounds, number_column(values.reshape(-1)))


def number_column(values: Array) -> pa.Array:
    """Return a column of numbers. Flags become bytes, since Arrow would pack them into bits."""
    return pa.array(values.view(np.uint8) if values.dtype == bool else values)


def type_name(column: pa.Array) -> str:
    """Return what a manifest calls a column's type, such as "int32" or "uint16[]"."""
    if pa.types.is_large_string(column.type):
        return STRINGS
    is_list = pa.types.is_large_list(column.type)
    number = column.type.value_type if is_list else column.type
    return _NUMBER_NAMES.get(number, "other") + ("[]" if is_list else "")


def dtype_of(name: str) -> np.dtype[np.generic]:
    """Return the dtype of the numbers in a column of the type `name`."""
    return np.dtype(np.uint8 if name == STRINGS else name.removesuffix("[]"))


def write_columns(file: File, columns: Mapping[str, pa.Array]) -> tuple[int, str]:
    """Write the file whole or not at all, and return its size and its SHA-256."""
    batch = pa.record_batch(list(columns.values()), names=list(columns))
    with replacing(file) as out:
        sink = _HashingSink(out)
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
    return sink.size, sink.digest.hexdigest()


def map_columns(listed: Listed, path: str, rows: int | None = None) -> dict[str, pa.Array]:
    """Map the file's copy at `path`, and return its columns. No value is read."""
    with _naming_damage(listed), pa.memory_map(path) as mapping:
        content = mapping.read_buffer()
        listed.check_size(content.size)
        return _columns(listed, pa.ipc.open_file(content), rows)


def fetch_columns(listed: Listed, names: Collection[str], rows: int) -> dict[str, pa.Array]:
    """Read those of the named columns that the file has. Of a remote file, no more is fetched."""
    with _naming_damage(listed), listed.file.open_seekable() as source:
        listed.check_size(source.size())
        present = pa.ipc.open_file(source).schema.names
        wanted = [index for index, name in enumerate(present) if name in names]
        if not wanted:
            return {}
        options = pa.ipc.IpcReadOptions(included_fields=wanted)
        return _columns(listed, pa.ipc.open_file(source, options=options), rows)


def buffers_of(column: pa.Array) -> Buffers:
    """Return a column's numbers as arrays over the same memory."""
    name = type_name(column)
    buffers = column.buffers()
    content = np.frombuffer(buffers[-1] or b"", np.uint8)
    dtype = dtype_of(name)
    values = content[: len(content) - len(content) % dtype.itemsize].view(dtype)
    if not name.endswith("[]"):
        return Buffers(values[: len(column)], None)
    if not len(column):
        return Buffers(values, np.zeros(1, np.int64))
    return Buffers(values, np.frombuffer(buffers[1], np.int64, len(column) + 1))


def _columns(
    listed: Listed, reader: pa.ipc.RecordBatchFileReader, rows: int | None
) -> dict[str, pa.Array]:
    if reader.num_record_batches != 1:
        raise listed.damaged("it does not hold one record batch")
    batch = reader.get_batch(0)
    batch.validate()  # this compares the buffers' sizes, and does not read them
    if rows not in (None, batch.num_rows):
        raise listed.damaged(f"it has {batch.num_rows:,} examples instead of {rows:,}")
    return dict(zip(batch.schema.names, batch.columns, strict=True))


@contextmanager
def _naming_damage(listed: Listed) -> Iterator[None]:
    try:
        with listed.naming_absence():
            yield
    except DataError:
        raise
    except PermissionError as error:
        raise DataError(f"{listed.file}: cannot be opened: {printable(error)}") from error
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise listed.damaged(printable(error)) from error


class _HashingSink(io.RawIOBase):
    """Passes bytes on to a stream, and counts and hashes them on the way."""

    def __init__(self, out: pa.NativeFile) -> None:
        self._out = out
        self.size = 0
        self.digest = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.digest.update(data)
        self.size += len(data)
        return int(self._out.write(data))
