"""The list of table formats, and the readers of Parquet and Arrow.

A reader takes a file, its `TableFormat` and the names of the wanted columns, and yields `Rows`.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np
import pyarrow as pa

from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File, FilePart, is_url, without_query
from tfseq.sources.tables.cells import Places, RawCells, Rows, TableFormat, find_column
from tfseq.sources.tables.delimited import read_delimited
from tfseq.sources.tables.json_files import read_json, read_json_lines
from tfseq.sources.tables.tar import read_tar

# Suffixes that are not themselves the name of their format.
_OTHER_SUFFIXES = {"ndjson": "jsonl", "feather": "arrow"}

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


def read_columnar(file: File, table_format: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Read a Parquet or Arrow file. A field of a struct is named "outer.inner"."""
    read_batches = _parquet_batches if table_format.name == "parquet" else _arrow_batches
    first_row = file.first_number if isinstance(file, FilePart) else 1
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
                    rows[name] = RawCells(values, places, quoted(name))
                yield rows
                first_row += len(batch)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            problem = f"damaged, or no {table_format.name.title()} file ({printable(error)})"
            message = f"{file}, from row {first_row}: {problem}; check 'file_format'"
            raise DataError(message) from error


def first_columnar_rows(file: File, table_format: TableFormat, count: int) -> pa.Table:
    """Return all columns of at most `count` rows from the start of a Parquet or Arrow file."""
    import pyarrow.parquet

    with _open_columnar(file) as content:
        try:
            if table_format.name == "parquet":
                parquet = pyarrow.parquet.ParquetFile(content, buffer_size=1 << 20)
                batches = parquet.iter_batches(count, use_threads=False)
            else:
                batches = (batch for batch, _ in _arrow_batches(file, content, ()))
            for batch in filter(len, batches):
                rows = pa.Table.from_batches([batch[:count]])
                rows.validate(full=True)
                return rows
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            problem = f"damaged, or no {table_format.name.title()} file ({printable(error)})"
            raise DataError(f"{file}: {problem}; check 'file_format'") from error
    return pa.table({})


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
    first_group = file.start if isinstance(file, FilePart) else 0
    for group in range(first_group, parquet.num_row_groups):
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
    "json": read_json,
    "parquet": read_columnar,
    "arrow": read_columnar,
    "tar": read_tar,
}
