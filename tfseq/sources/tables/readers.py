"""The list of table formats, and the readers of JSON Lines, Parquet and Arrow.

A reader takes a file, its `TableFormat` and the names of the wanted columns, and yields `Rows`.
"""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File, is_url, without_query
from tfseq.io.lines import read_line_blocks
from tfseq.sources.tables.cells import (
    Cells,
    Places,
    Rows,
    TableFormat,
    find_column,
    is_empty,
    no_column,
    typed_cells,
)
from tfseq.sources.tables.delimited import read_delimited

# Suffixes that are not themselves the name of their format.
_OTHER_SUFFIXES = {"ndjson": "jsonl", "json": "jsonl", "feather": "arrow"}


class _Decimal(str):
    """A JSON number with a point or an exponent, as it is written."""


_ARROW_TYPES = {
    str: pa.large_string(),
    int: pa.int64(),
    bool: pa.bool_(),
    _Decimal: pa.float64(),
    float: pa.float64(),  # NaN and Infinity
}
_MORE_DIGITS_THAN_FLOAT64 = r"[1-9](\.?[0-9]){17}"
_LEAST_WITH_EXPONENT = 1e10  # Arrow spells a float64 this large as 1e+10, even if it is whole
_JSON = json.JSONDecoder(parse_float=_Decimal)
_ONE_OBJECT_A_LINE = "JSON Lines has one whole object on each line"

_PARQUET_BATCH_ROWS = 4096
_ARROW_FILE_MAGIC = b"ARROW1"

# For each wanted column, the name of its field and, if that is a struct, its index in the struct.
_FieldPaths = dict[str, tuple[str, int | None]]


def read_table(
    files: Sequence[File], table_format: TableFormat, columns: Sequence[str]
) -> Iterator[Rows]:
    """Yield the files' rows in order. Where the blocks end does not depend on `columns`."""
    for file in files:
        yield from READERS[table_format.name](file, table_format, columns)


def format_by_suffix(file: File) -> str | None:
    """Return the key of `READERS` that the file's name suggests, such as "csv" for a.csv.gz."""
    name = without_query(file.path)
    if File.named(name).compression:
        name = os.path.splitext(name)[0]
    suffix = os.path.splitext(name)[1].removeprefix(".").lower()
    return suffix if suffix in READERS else _OTHER_SUFFIXES.get(suffix)


def read_json_lines(
    file: File, table_format: TableFormat, columns: Sequence[str]
) -> Iterator[Rows]:
    """Read one object from each line that is not blank. A key that an object lacks is null.

    A column that no object of the first block has is an error.
    """
    is_first_block = True
    for block in read_line_blocks([file], table_format.max_line_bytes):
        lines = pc.ascii_trim_whitespace(block.strings())
        filled = np.flatnonzero(~is_empty(lines))
        if not len(filled):
            continue
        lines = lines.take(filled)
        places = Places(file.path, block.first_line + filled)
        first = _parse_object(lines[0].as_py(), places, 0)
        types = {name: type(first.get(name)) for name in columns}
        by_name = _parse_with_arrow(block.data, lines, types, places)
        if by_name is None:
            objects = [_parse_object(line, places, i) for i, line in enumerate(lines.to_pylist())]
            for name in columns:
                if is_first_block and not any(name in row for row in objects):
                    raise no_column(file, list(first), name)
            by_name = {name: _json_column(objects, name, places) for name in columns}
        is_first_block = False
        yield by_name


def _parse_with_arrow(
    data: bytes, lines: pa.Array, types: dict[str, type], places: Places
) -> Rows | None:
    """Parse a block of JSON Lines quickly, or return None if Python has to.

    Arrow takes only values of one type in a column, and cannot say on which line it fails.
    """
    is_flat = all(kind in _ARROW_TYPES and "." not in name for name, kind in types.items())
    if not (is_flat and pc.all(pc.starts_with(lines, "{")).as_py()):
        return None
    schema = pa.schema({name: _ARROW_TYPES[kind] for name, kind in types.items()})
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data)),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    if any(_may_differ_from_written(values, lines) for values in table.columns):
        return None
    return {name: typed_cells(table[name], places, quoted(name)) for name in types}


def _may_differ_from_written(values: pa.ChunkedArray, lines: pa.Array) -> bool:
    """Return True if reading these values from `lines` as floats may have changed their digits."""
    if not pa.types.is_floating(values.type):
        return False
    is_large = pc.greater_equal(pc.abs(values), _LEAST_WITH_EXPONENT)
    is_long = pc.match_substring_regex(lines, _MORE_DIGITS_THAN_FLOAT64)
    return bool(pc.any(is_large).as_py() or pc.any(is_long).as_py())


