"""Reading CSV and TSV files.

Arrow splits the rows into cells. But it knows no line numbers, and lets a stray quote swallow the
rows after it, so the rows are found and checked here first.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, quoted
from tfseq.io.files import File
from tfseq.io.lines import NEWLINE, cut_after, read_line_blocks, too_long_message
from tfseq.sources.tables.cells import (
    Places,
    RawCells,
    Rows,
    TableFormat,
    find_column,
    is_empty,
    string_bytes,
)

_USUAL_DELIMITERS = ";\t,|"
_FIRST_ROW = re.compile(rb"[\s;,|]*([^\r\n]*)")  # after any rows of only blanks and delimiters
_SEP_LINE = re.compile(rb'"?sep=([\t -!#-~])\1*"?\n')  # how a file names its delimiter for Excel

_QUOTE = ord('"')
_RETURN = ord("\r")
_SPACE = ord(" ")

_HEADER_ADVICE = "Set 'skip_lines' if the header comes later, or 'column_names' if there is none."
_QUOTING_ADVICE = "Set 'quoting' to false if quotes are plain characters in this file."
_TEXT_AFTER_QUOTE = (
    f"text follows a cell's closing quote; a quote inside one is doubled. {_QUOTING_ADVICE}"
)
_AMBIGUOUS_QUOTE = (
    "a cell starts with a quote. Set 'quoting' to true if quotes enclose cells, or to false if "
    "they are plain characters."
)
_SPACE_BEFORE_QUOTE = (
    "a space comes between a delimiter and a quote, so the quote opens no cell. Set 'skip_blanks' "
    "to true to drop such spaces, or 'quoting' to true to keep the space and the quote as text."
)


@dataclass(frozen=True, eq=False)
class _RawRows:
    """Rows that are not blank and are not yet split into cells."""

    texts: pa.Array  # a string for each row, with its line end
    widths: Array  # how many cells each row has
    lines: Array  # the line on which each row starts
    # The line on which the next row starts. None once a lone CR has ended a row, since the lines
    # are then no longer numbered by the file's line feeds.
    next_line: int | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, part: slice) -> _RawRows:
        return _RawRows(self.texts[part], self.widths[part], self.lines[part])


def read_delimited(file: File, table_format: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Yield the rows after the header. Blank lines, and rows of only delimiters, are skipped."""
    names = table_format.column_names
    header = table_format.delimiter.join(names or ()) + "\n"
    for rows, dialect in _raw_row_blocks(file, table_format, columns):
        if names is None:
            header = rows.texts[0].as_py()
            names = _first_cells(rows, dialect)
            rows = rows[1:]
        advice = _delimiter_advice(header, dialect) if len(names) == 1 else ""
        wanted = {name: find_column(file, names, name, advice + _HEADER_ADVICE) for name in columns}
        if len(rows):
            places = Places(file.path, rows.lines)
            _check_rows(rows, places, header, len(names), dialect)
            cells = _split_cells(rows, dialect, sorted(set(wanted.values())))
            yield {name: RawCells(cells[i], places, quoted(name)) for name, i in wanted.items()}
    if names is None:
        raise DataError(f"{file}: is empty, without even a header")


def delimited_names(file: File, table_format: TableFormat) -> tuple[str, ...]:
    """Return the names of the columns. An empty file has none."""
    if table_format.column_names is not None:
        return table_format.column_names
    for rows, dialect in _raw_row_blocks(file, table_format, ()):
        return _first_cells(rows, dialect)
    return ()


def _first_cells(rows: _RawRows, dialect: TableFormat) -> tuple[str, ...]:
    cells = _split_cells(rows[:1], dialect, range(rows.widths[0]))
    return tuple(cell[0].as_py() for cell in cells.values())


def count_delimited(
    file: File, table_format: TableFormat, columns: Sequence[str]
) -> Iterator[tuple[int, int | None]]:
    """Yield the number of rows in each block, and the line from which reading could go on.

    The first block is the header, which counts as no row. The line is None if there is no such.
    """
    is_first = True
    for rows, _ in _raw_row_blocks(file, table_format, columns):
        count = len(rows)
        if is_first:
            first_line = int(rows.lines[0])
            if table_format.column_names is None:
                first_line += rows.texts[0].as_py()[:-1].count("\n") + 1  # it may end in a CR
                count -= 1
            yield 0, None if rows.next_line is None else first_line
            is_first = False
        yield count, rows.next_line


