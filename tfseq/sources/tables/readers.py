"""The list of table formats, and the readers of JSON Lines, Parquet and Arrow.

A reader takes a file, its `TableFormat` and the names of the wanted columns, and yields `Rows`.
"""

import json
import os
from collections.abc import Iterator, Sequence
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
    as_strings,
    find_column,
    is_empty,
    no_column,
)
from tfseq.sources.tables.delimited import read_delimited

# Suffixes that are not themselves the name of their format.
_OTHER_SUFFIXES = {"ndjson": "jsonl", "json": "jsonl", "feather": "arrow"}

_ARROW_TYPES = {str: pa.large_string(), int: pa.int64(), bool: pa.bool_(), float: pa.float64()}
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
        by_name = _parse_with_arrow(block.data, lines, types)
        if by_name is None:
            objects = [_parse_object(line, places, i) for i, line in enumerate(lines.to_pylist())]
            for name in columns:
                if is_first_block and not any(name in row for row in objects):
                    raise no_column(file, list(first), name)
            by_name = {name: _json_column(objects, name, places) for name in columns}
        is_first_block = False
        yield {name: Cells(values, places) for name, values in by_name.items()}


def _parse_with_arrow(
    data: bytes, lines: pa.Array, types: dict[str, type]
) -> dict[str, pa.Array] | None:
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
    return {name: table[name].cast(pa.large_string()).combine_chunks() for name in types}


def _parse_object(line: str, places: Places, index: int) -> dict[str, Any]:
    """Parse one line. The values of an inner object are added under "outer.inner"."""
    try:
        row = json.loads(line)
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


def _json_column(objects: list[dict[str, Any]], name: str, places: Places) -> pa.Array:
    """Return each object's value for `name`, as strings."""
    cells = []
    for index, row in enumerate(objects):
        value = row.get(name)
        if isinstance(value, dict | list):
            problem = f"{quoted(name)} holds a list or an object, not a text or a number"
            raise places.error(index, problem)
        if isinstance(value, bool | float):  # spell them as in the blocks that Arrow parses
            value = pa.scalar(value).cast(pa.string()).as_py()
        try:
            cells.append(None if value is None else str(value).encode())
        except UnicodeEncodeError:
            raise places.error(index, f"{quoted(name)} holds half of a surrogate pair") from None
    return pa.array(cells, pa.large_binary()).view(pa.large_string())


def read_columnar(file: File, table_format: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Read a Parquet or Arrow file. A field of a struct is named "outer.inner"."""
    # Both formats are read from their end, which a compressed or remote stream does not allow.
    is_stream = file.compression or is_url(file.path)
    content = pa.py_buffer(b"".join(file.chunks()) if is_stream else file.mapped())
    read_batches = _parquet_batches if table_format.name == "parquet" else _arrow_batches
    first_row = 1
    try:
        for batch, paths in read_batches(file, content, columns):
            places = Places(file.path, first_row + np.arange(len(batch)), "row")
            rows = {}
            for name, (outer, inner) in paths.items():
                values = batch[outer]
                values.validate(full=True)
                if inner is not None:
                    values = values.flatten()[inner]
                rows[name] = Cells(as_strings(values, f"{file}: the column {quoted(name)}"), places)
            yield rows
            first_row += len(batch)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        problem = f"damaged, or no {table_format.name.title()} file ({printable(error)})"
        raise DataError(f"{file}, from row {first_row}: {problem}; check 'file_format'") from error


def _parquet_batches(
    file: File, content: pa.Buffer, columns: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, _FieldPaths]]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(content, page_checksum_verification=True)
    paths = _field_paths(file, parquet.schema_arrow, columns)
    fields = list(dict.fromkeys(outer for outer, _ in paths.values()))
    for group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(_PARQUET_BATCH_ROWS, [group], fields, use_threads=False):
            yield batch, paths


def _arrow_batches(
    file: File, content: pa.Buffer, columns: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, _FieldPaths]]:
    """Read Arrow's file format (Feather) or its stream format (saved Hugging Face datasets)."""
    if content[: len(_ARROW_FILE_MAGIC)].to_pybytes() == _ARROW_FILE_MAGIC:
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
