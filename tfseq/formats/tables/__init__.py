"""Named columns of CSV, TSV, JSON Lines, Parquet and Arrow files, as blocks of strings."""

import os
from collections.abc import Iterator, Sequence

from tfseq.formats.files import File, is_url
from tfseq.formats.tables.delimited import read_delimited
from tfseq.formats.tables.json_lines import read_json_lines
from tfseq.formats.tables.rows import Rows, TableFormat
from tfseq.formats.tables.typed import read_typed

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