def _raw_row_blocks(
    file: File, dialect: TableFormat, columns: Sequence[str]
) -> Iterator[tuple[_RawRows, TableFormat]]:
    """Yield blocks of whole rows, each with the format as the header has corrected it."""
    unfinished = b""  # the start of a row whose quoted cell goes on in the next block
    line = dialect.skip_lines + 1  # where `unfinished` starts
    awaits_header = dialect.column_names is None
    for block in read_line_blocks([file], dialect.max_line_bytes, splits_at_returns=True):
        if block.first_line == 1:
            dialect = _with_sep_line(block.data, dialect)
            line = dialect.skip_lines + 1
        lines_to_skip = dialect.skip_lines + 1 - block.first_line
        if lines_to_skip >= len(block):
            continue
        start = block.ends[lines_to_skip - 1] + 1 if lines_to_skip > 0 else 0
        line = line if unfinished else max(line, block.first_line)  # a `FilePart` skips lines
        data = unfinished + block.data[start:]
        if awaits_header and (header := _first_row(data)):
            dialect = _as_header_shows(header, dialect, columns)
            awaits_header = False
        if dialect.skip_blanks:
            data = _without_blanks(data, dialect)
        rows, size, line = _whole_rows(data, dialect, file, line)
        unfinished = data[size:]
        if len(unfinished) > dialect.max_line_bytes:
            problem = f"a quote is not closed, or {too_long_message(dialect.max_line_bytes)}"
            raise bad_line(file.path, line, f"{problem}. {_QUOTING_ADVICE}")
        if len(rows):
            follows_line_feeds = line + unfinished.count(b"\n") == block.first_line + len(block)
            yield replace(rows, next_line=line if follows_line_feeds else None), dialect
    if unfinished:
        raise bad_line(file.path, line, f"a quote in this row is never closed. {_QUOTING_ADVICE}")


def _with_sep_line(data: bytes, dialect: TableFormat) -> TableFormat:
    """Skip a first line such as "sep=;", and take its delimiter unless the hparams name one."""
    match = _SEP_LINE.match(data)
    if not match:
        return dialect
    delimiter = match[1].decode() if dialect.is_delimiter_open else dialect.delimiter
    skip_lines = max(dialect.skip_lines, 1)
    return replace(dialect, delimiter=delimiter, is_delimiter_open=False, skip_lines=skip_lines)


def _first_row(data: bytes) -> str:
    match = _FIRST_ROW.match(data)
    return match[1].decode() if match else ""


def _as_header_shows(header: str, dialect: TableFormat, columns: Sequence[str]) -> TableFormat:
    """Settle what the hparams leave open: the delimiter, and whether blanks after it count.

    The header must hold just one of the usual delimiters, and not be as a whole the name of a
    wanted column. Blanks are skipped if the header has one after every delimiter.
    """
    candidates = [delimiter for delimiter in _USUAL_DELIMITERS if delimiter in header]
    is_one_name = header.strip('" ').lower() in [name.strip().lower() for name in columns]
    if dialect.is_delimiter_open and len(candidates) == 1 and not is_one_name:
        dialect = replace(dialect, delimiter=candidates[0])
    if dialect.skip_blanks is None:
        is_spaced = 0 < header.count(dialect.delimiter) == header.count(dialect.delimiter + " ")
        dialect = replace(dialect, skip_blanks=is_spaced)
    return dialect


def _without_blanks(data: bytes, dialect: TableFormat) -> bytes:
    """Remove the blanks after each delimiter, except inside quoted cells."""
    delimiter = re.escape(dialect.delimiter.encode())
    if dialect.quoting is False:
        return re.sub(rb"(%b) +" % delimiter, rb"\1", data)
    # A match takes in a quoted cell to its end, so that no match starts inside it.
    cell_start = rb'(?m)(?:(%b) *|^|(?<=\r))((?:"[^"]*"?)*)' % delimiter
    return re.sub(cell_start, rb"\1\2", data)


def _whole_rows(
    data: bytes, dialect: TableFormat, file: File, line: int
) -> tuple[_RawRows, int, int]:
    """Return the rows that end in `data`, their size in bytes, and the line that follows them.

    `data` starts on `line`.
    """

    def error_at(offset: int, problem: str) -> DataError:
        return bad_line(file.path, line + data.count(b"\n", 0, offset), problem)

    text = np.frombuffer(data, np.uint8)
    ends = line_ends = np.flatnonzero(text == NEWLINE)
    if b"\r" in data:
        ends = np.union1d(line_ends, np.flatnonzero(text == _RETURN))
    delimiters = np.flatnonzero(text == ord(dialect.delimiter))
    if dialect.quoting is not False and b'"' in data:
        run_starts, is_quoted = _quoted_stretches(text, dialect, error_at)
        ends = ends[~is_quoted[run_starts.searchsorted(ends)]]
        delimiters = delimiters[~is_quoted[run_starts.searchsorted(delimiters)]]
    if b"\r" in data:  # A lone CR that ends a row ends a line too.
        returns = ends[text[ends] == _RETURN]
        line_ends = np.union1d(line_ends, returns[text[returns + 1] != NEWLINE])
    starts = np.append(0, ends + 1)
    texts = cut_after(data, ends).view(pa.large_string())
    filled = np.flatnonzero(~is_empty(pc.ascii_ltrim(texts, " \t\r\n" + dialect.delimiter)))
    widths = np.diff(delimiters.searchsorted(starts)) + 1
    lines = line + line_ends.searchsorted(starts)
    rows = _RawRows(texts.take(filled), widths[filled], lines[filled])
    return rows, int(starts[-1]), int(lines[-1])