def _parse_object(line: str, places: Places, index: int) -> dict[str, Any]:
    """Parse one line. The values of an inner object are added under "outer.inner"."""
    try:
        row = _JSON.decode(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "a number is too long, or the nesting too deep")
        raise places.error(index, f"invalid JSON ({cause}); {_ONE_OBJECT_A_LINE}") from None
    if not isinstance(row, dict):
        raise places.error(index, f"{quoted(line)} is no object; {_ONE_OBJECT_A_LINE}")
    nested: dict[str, Any] = {}
    for outer, values in row.items():
        if isinstance(values, dict):
            nested |= {f"{outer}.{inner}": value for inner, value in values.items()}
    return nested | row


def _json_column(objects: list[dict[str, Any]], name: str, places: Places) -> Cells:
    """Return each object's value for `name`, as strings."""
    cells = []
    is_nan = np.zeros(len(objects), bool)
    for index, row in enumerate(objects):
        value = row.get(name)
        if isinstance(value, dict | list):
            problem = f"{quoted(name)} holds a list or an object, not a text or a number"
            raise places.error(index, problem)
        if isinstance(value, float):
            is_nan[index] = math.isnan(value)
        if isinstance(value, _Decimal) and _fits_float64(value):
            value = float(value)
        if isinstance(value, bool | float):  # spell them as in the blocks that Arrow parses
            value = pa.scalar(value).cast(pa.string()).as_py()
        try:
            cells.append(None if value is None else str(value).encode())
        except UnicodeEncodeError:
            raise places.error(index, f"{quoted(name)} holds half of a surrogate pair") from None
    return Cells(pa.array(cells, pa.large_binary()).view(pa.large_string()), places, is_nan=is_nan)


def _fits_float64(number: _Decimal) -> bool:
    return abs(float(number)) < 2**53 and not re.search(_MORE_DIGITS_THAN_FLOAT64, number)


def read_columnar(file: File, table_format: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Read a Parquet or Arrow file. A field of a struct is named "outer.inner"."""
    read_batches = _parquet_batches if table_format.name == "parquet" else _arrow_batches
    first_row = 1
    with _open_columnar(file) as content:
        try:
            for batch, paths in read_batches(file, content, columns):
                places = Places(file.path, first_row + np.arange(len(batch)), "row")
                rows = {}
                for name, (outer, inner) in paths.items():
                    values = batch[outer]
                    values.validate(full=True)
                    if inner is not None:
                        values = values.flatten()[inner]
                    rows[name] = typed_cells(values, places, f"{file}: the column {quoted(name)}")
                yield rows
                first_row += len(batch)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            problem = f"damaged, or no {table_format.name.title()} file ({printable(error)})"
            message = f"{file}, from row {first_row}: {problem}; check 'file_format'"
            raise DataError(message) from error


def _open_columnar(file: File) -> AbstractContextManager[pa.NativeFile]:
    """Open a file for random access, so that columns which are not wanted can be passed over."""
    if file.compression:
        return pa.BufferReader(b"".join(file.chunks()))
    if is_url(file.path):
        return file.open_seekable()
    return pa.BufferReader(pa.py_buffer(file.mapped()))


def _parquet_batches(
    file: File, content: pa.NativeFile, columns: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, _FieldPaths]]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(content, page_checksum_verification=True)
    paths = _field_paths(file, parquet.schema_arrow, columns)
    fields = list(dict.fromkeys(outer for outer, _ in paths.values()))
    for group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(_PARQUET_BATCH_ROWS, [group], fields, use_threads=False):
            yield batch, paths


def _arrow_batches(
    file: File, content: pa.NativeFile, columns: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, _FieldPaths]]:
    """Read Arrow's file format (Feather) or its stream format (saved Hugging Face datasets)."""
    magic = content.read(len(_ARROW_FILE_MAGIC))
    content.seek(0)
    if magic == _ARROW_FILE_MAGIC:
        reader = pa.ipc.open_file(content)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pa.ipc.open_stream(content)
    paths = _field_paths(file, reader.schema, columns)
    for batch in batches:
        yield batch, paths


def _field_paths(file: File, schema: pa.Schema, columns: Sequence[str]) -> _FieldPaths:
    names = []
    paths: list[tuple[str, int | None]] = []
    for field in schema:
        if pa.types.is_struct(field.type):
            names += [f"{field.name}.{inner.name}" for inner in field.type]
            paths += [(field.name, index) for index in range(field.type.num_fields)]
        else:
            names.append(field.name)
            paths.append((field.name, None))
    return {column: paths[find_column(file, names, column)] for column in columns}


# The reader for each value of the hparam `file_format`.
READERS = {
    "csv": read_delimited,
    "tsv": read_delimited,
    "jsonl": read_json_lines,
    "parquet": read_columnar,
    "arrow": read_columnar,
}
