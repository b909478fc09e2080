"""CSV and TSV files.

Arrow splits the cells. It knows no line numbers, and lets a stray quote swallow the rows after it,
so the rows are found and checked here first.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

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
    Rows,
    TableFormat,
    find_column,
    is_empty,
    string_bytes,
)

_USUAL_DELIMITERS = ";\t,|"

_FIRST_ROW = re.compile(rb"[\s;,|]*([^\r\n]*)")

_QUOTE, _RETURN, _SPACE = b'"\r '

_PLAIN_QUOTES = "Set 'quoting' to false if quotes are plain characters in this file."

_RUNS_ON = f"text follows a cell's closing quote; a quote inside one is doubled. {_PLAIN_QUOTES}"

_EITHER = (
    "a cell starts with a quote. Set 'quoting' to true if quotes enclose cells, or to false if "
    "they are plain characters."
)

_SPACED = (
    "a space comes between a delimiter and a quote, so the quote opens no cell. Remove the space, "
    "or set 'quoting' to true if that is meant."
)


@dataclass(frozen=True, eq=False)
class _Records:
    """Rows that are not blank, each still one string."""

    texts: Any
    widths: Array  # in cells
    lines: Array

    def __getitem__(self, part: slice) -> "_Records":
        return _Records(self.texts[part], self.widths[part], self.lines[part])


def read_delimited(file: File, given: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Blank lines, and rows of nothing but delimiters, are passed over."""
    names, header = given.column_names, given.delimiter.join(given.column_names or ()) + "\n"
    for records, form in _record_blocks(file, given, columns):
        if names is None:
            header, width = records.texts[0].as_py(), int(records.widths[0])
            cells = _split(records[:1], form, range(width))
            names, records = tuple(cell[0].as_py() for cell in cells.values()), records[1:]
        advice = _advice(header, form) if len(names) == 1 else ""
        advice += "Set 'skip_lines' if the header comes later, or 'column_names' if there is none."
        wanted = {name: find_column(file, names, name, advice) for name in columns}
        if len(records.lines):
            places = Places(file.path, records.lines)
            _check(records, places, header, len(names), form)
            cells = _split(records, form, sorted(set(wanted.values())))
            yield Rows({name: cells[place] for name, place in wanted.items()}, places)
    if names is None:
        raise DataError(f"{file}: is empty, without even a header")


def _by_header(data: bytes, form: TableFormat, columns: Sequence[str]) -> TableFormat:
    """A header with just one kind of delimiter leaves no doubt, unless it is one column's name."""
    found = _FIRST_ROW.match(data)
    header = found[1].decode() if found else ""
    marks = [mark for mark in _USUAL_DELIMITERS if mark in header]
    is_one_name = header.strip('" ').lower() in (name.strip().lower() for name in columns)
    delimiter = marks[0] if len(marks) == 1 and not is_one_name else form.delimiter
    return replace(form, delimiter=delimiter, header_decides=not header)


def _advice(row: str, form: TableFormat) -> str:
    others = [mark for mark in _USUAL_DELIMITERS if mark in row and mark != form.delimiter]
    return f"Set 'column_delimiter' if it is {quoted(others[0])}. " if others else ""


def _check(records: _Records, places: Places, header: str, width: int, form: TableFormat) -> None:
    for index in np.flatnonzero(records.widths != width)[:1].tolist():
        found = records.widths[index]
        advice = _advice(records.texts[index].as_py(), form) if found == 1 else ""
        if found > width:
            advice = f"A cell that holds {quoted(form.delimiter)} needs quotes around it."
        problem = f"the row has {found} cells, but there are {width} columns. {advice}"
        raise places.error(index, problem.rstrip())
    if width > 1 and (index := pc.index(records.texts, header).as_py()) >= 0:
        raise places.error(index, "the row repeats the columns' names; remove it")


def _split(records: _Records, form: TableFormat, wanted: Sequence[int]) -> dict[int, Any]:
    # After a blank line, Arrow cannot take a cell's first character for a byte-order mark.
    data = b"\n" + string_bytes(records.texts)[0].tobytes()
    names = [str(place) for place in range(records.widths[0])]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=form.delimiter,
            quote_char=form.quoting is not False and '"',
            newlines_in_values=True,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types={names[place]: pa.large_string() for place in wanted},
            include_columns=[names[place] for place in wanted],
        ),
    )
    return {place: table[names[place]].combine_chunks() for place in wanted}