def _quoted_stretches(
    text: Array, dialect: TableFormat, error_at: Callable[[int, str], DataError]
) -> tuple[Array, Array]:
    """Find what lies inside quoted cells, and refuse the first quote that is out of place.

    Runs of adjacent quotes cut the text into stretches, one more than there are runs.

    Returns:
        The offset at which each run starts, and for each stretch whether it is in a quoted cell.
    """
    quotes = np.flatnonzero(text == _QUOTE)
    starts = quotes[np.diff(quotes, prepend=-2) > 1]
    stops = quotes[np.diff(quotes, append=len(text) + 1) > 1] + 1
    delimiter = ord(dialect.delimiter)
    # The text ends in a line feed, so a run at offset 0 finds one "before" it, at index -1.
    follows_boundary = np.isin(text[starts - 1], (delimiter, NEWLINE, _RETURN))
    precedes_boundary = np.isin(text[stops], (delimiter, NEWLINE, _RETURN))

    # Pairs of quotes change nothing. An odd run after a boundary flips the state: it opens a cell
    # or closes one. Any other odd run closes a cell or is plain text, so none is open after it.
    is_odd = (stops - starts) % 2 == 1
    flips = np.cumsum(is_odd & follows_boundary)
    flips_at_last_reset = np.maximum.accumulate(np.where(is_odd & ~follows_boundary, flips, 0))
    is_quoted = np.append(False, (flips - flips_at_last_reset) % 2 == 1)

    is_open_before, is_open_after = is_quoted[:-1], is_quoted[1:]
    closes_cell = (is_open_before | follows_boundary) & ~is_open_after
    faults = {_TEXT_AFTER_QUOTE: closes_cell & ~precedes_boundary}
    if dialect.quoting is None and dialect.name == "tsv":
        faults = {_AMBIGUOUS_QUOTE: follows_boundary}
    elif dialect.quoting is None:
        follows_space = (text[starts - 1] == _SPACE) & (text[starts - 2] == delimiter)
        faults[_SPACE_BEFORE_QUOTE] = follows_space & ~follows_boundary & ~is_open_before
    found = [(int(starts[bad.argmax()]), problem) for problem, bad in faults.items() if bad.any()]
    if found:
        raise error_at(*min(found))
    return starts, is_quoted


def _check_rows(
    rows: _RawRows, places: Places, header: str, width: int, dialect: TableFormat
) -> None:
    """Refuse a row that has not `width` cells, or that repeats the header as joined files do."""
    if (is_misfit := rows.widths != width).any():
        index = int(is_misfit.argmax())
        cells = rows.widths[index]
        advice = _delimiter_advice(rows.texts[index].as_py(), dialect) if cells == 1 else ""
        if cells > width:
            advice = f"A cell that holds {quoted(dialect.delimiter)} needs quotes around it."
        problem = f"the row has {cells} cells, but there are {width} columns. {advice}"
        raise places.error(index, problem.rstrip())
    if width > 1 and (index := pc.index(rows.texts, header).as_py()) >= 0:
        raise places.error(index, "the row repeats the columns' names; remove it")


def _delimiter_advice(row: str, dialect: TableFormat) -> str:
    """Suggest another delimiter for a row that came out as one cell, if it holds one."""
    for delimiter in _USUAL_DELIMITERS:
        if delimiter in row and delimiter != dialect.delimiter:
            return f"Set 'column_delimiter' if it is {quoted(delimiter)}. "
    return ""


def _split_cells(
    rows: _RawRows, dialect: TableFormat, wanted: Sequence[int]
) -> dict[int, pa.Array]:
    """Return the strings in each of the columns whose indices are `wanted`."""
    row_bytes, _ = string_bytes(rows.texts)
    # After a blank line, Arrow cannot take a cell's first character for a byte-order mark.
    data = b"\n" + row_bytes.tobytes()
    names = [str(index) for index in range(rows.widths[0])]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=False if dialect.quoting is False else '"',
            newlines_in_values=True,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,  # the lines were checked when they were read
            column_types={names[index]: pa.large_string() for index in wanted},
            include_columns=[names[index] for index in wanted],
        ),
    )
    return {index: table[names[index]].combine_chunks() for index in wanted}
