"""Reading the keys that say where a text, scalar or label dataset finds its examples."""

from collections.abc import Mapping, Set
from typing import Any

import pyarrow as pa

from tfseq.errors import quoted
from tfseq.hparams.section import Section, optional_switch
from tfseq.io.files import File
from tfseq.io.lines import MAX_LINE_BYTES
from tfseq.sources.dataset_keys import Defaults, common_defaults, source_fields
from tfseq.sources.tables.cells import TableFormat, as_strings
from tfseq.sources.tables.origins import Lines, Listed, Origin, TableColumn
from tfseq.sources.tables.readers import READERS, format_by_suffix

_DELIMITED_KEYS = ("column_delimiter", "column_names", "quoting", "skip_lines")

_TABLE_KEYS = ("key_column", *_DELIMITED_KEYS)


def origin_fields(
    dataset: Section, default_name: str = "", processing: Section | None = None
) -> dict[str, Any]:
    """The fields of `WrittenSource`."""
    fields = source_fields(dataset, default_name, processing, needs_files=dataset["values"] is None)
    limit, files = dataset.integer("max_line_bytes", 1), fields["files"]
    if dataset["file_format"] is not None:
        dataset.choice("file_format", ("lines", *READERS))
    origin: Origin
    if dataset["values"] is not None:
        origin, key = _listed(dataset), "values"
    elif dataset["column"] is not None:
        origin, key = _table_column(dataset, files, limit), "column"
    else:
        origin, key = _lines(dataset, files, limit), "keyed" * dataset["keyed"]
    if dataset["allow_extra_keys"] and not origin.is_keyed:
        raise dataset.error("allow_extra_keys", "needs 'keyed' or 'key_column'")
    return fields | {"origin": origin, "max_line_bytes": limit, "planned_only": key or None}


def _lines(dataset: Section, files: tuple[File, ...], limit: int) -> Lines:
    _refuse(dataset, _TABLE_KEYS, f"needs {dataset.name('column')}")
    if dataset["on_null"] != "error":
        raise dataset.error("on_null", "needs 'column' or 'values'")
    if dataset["file_format"] not in (None, "lines"):
        raise dataset.error("file_format", f"needs {dataset.name('column')}")
    # A table read as lines of numbers fails by itself.
    takes_any_line = dataset.values.get("data_type", "text") in ("text", "label")
    if takes_any_line and dataset["file_format"] is None and not dataset["keyed"]:
        for file in filter(format_by_suffix, files):
            problem = f"is required, since {file} is named like a table"
            raise dataset.error("column", f"{problem}; or set 'file_format' to 'lines'")
    return Lines(files=files, max_line_bytes=limit, is_keyed=dataset["keyed"])


def _listed(dataset: Section) -> Listed:
    given, name = dataset["values"], f"Hparam {dataset.name('values')}"
    others = (
        "column",
        "file_format",
        *_TABLE_KEYS,
        *filter(dataset.values.get, ("files", "keyed")),
    )
    _refuse(dataset, others, f"cannot be combined with {dataset.name('values')}")
    if isinstance(given, str | bytes | Mapping | Set) or not hasattr(given, "__len__"):
        raise dataset.must_be("values", "a list")
    try:
        values = given if isinstance(given, pa.ChunkedArray) else pa.array(given, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        problem = f"must be all texts or all numbers ({quoted(str(error), 200)})"
        raise dataset.error("values", problem) from None
    return Listed(values=as_strings(values, name), name=name, **_null_fields(dataset))


def _table_column(dataset: Section, files: tuple[File, ...], limit: int) -> TableColumn:
    dataset.refuse_with("column", ["keyed"])
    names = {dataset["file_format"] or format_by_suffix(file) for file in files}
    if len(names) > 1 or (name := names.pop()) not in READERS:
        wanted = ", ".join(map(repr, READERS))
        raise dataset.must_be("file_format", f"one of {wanted} where the files' names do not tell")
    form = TableFormat(name, limit)
    if name in ("csv", "tsv"):
        form = _delimited(dataset, name, limit)
    else:
        _refuse(dataset, _DELIMITED_KEYS, "applies only to CSV and TSV")
    key_column = dataset.optional_text("key_column")
    return TableColumn(
        files=files,
        form=form,
        column=str(dataset.optional_text("column")),
        key_column=key_column,
        is_keyed=key_column is not None,
        **_null_fields(dataset),
    )


def _delimited(dataset: Section, name: str, limit: int) -> TableFormat:
    delimiter = dataset.optional_text("column_delimiter") or ("," if name == "csv" else "\t")
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0':
        raise dataset.must_be("column_delimiter", "one ASCII character, and no quote or line end")
    if (names := dataset["column_names"]) is not None:
        if not (isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)):
            raise dataset.must_be("column_names", "a list of strings")
        names = tuple(names)
    quoting, skipped = (
        optional_switch(dataset, "quoting"),
        dataset.optional_integer("skip_lines", 0),
    )
    header_decides = dataset["column_delimiter"] is None and names is None
    return TableFormat(name, limit, delimiter, quoting, names, skipped or 0, header_decides)


def _null_fields(dataset: Section) -> dict[str, Any]:
    is_text = dataset.values.get("data_type", "text") == "text"
    on_null = dataset.choice("on_null", ("error", "skip", *["empty"] * is_text))
    return {"is_text": is_text, "on_null": on_null}


def _refuse(dataset: Section, keys: tuple[str, ...], problem: str) -> None:
    for key in keys:
        if dataset[key] is not None:
            raise dataset.error(key, problem)


def written_defaults() -> Defaults:
    """The keys of text, scalar and label datasets, which say where the examples are."""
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
        "on_null": "error",
        "allow_extra_keys": False,
    }
