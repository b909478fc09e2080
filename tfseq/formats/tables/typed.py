"""Parquet and Arrow files, whose columns have types."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.errors import DataError, printable, quoted
from tfseq.formats.cells import Places
from tfseq.formats.files import File, is_url
from tfseq.formats.tables.rows import Rows, TableFormat, as_strings, find_column

_PARQUET_ROWS = 4096
_ARROW_FILE = b"ARROW1"


def read_typed(file: File, form: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """A field of a struct is named "outer.inner"."""
    # Both formats are read from their end, which a compressed or remote stream does not allow.
    is_streamed = file.compression or is_url(file.path)
    content = pa.py_buffer(b"".join(file.chunks()) if is_streamed else file.mapped())
    batches, row = _parquet_batches if form.name == "parquet" else _arrow_batches, 1
    try:
        for batch, paths in batches(file, content, columns):
            found = {}
            for name, (outer, inner) in paths.items():
                values = batch[outer]
                values.validate(full=True)
                values = values if inner is None else values.flatten()[inner]
                found[name] = as_strings(values, f"{file}: the column {quoted(name)}")
            yield Rows(found, Places(file.path, row + np.arange(len(batch)), "row"))
            row += len(batch)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        problem = f"damaged, or no {form.name.title()} file ({printable(error)})"
        raise DataError(f"{file}, from row {row}: {problem}; check 'file_format'") from error


def _parquet_batches(file: File, content: Any, columns: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(content, page_checksum_verification=True)
    paths = _paths(file, parquet.schema_arrow, columns)
    outer = list(dict.fromkeys(name for name, _ in paths.values()))
    for group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(_PARQUET_ROWS, [group], outer, use_threads=False):
            yield batch, paths


def _arrow_batches(file: File, content: Any, columns: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """Hugging Face datasets are saved in Arrow's stream format, and Feather is its file format."""
    if content[: len(_ARROW_FILE)].to_pybytes() == _ARROW_FILE:
        reader = pa.ipc.open_file(content)
        batches: Any = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pa.ipc.open_stream(content)
    paths = _paths(file, reader.schema, columns)
    for batch in batches:
        yield batch, paths


def _paths(file: File, schema: Any, columns: Sequence[str]) -> dict[str, tuple[str, int | None]]:
    """For each column its field, and its place in that if it is a struct."""
    named: list[tuple[str, tuple[str, int | None]]] = []
    for field in schema:
        if pa.types.is_struct(field.type):
            named += [(f"{field.name}.{f.name}", (field.name, i)) for i, f in enumerate(field.type)]
        else:
            named.append((field.name, (field.name, None)))
    names = [name for name, _ in named]
    return {column: named[find_column(file, names, column)][1] for column in columns}