def _record_blocks(
    file: File, form: TableFormat, columns: Sequence[str]
) -> Iterator[tuple[_Records, TableFormat]]:
    unfinished, line = b"", form.skip_lines + 1
    for block in read_line_blocks([file], form.max_line_bytes, splits_at_returns=True):
        if (skipped := form.skip_lines + 1 - block.first_line) >= len(block):
            continue
        data = unfinished + block.data[block.ends[skipped - 1] + 1 if skipped > 0 else 0 :]
        form = _by_header(data, form, columns) if form.header_decides else form
        records, size = _whole_records(data, form, file, line)
        unfinished, line = data[size:], line + data.count(b"\n", 0, size)
        if len(unfinished) > form.max_line_bytes:
            problem = f"a quote is not closed, or {too_long_message(form.max_line_bytes)}"
            raise bad_line(file.path, line, f"{problem}. {_PLAIN_QUOTES}")
        if len(records.lines):
            yield records, form
    if unfinished:
        raise bad_line(file.path, line, f"a quote in this row is never closed. {_PLAIN_QUOTES}")


def _whole_records(data: bytes, form: TableFormat, file: File, line: int) -> tuple[_Records, int]:
    """The rows that end in `data`, which starts on `line`, and their size."""

    def error(place: int, problem: str) -> DataError:
        return bad_line(file.path, line + data.count(b"\n", 0, place), problem)

    text = np.frombuffer(data, np.uint8)
    ends = feeds = np.flatnonzero(text == NEWLINE)
    if b"\r" in data:
        ends = np.union1d(feeds, np.flatnonzero(text == _RETURN))
    delimiters = np.flatnonzero(text == ord(form.delimiter))
    if form.quoting is not False and b'"' in data:
        turns, is_quoted = _quoted_parts(text, form, error)
        ends, delimiters = (at[~is_quoted[turns.searchsorted(at)]] for at in (ends, delimiters))
    starts = np.append(0, ends + 1)
    texts = cut_after(data, ends).view(pa.large_string())
    filled = np.flatnonzero(~is_empty(pc.ascii_ltrim(texts, " \t\r\n" + form.delimiter)))
    widths, lines = np.diff(delimiters.searchsorted(starts)) + 1, line + feeds.searchsorted(starts)
    return _Records(texts.take(filled), widths[filled], lines[filled]), int(starts[-1])


def _quoted_parts(
    text: Array, form: TableFormat, error: Callable[[int, str], DataError]
) -> tuple[Array, Array]:
    """Where each run of quotes starts; and, before the first and after each, if a cell is open."""
    quotes = np.flatnonzero(text == _QUOTE)
    starts = quotes[np.diff(quotes, prepend=-2) > 1]
    stops = quotes[np.diff(quotes, append=len(text) + 1) > 1] + 1
    delimiter = ord(form.delimiter)
    # The text ends in a line feed, which so also comes before its first byte.
    leads, trails = (np.isin(text[at], (delimiter, NEWLINE, _RETURN)) for at in (starts - 1, stops))
    # Pairs of quotes change nothing. An odd run that leads a cell opens or closes. Any other odd
    # run either closes or is plain text, so no cell is open after it.
    is_odd = (stops - starts) % 2 == 1
    flips = np.cumsum(is_odd & leads)
    is_open = np.append(False, (flips - np.maximum.accumulate(flips * (is_odd & ~leads))) % 2 == 1)
    before, after = is_open[:-1], is_open[1:]
    faults = {_RUNS_ON: (before | leads) & ~after & ~trails}
    if form.quoting is None and form.name == "tsv":
        faults = {_EITHER: leads}
    elif form.quoting is None:
        is_spaced = (text[starts - 1] == _SPACE) & (text[starts - 2] == delimiter)
        faults[_SPACED] = is_spaced & ~leads & ~before
    if found := [(int(starts[m.argmax()]), problem) for problem, m in faults.items() if m.any()]:
        raise error(*min(found))
    return starts, is_open
