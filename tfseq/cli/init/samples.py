"""Reading the first rows of a table, and telling what a column's values look like."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa

from tfseq.cli.common import Json
from tfseq.cli.init.draft import TABLE_SETTINGS, Noted, Request, listed, value_of
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, find_files
from tfseq.sources.audio.packed import AUDIO_SUFFIXES
from tfseq.sources.tables import table_defaults, table_origin
from tfseq.sources.tables.cells import TableFormat, find_column
from tfseq.sources.tables.delimited import delimited_names, read_delimited
from tfseq.sources.tables.json_files import first_objects
from tfseq.sources.tables.readers import first_columnar_rows
from tfseq.sources.tables.shapes import Wanted
from tfseq.sources.tables.tar import read_samples

Cells = list[object]

# For a TSV file, in the order in which they are tried. The second fits nearly any file.
QUOTING_GUESSES = (
    Noted(True, "a guess: quotes enclose cells"),
    Noted(False, "a guess: quotes belong to the text"),
)

_MOST_ROWS = 1000
_MOST_COLUMNAR_ROWS = 100  # they may hold recordings
_MOST_COLUMNS = 1000
_LONGEST_LABEL = 60
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Table:
    """The start of a table."""

    file: File
    keys: Json  # the hparams that read it, apart from `column`
    columns: dict[str, Cells]  # a field of an object is the column "outer.inner"
    has_header: bool  # True if the names are the first row of a CSV or TSV file

    def named(self, *names: str) -> str | None:
        """Return the first of these lower-case names that a column has, as the table spells it."""
        spellings = {name.strip().lower(): name for name in self.columns}
        return next((spellings[name] for name in names if name in spellings), None)

    def find(self, name: str) -> str:
        """Return the column that the user means by `name`, or raise an error that lists them."""
        names = list(self.columns)
        return names[find_column(self.file, names, name)]

    def holds(self, name: str, test: Callable[[object], bool]) -> bool:
        """Return True if a column has values, and all pass the test."""
        values = filled(self.columns[name])
        return bool(values) and all(map(test, values))

    def holding(self, test: Callable[[object], bool]) -> list[str]:
        """Return the columns whose values all pass the test."""
        return [name for name in self.columns if self.holds(name, test)]

    def dataset(self, *names: str, may_lack: Sequence[str] = ()) -> Json:
        """Return the hparams that read these columns. Those in `may_lack` may have gaps."""
        keys = self.keys | {"column": names[0] if len(names) == 1 else list(names)}
        needed = [self.columns[name] for name in names if name not in may_lack]
        if any(len(filled(cells)) < len(cells) for cells in needed):
            keys["on_null"] = Noted("skip", "some rows have no value; the report counts them")
        return keys

    def unclear(self, problem: str, advice: str) -> DataError:
        """Return the error that says what to pass."""
        columns = listed(list(self.columns))
        return DataError(f"{self.file}: {problem}. Its columns are {columns}. Pass {advice}")


def sample_table(files: str | list[str], request: Request, **known: object) -> Table:
    """Read the start of the first of these tables. `known` are hparams that it needs."""
    keys = {"files": files, **known, **request.given(*TABLE_SETTINGS)}
    found = find_files(files)
    dataset = Section(table_defaults() | keys)
    table_format = table_origin(dataset, found, [Wanted("any")]).table_format
    file = found[0]
    is_delimited = table_format.name in ("csv", "tsv")
    if is_delimited:
        columns, quoting = _delimited_columns(file, table_format)
        keys |= quoting
    else:
        columns = _columns_of(file, _first_rows(file, table_format))
    if not any(columns.values()):
        raise DataError(f"{file}: has no rows")
    return Table(file, keys, columns, is_delimited and table_format.column_names is None)


def resample(dataset: Json, files: str | list[str], request: Request) -> Table:
    """Read the start of other tables in the way that `dataset` reads its own."""
    known = {key: value_of(dataset[key]) for key in TABLE_SETTINGS if key in dataset}
    return sample_table(files, request, **known)


def _first_rows(file: File, table_format: TableFormat) -> list[Json]:
    if table_format.name in ("json", "jsonl"):
        return first_objects(file, table_format)[:_MOST_ROWS]
    if table_format.name != "tar":
        return first_columnar_rows(file, table_format, _MOST_COLUMNAR_ROWS).to_pylist()

    def is_readable(name: str, size: int) -> bool:
        return name in ("txt", "text", "cls", "json") and size <= table_format.max_line_bytes

    rows = []
    for sample in islice(read_samples(file, is_readable), _MOST_COLUMNAR_ROWS):
        row: Json = dict.fromkeys(sample.members, b"")
        for name, member in sample.members.items():
            if member.content is not None:
                text = member.content.decode("utf-8-sig", "replace").strip()
                row[name] = _parsed(text) if name == "json" else text
        rows.append(row)
    return rows


def _columns_of(file: File, rows: list[Json]) -> dict[str, Cells]:
    flat_rows = []
    for row in rows:
        flat: Json = {}
        for name, value in row.items():
            if isinstance(value, dict):
                flat |= {f"{name}.{inner}": cell for inner, cell in value.items()}
            else:
                flat[name] = value
        flat_rows.append(flat)
    names = list(dict.fromkeys(name for row in flat_rows for name in row))
    _refuse_too_many(file, names)
    return {name: [row.get(name) for row in flat_rows] for name in names}


def _delimited_columns(file: File, table_format: TableFormat) -> tuple[dict[str, Cells], Json]:
    """Return the columns, and the hparam `quoting` if the file cannot be read without it."""
    try:
        return _split_columns(file, table_format), {}
    except DataError as error:
        if table_format.name != "tsv" or table_format.quoting is not None:
            raise
        first_error = error
    for guess in QUOTING_GUESSES:
        try:
            columns = _split_columns(file, replace(table_format, quoting=bool(guess.value)))
        except DataError:
            continue
        return columns, {"quoting": guess}
    raise first_error


def _split_columns(file: File, table_format: TableFormat) -> dict[str, Cells]:
    names = delimited_names(file, table_format)
    _refuse_too_many(file, names)
    # Only the first name may be empty, as that of pandas' index. Trailing delimiters add more.
    header = list(names)
    while len(header) > 2 and not header[-1].strip():
        header.pop()
    if table_format.column_names is None and not all(name.strip() for name in header[1:]):
        raise DataError(
            f"{file}: the first row, {listed(names)}, does not name all columns. Set 'skip_lines' "
            "if the header comes later, or 'column_names'"
        )
    wanted = [name for name in names if name.strip()]
    try:
        rows = next(read_delimited(file, table_format, wanted), {})
    except DataError as error:
        if len(names) != 1 or table_format.column_names is not None:
            raise
        advice = f"Set 'skip_lines' if {quoted(names[0])} is a title above the header"
        raise DataError(f"{str(error).rstrip('.')}. {advice}") from error
    return {name: pa.array(cells.values[:_MOST_ROWS]).to_pylist() for name, cells in rows.items()}


def _refuse_too_many(file: File, names: Sequence[str]) -> None:
    if len(names) > _MOST_COLUMNS:
        raise DataError(f"{file}: has over {_MOST_COLUMNS} columns, such as {quoted(names[-1])}")


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def filled(cells: Sequence[object]) -> Cells:
    """Return the values that are neither null nor blank."""
    return [
        cell for cell in cells if cell is not None and not (is_text(cell) and not str(cell).strip())
    ]


def is_text(value: object) -> bool:
    """Return True for a string."""
    return isinstance(value, str)


def is_scalar(value: object) -> bool:
    """Return True for a string, a number or a switch."""
    return isinstance(value, str | int | float)


def is_number(value: object) -> bool:
    """Return True for a number, or a string that spells one."""
    return is_scalar(value) and bool(_NUMBER.fullmatch(str(value).strip()))


def is_ids(value: object) -> bool:
    """Return True for a list of whole numbers."""
    return isinstance(value, list) and all(type(item) is int for item in value)


def is_words(value: object) -> bool:
    """Return True for a list of strings."""
    return isinstance(value, list) and all(map(is_text, value))


def is_messages(value: object) -> bool:
    """Return True for a conversation, which CSV holds as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _parsed(value)
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    return "role" in value[0] or "from" in value[0]


def is_recording(value: object) -> bool:
    """Return True for the name of an audio file."""
    return isinstance(value, str) and value.strip().rpartition(".")[2].lower() in AUDIO_SUFFIXES


def are_scores(cells: Sequence[object]) -> bool:
    """Return True for numbers of which some have a fraction."""
    values = filled(cells)
    return all(map(is_number, values)) and any(float(str(value)) % 1 for value in values)


def are_classes(cells: Sequence[object]) -> bool:
    """Return True for short values that come again and again."""
    values = [str(value).strip() for value in filled(cells)]
    repeat = 2 * len(set(values)) <= len(values)
    return bool(values) and repeat and max(map(len, values)) <= _LONGEST_LABEL


def are_sentences(cells: Sequence[object]) -> bool:
    """Return True for running text. Scripts without blanks are known by their letters."""
    values = filled(cells)
    if not values or not all(map(is_text, values)) or are_classes(values):
        return False
    texts = [str(value).strip() for value in values]
    running = [text for text in texts if " " in text or not text.isascii()]
    has_letters = any(char.isalpha() for char in texts[0][:200] + texts[-1][:200])
    return has_letters and 2 * len(running) >= len(texts)
