"""The hparams that say where a text, scalar or label dataset finds its examples.

They are in the lines of files, in a column of tables, or in the list `values`. This module reads
the hparams into an `Origin` (origins.py), which yields blocks of strings (cells.py). The table
formats are parsed in readers.py, delimited.py and json_files.py. A dataset's `preprocess` function
is applied to the blocks by preprocess.py.

A dataset that needs lists, or several columns of a row, says so with `Wanted` (shapes.py):

    wanted = [Wanted("input_ids", Shape.INTS), Wanted("labels", Shape.INTS)]
    fields = origin_fields(dataset, wanted=wanted)  # or `table_origin`, for tables alone

All the origin's blocks are then `Cells`, and `cells.columns` has an Arrow array for each `Wanted`.
`list_items` takes lists apart, and `Shape.to_python` gives Python values. Only a column that
`is_optional` holds nulls. Keys, locations, `on_null` and the cache work as they do for strings.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Section, optional_switch
from tfseq.io.files import File
from tfseq.io.lines import MAX_LINE_BYTES
from tfseq.sources.dataset_keys import Defaults, Fields, common_defaults, source_fields
from tfseq.sources.tables.cells import TableFormat, as_strings
from tfseq.sources.tables.folders import path_parts
from tfseq.sources.tables.origins import Lines, Listed, Origin, TableColumn
from tfseq.sources.tables.preprocess import read_preprocess
from tfseq.sources.tables.readers import READERS, format_by_suffix
from tfseq.sources.tables.shapes import Shape, Wanted, cells_of_row, row_form

_DELIMITED_KEYS = ("column_delimiter", "column_names", "quoting", "skip_lines", "skip_blanks")
_TABLE_KEYS = ("key_column", *_DELIMITED_KEYS)

_DEFAULT_DELIMITERS = {"csv": ",", "tsv": "\t"}


def origin_defaults() -> Defaults:
    """Return the hparams that text, scalar and label datasets have in common."""
    own = {"keyed": False, "values": None, "preprocess": None, "allow_extra_keys": False}
    return common_defaults() | table_defaults() | own


def table_defaults() -> Defaults:
    """Return the hparams that `table_origin` reads."""
    return {
        "max_line_bytes": MAX_LINE_BYTES,
        "column": None,
        "key_column": None,
        "file_format": None,
        "column_delimiter": None,
        "column_names": None,
        "quoting": None,
        "skip_lines": None,
        "skip_blanks": None,
        "on_null": "error",
    }


def origin_fields(
    dataset: Section,
    default_name: str = "",
    processing: Section | None = None,
    wanted: Sequence[Wanted] | None = None,
) -> Fields:
    """Read the fields of a `StringSource`. The first arguments are those of `source_fields`.

    `wanted` are the columns to read, by default the one that `column` names, as strings. An item
    of `values` is then a dict by their names, or a tuple of their cells, or the only one's cell.
    """
    fields = source_fields(dataset, default_name, processing, needs_files=dataset["values"] is None)
    max_line_bytes = dataset.integer("max_line_bytes", 1)
    if dataset["file_format"] is not None:
        dataset.choice("file_format", ("lines", "paths", *READERS))
    origin: Origin
    # The streamed route reads only plain lines, so any other origin names the hparam that chose it.
    if dataset["values"] is not None:
        origin = _listed(dataset) if wanted is None else _listed_rows(dataset, wanted)
        fields["planned_only"] = "values"
    elif dataset["file_format"] == "paths" and wanted is None:
        _refuse(dataset, _TABLE_KEYS, "does not apply to the format 'paths'")
        origin = path_parts(dataset, fields["files"])
        fields["planned_only"] = "file_format"
    elif dataset["column"] is not None or wanted is not None:
        dataset.refuse_with("column", ["keyed"])
        wanted = wanted or [Wanted(str(dataset.optional_text("column")))]
        origin = table_origin(dataset, fields["files"], wanted)
        fields["planned_only"] = "column"
    else:
        origin = _lines(dataset, fields["files"], max_line_bytes)
        fields["planned_only"] = "keyed" if dataset["keyed"] else None
    if dataset["allow_extra_keys"] and not origin.is_keyed:
        raise dataset.error("allow_extra_keys", "needs 'keyed' or 'key_column'")
    if preprocess := read_preprocess(dataset, processing, wanted):
        origin = replace(origin, preprocess=preprocess)
        fields["planned_only"] = "preprocess"
    return fields | {"origin": origin, "max_line_bytes": max_line_bytes}


def wanted_names(dataset: Section) -> tuple[str, ...]:
    """Return the names in the hparam `column`, which holds none, one or a list of them."""
    column = dataset["column"]
    names = [column] if isinstance(column, str) else [] if column is None else column
    if not (isinstance(names, list | tuple) and all(isinstance(n, str) and n for n in names)):
        raise dataset.must_be("column", "the name of a column, or a list of names")
    return tuple(names)


def _lines(dataset: Section, files: tuple[File, ...], max_line_bytes: int) -> Lines:
    _refuse(dataset, _TABLE_KEYS, f"needs {dataset.name('column')}")
    if dataset["on_null"] != "error":
        raise dataset.error("on_null", "needs 'column' or 'values'")
    if dataset["file_format"] not in (None, "lines"):
        raise dataset.error("file_format", f"needs {dataset.name('column')}")
    # A table's rows would pass unnoticed as texts or labels. As numbers they fail by themselves.
    takes_any_line = dataset.values.get("data_type", "text") in ("text", "label")
    if takes_any_line and dataset["file_format"] is None and not dataset["keyed"]:
        for file in files:
            if format_by_suffix(file):
                problem = f"is required, since {file} is named like a table"
                raise dataset.error("column", f"{problem}; or set 'file_format' to 'lines'")
    return Lines(files=files, max_line_bytes=max_line_bytes, is_keyed=dataset["keyed"])


def _checked_values(dataset: Section, refused: Sequence[str] = ()) -> Any:
    """Return the hparam `values`: a list, or anything like one."""
    refused = [*refused, "file_format", *_TABLE_KEYS]
    refused += [key for key in ("files", "keyed") if dataset[key]]  # their defaults are not None
    _refuse(dataset, refused, f"cannot be combined with {dataset.name('values')}")
    values = dataset["values"]
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__len__"):
        raise dataset.must_be("values", "a list")
    return values


def _listed(dataset: Section) -> Listed:
    values = _checked_values(dataset, refused=["column"])
    try:
        if not isinstance(values, pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        problem = f"must be all texts or all numbers ({quoted(str(error), 200)})"
        raise dataset.error("values", problem) from None
    name = f"Hparam {dataset.name('values')}"
    return Listed(values=as_strings(values, name), name=name, **_null_fields(dataset))


def _listed_rows(dataset: Section, wanted: Sequence[Wanted]) -> Listed:
    values = _checked_values(dataset)
    items = values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values
    name = f"Hparam {dataset.name('values')}"
    rows = []
    for index, item in enumerate(items):
        cells = cells_of_row(item, wanted)
        if cells is None:
            raise HParamsError(f"{name}, index {index}: {quoted(item)} is not {row_form(wanted)}")
        rows.append(cells)
    first, *others = ([row[place] for row in rows] for place in range(len(wanted)))
    return Listed(
        values=first, others=tuple(others), wanted=tuple(wanted), name=name, **_null_fields(dataset)
    )


def table_origin(
    dataset: Section, files: tuple[File, ...], wanted: Sequence[Wanted]
) -> TableColumn:
    """Return the origin of some columns of tables. The dataset has the `table_defaults`."""
    if not all(column.name for column in wanted):
        raise dataset.error("column", "is required, to name the column that holds the examples")
    table_format = _table_format(dataset, files, dataset.integer("max_line_bytes", 1))
    has_lists = any(column.shape in (Shape.INTS, Shape.TEXTS) for column in wanted)
    if has_lists and table_format.name in _DEFAULT_DELIMITERS:
        problem = "must name lists, which CSV and TSV do not have; use JSON, Parquet or Arrow"
        raise dataset.error("column", problem)
    key_column = dataset.optional_text("key_column")
    return TableColumn(
        files=files,
        table_format=table_format,
        wanted=tuple(wanted),
        key_column=key_column,
        is_keyed=key_column is not None,
        **_null_fields(dataset),
    )


def _table_format(dataset: Section, files: tuple[File, ...], max_line_bytes: int) -> TableFormat:
    names = {dataset["file_format"] or format_by_suffix(file) for file in files}
    if "json" in names:  # its reader takes JSON Lines too
        names.discard("jsonl")
    name, *other_names = names
    if other_names or name not in READERS:
        wanted = ", ".join(map(repr, READERS))
        raise dataset.must_be("file_format", f"one of {wanted} where the files' names do not tell")
    if name not in _DEFAULT_DELIMITERS:
        _refuse(dataset, _DELIMITED_KEYS, "applies only to CSV and TSV")
        return TableFormat(name, max_line_bytes)

    delimiter = dataset.optional_text("column_delimiter") or _DEFAULT_DELIMITERS[name]
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0':
        raise dataset.must_be("column_delimiter", "one ASCII character, and no quote or line end")
    columns = dataset["column_names"]
    if columns is not None:
        if not (isinstance(columns, list | tuple) and all(isinstance(c, str) for c in columns)):
            raise dataset.must_be("column_names", "a list of strings")
        columns = tuple(columns)
    skip_blanks = optional_switch(dataset, "skip_blanks")
    if skip_blanks and delimiter == " ":
        raise dataset.error("skip_blanks", "needs a 'column_delimiter' that is no blank")
    return TableFormat(
        name,
        max_line_bytes,
        delimiter,
        quoting=optional_switch(dataset, "quoting"),
        column_names=columns,
        skip_lines=dataset.optional_integer("skip_lines", 0) or 0,
        skip_blanks=skip_blanks,
        is_delimiter_open=dataset["column_delimiter"] is None,
    )


def _null_fields(dataset: Section) -> Fields:
    data_type = dataset.values.get("data_type", "text")
    choices = ("error", "skip", "empty") if data_type == "text" else ("error", "skip")
    return {"data_type": data_type, "on_null": dataset.choice("on_null", choices)}


def _refuse(dataset: Section, keys: Iterable[str], problem: str) -> None:
    """Raise `problem` for the first of `keys` that is not None."""
    for key in keys:
        if dataset[key] is not None:
            raise dataset.error(key, problem)
