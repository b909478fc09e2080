"""The hparams that say where a text, scalar or label dataset finds its examples.

They are in the lines of files, in a column of tables, or in the list `values`. This module reads
the hparams into an `Origin` (origins.py), which yields blocks of strings (cells.py). The table
formats are parsed in readers.py and delimited.py.
"""

from collections.abc import Iterable, Mapping, Set

import pyarrow as pa

from tfseq.errors import quoted
from tfseq.hparams.section import Section, optional_switch
from tfseq.io.files import File
from tfseq.io.lines import MAX_LINE_BYTES
from tfseq.sources.dataset_keys import Defaults, Fields, common_defaults, source_fields
from tfseq.sources.tables.cells import TableFormat, as_strings
from tfseq.sources.tables.origins import Lines, Listed, Origin, TableColumn
from tfseq.sources.tables.readers import READERS, format_by_suffix

_DELIMITED_KEYS = ("column_delimiter", "column_names", "quoting", "skip_lines", "skip_blanks")
_TABLE_KEYS = ("key_column", *_DELIMITED_KEYS)

_DEFAULT_DELIMITERS = {"csv": ",", "tsv": "\t"}


def origin_defaults() -> Defaults:
    """Return the hparams that text, scalar and label datasets have in common."""
    return common_defaults() | {
        "max_line_bytes": MAX_LINE_BYTES,
        "keyed": False,
        "values": None,
        "column": None,
        "key_column": None,
        "file_format": None,
        "column_delimiter": None,
        "column_names": None,
        "quoting": None,
        "skip_lines": None,
        "skip_blanks": None,
        "on_null": "error",
        "allow_extra_keys": False,
    }


def origin_fields(
    dataset: Section, default_name: str = "", processing: Section | None = None
) -> Fields:
    """Read the fields of a `StringSource`. The arguments are those of `source_fields`."""
    fields = source_fields(dataset, default_name, processing, needs_files=dataset["values"] is None)
    max_line_bytes = dataset.integer("max_line_bytes", 1)
    if dataset["file_format"] is not None:
        dataset.choice("file_format", ("lines", *READERS))
    origin: Origin
    # The streamed route reads only plain lines, so any other origin names the hparam that chose it.
    if dataset["values"] is not None:
        origin = _listed(dataset)
        fields["planned_only"] = "values"
    elif dataset["column"] is not None:
        origin = _table_column(dataset, fields["files"], max_line_bytes)
        fields["planned_only"] = "column"
    else:
        origin = _lines(dataset, fields["files"], max_line_bytes)
        fields["planned_only"] = "keyed" if dataset["keyed"] else None
    if dataset["allow_extra_keys"] and not origin.is_keyed:
        raise dataset.error("allow_extra_keys", "needs 'keyed' or 'key_column'")
    return fields | {"origin": origin, "max_line_bytes": max_line_bytes}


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


def _listed(dataset: Section) -> Listed:
    refused = ["column", "file_format", *_TABLE_KEYS]
    refused += [key for key in ("files", "keyed") if dataset[key]]  # their defaults are not None
    _refuse(dataset, refused, f"cannot be combined with {dataset.name('values')}")
    values = dataset["values"]
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__len__"):
        raise dataset.must_be("values", "a list")
    try:
        if not isinstance(values, pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        problem = f"must be all texts or all numbers ({quoted(str(error), 200)})"
        raise dataset.error("values", problem) from None
    name = f"Hparam {dataset.name('values')}"
    return Listed(values=as_strings(values, name), name=name, **_null_fields(dataset))


def _table_column(dataset: Section, files: tuple[File, ...], max_line_bytes: int) -> TableColumn:
    dataset.refuse_with("column", ["keyed"])
    table_format = _table_format(dataset, files, max_line_bytes)
    key_column = dataset.optional_text("key_column")
    return TableColumn(
        files=files,
        table_format=table_format,
        column=str(dataset.optional_text("column")),
        key_column=key_column,
        is_keyed=key_column is not None,
        **_null_fields(dataset),
    )


def _table_format(dataset: Section, files: tuple[File, ...], max_line_bytes: int) -> TableFormat:
    name, *other_names = {dataset["file_format"] or format_by_suffix(file) for file in files}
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
