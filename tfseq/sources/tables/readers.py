"""JSON Lines: an object a line."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File, is_url
from tfseq.io.lines import read_line_blocks
from tfseq.sources.tables.cells import (
    Places,
    Rows,
    TableFormat,
    as_strings,
    find_column,
    is_empty,
    no_column,
)
from tfseq.sources.tables.delimited import read_delimited

_TYPES = {str: pa.large_string(), int: pa.int64(), bool: pa.bool_(), float: pa.float64()}

_NOT_AN_OBJECT = "JSON Lines has one whole object on each line"


def read_json_lines(file: File, form: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Blank lines are passed over. A key that an object lacks is null."""
    is_first = True
    for block in read_line_blocks([file], form.max_line_bytes):
        lines = pc.ascii_trim_whitespace(block.strings())
        filled = np.flatnonzero(~is_empty(lines))
        if not len(filled):
            continue
        lines, places = lines.take(filled), Places(file.path, block.first_line + filled)
        first = _object(lines[0].as_py(), places, 0)
        found = _evenly_typed(block.data, lines, {c: type(first.get(c)) for c in columns})
        if found is None:
            objects = [_object(line, places, i) for i, line in enumerate(lines.to_pylist())]
            for name in columns:
                if is_first and not any(name in each for each in objects):
                    raise no_column(file, list(first), name)
            found = {name: _column(objects, name, places) for name in columns}
        is_first = False
        yield Rows(found, places)


def _evenly_typed(data: bytes, lines: Any, types: dict[str, type]) -> dict[str, Any] | None:
    """Arrow reads faster, but only values of one type a column, and cannot say where it fails."""
    is_flat = all(own in _TYPES and "." not in name for name, own in types.items())
    if not (is_flat and pc.all(pc.starts_with(lines, "{")).as_py()):
        return None
    schema = pa.schema({name: _TYPES[own] for name, own in types.items()})
    with suppress(pa.ArrowInvalid):
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data)),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
        if len(table) == len(lines):
            return {name: table[name].cast(pa.large_string()).combine_chunks() for name in types}
    return None


def _object(line: str, places: Places, index: int) -> dict[str, Any]:
    """The line's values, with those of an inner object under "outer.inner"."""
    try:
        found = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "a number is too long, or the nesting too deep")
        raise places.error(index, f"invalid JSON ({cause}); {_NOT_AN_OBJECT}") from None
    if not isinstance(found, dict):
        raise places.error(index, f"{quoted(line)} is no object; {_NOT_AN_OBJECT}")
    inner = [(outer, values) for outer, values in found.items() if isinstance(values, dict)]
    return {f"{outer}.{key}": v for outer, values in inner for key, v in values.items()} | found


def _column(objects: list[dict[str, Any]], name: str, places: Places) -> Any:
    cells = []
    for index, value in enumerate(each.get(name) for each in objects):
        if isinstance(value, dict | list):
            problem = f"{quoted(name)} holds a list or an object, not a text or a number"
            raise places.error(index, problem)
        if isinstance(value, bool | float):  # spelt as in the blocks that Arrow reads
            value = pa.scalar(value).cast(pa.string()).as_py()
        try:
            cells.append(None if value is None else str(value).encode())
        except UnicodeEncodeError:
            raise places.error(index, f"{quoted(name)} holds half of a surrogate pair") from None
    return pa.array(cells, pa.large_binary()).view(pa.large_string())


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


READERS = {
    "csv": read_delimited,
    "tsv": read_delimited,
    "jsonl": read_json_lines,
    "parquet": read_typed,
    "arrow": read_typed,
}

_OTHER_SUFFIXES = {"ndjson": "jsonl", "json": "jsonl", "feather": "arrow"}


def format_by_suffix(file: File) -> str | None:
    """The key of `READERS` that the name suggests, before any suffix of compression."""
    name = file.path.partition("?")[0] if is_url(file.path) else file.path
    if File.named(name).compression:
        name = os.path.splitext(name)[0]
    suffix = os.path.splitext(name)[1][1:].lower()
    return suffix if suffix in READERS else _OTHER_SUFFIXES.get(suffix)


def read_table(files: Sequence[File], form: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """The files' rows in order. Where blocks end does not depend on the columns asked for."""
    for file in files:
        yield from READERS[form.name](file, form, columns)
