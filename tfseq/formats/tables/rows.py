"""What the readers of tables have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfseq.errors import DataError, quoted
from tfseq.formats.cells import Places
from tfseq.formats.files import File

_NAMES_SHOWN = 12


@dataclass(frozen=True)
class TableFormat:
    """How a table is written. The fields after `max_line_bytes` are for CSV and TSV."""

    name: str
    max_line_bytes: int
    delimiter: str = ","
    quoting: bool | None = None  # None refuses what could be read either way
    column_names: tuple[str, ...] | None = None  # if there is no header
    skip_lines: int = 0
    header_decides: bool = False  # the delimiter is only what the suffix suggests


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows: for each name an Arrow array of large strings, which may hold nulls."""

    columns: Mapping[str, Any]
    places: Places


def find_column(file: File, names: Sequence[str], wanted: str, advice: str = "") -> int:
    """The column's place. Failing an exact match, letter case and outer blanks do not count."""
    found = [i for i, name in enumerate(names) if name == wanted] or [
        i for i, name in enumerate(names) if name.strip().lower() == wanted.strip().lower()
    ]
    if len(found) > 1:
        raise DataError(f"{file}: has {len(found)} columns named {quoted(wanted)}")
    if not found:
        raise no_column(file, names, wanted, advice)
    return found[0]


def no_column(file: File, names: Sequence[str], wanted: str, advice: str = "") -> DataError:
    """The error for a column that is not there."""
    shown = ", ".join(map(quoted, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    return DataError(f"{file}: has no column {quoted(wanted)}, only: {shown}. {advice}".rstrip())


def as_strings(values: Any, what: str) -> Any:
    """An Arrow column of texts, numbers or the like. Numbers keep their exact value."""
    try:
        values = values.cast(pa.large_string())
    except pa.ArrowNotImplementedError:
        raise DataError(f"{what} holds {quoted(str(values.type))}, not texts or numbers") from None
    except pa.ArrowInvalid:
        raise DataError(f"{what} holds bytes that are not UTF-8") from None
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
