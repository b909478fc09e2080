"""Reading JSON Lines, and files that are one JSON array of objects."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfseq.errors import DataError, bad_line, quoted
from tfseq.io.files import File, FilePart
from tfseq.io.lines import NOT_UTF8, read_chunks, read_line_blocks
from tfseq.sources.tables.cells import Places, RawCells, Rows, TableFormat, is_empty, no_column
from tfseq.sources.tables.shapes import MORE_DIGITS_THAN_FLOAT64, WrittenFloat

JsonObject = dict[str, Any]

_ARROW_TYPES = {
    str: pa.large_string(),
    int: pa.int64(),
    bool: pa.bool_(),
    WrittenFloat: pa.float64(),
    float: pa.float64(),  # NaN and Infinity
}
_LEAST_WITH_EXPONENT = 1e10  # Arrow spells a float64 this large as 1e+10, even if it is whole
_JSON = json.JSONDecoder(parse_float=WrittenFloat.parse)
_ONE_OBJECT_A_LINE = "JSON Lines has one whole object on each line"
_TOO_LONG_OR_DEEP = "a number is too long, or the nesting too deep"
_ABSENT = object()

_BLOCK_SIZE = 1 << 20
_BLANKS = re.compile(r"[ \t\r\n]*")


def read_json(file: File, table_format: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Read an array of objects, or else JSON Lines, which is often named .json too."""
    read = _read_array if holds_array(file) else read_json_lines
    return read(file, table_format, columns)


def holds_array(file: File) -> bool:
    """Return True if a file starts as a JSON array does."""
    return file.head(4096).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def read_json_lines(
    file: File, table_format: TableFormat, columns: Sequence[str]
) -> Iterator[Rows]:
    """Read one object from each line that is not blank. A key that an object lacks is null.

    A column that no object of the first block has is an error.
    """
    is_first_block = not isinstance(file, FilePart)
    for block in read_line_blocks([file], table_format.max_line_bytes):
        lines = pc.ascii_trim_whitespace(block.strings())
        filled = np.flatnonzero(~is_empty(lines))
        if not len(filled):
            continue
        lines = lines.take(filled)
        places = Places(file.path, block.first_line + filled)
        first = _parse_object(lines[0].as_py(), places, 0)
        types = {name: _arrow_type(first.get(name)) for name in columns}
        by_name = _parse_with_arrow(block.data, lines, types, places)
        if by_name is None:
            objects = [_parse_object(line, places, i) for i, line in enumerate(lines.to_pylist())]
            if is_first_block:
                _require_columns(file, objects, columns)
            by_name = _rows_of(objects, columns, places)
        is_first_block = False
        yield by_name


def first_objects(file: File, table_format: TableFormat) -> list[JsonObject]:
    """Return the whole objects of about the first megabyte."""
    if table_format.name == "json" and holds_array(file):
        with closing(_ArrayParser(file, table_format.max_line_bytes)) as parser:
            return next(parser.blocks(), [])
    for block in read_line_blocks([file], table_format.max_line_bytes):
        places = Places(file.path, block.first_line + np.arange(len(block)))
        lines = [line.strip() for line in block.lines()]
        if any(lines):
            return [_parse_object(line, places, i) for i, line in enumerate(lines) if line]
    return []


def _arrow_type(value: object) -> pa.DataType | None:
    """Return the type as which Arrow can parse values like this one, if there is one."""
    if isinstance(value, list) and value and type(value[0]) in (str, int):
        return pa.list_(_ARROW_TYPES[type(value[0])])
    return _ARROW_TYPES.get(type(value))


def _parse_with_arrow(
    data: bytes, lines: pa.Array, types: dict[str, pa.DataType | None], places: Places
) -> Rows | None:
    """Parse a block of JSON Lines quickly, or return None if Python has to.

    Arrow takes only values of one type in a column, and cannot say on which line it fails.
    """
    is_flat = all(kind is not None and "." not in name for name, kind in types.items())
    if not (is_flat and pc.all(pc.starts_with(lines, "{")).as_py()):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data)),
            pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    if any(_may_differ_from_written(values, lines) for values in table.columns):
        return None
    return {name: RawCells(table[name].combine_chunks(), places, quoted(name)) for name in types}


def _may_differ_from_written(values: pa.ChunkedArray, lines: pa.Array) -> bool:
    """Return True if reading these values from `lines` as floats may have changed their digits."""
    if not pa.types.is_floating(values.type):
        return False
    is_large = pc.greater_equal(pc.abs(values), _LEAST_WITH_EXPONENT)
    is_long = pc.match_substring_regex(lines, MORE_DIGITS_THAN_FLOAT64)
    return bool(pc.any(is_large).as_py() or pc.any(is_long).as_py())


def _parse_object(line: str, places: Places, index: int) -> JsonObject:
    try:
        row = _JSON.decode(line)
    except (ValueError, RecursionError) as error:
        problem = f"invalid JSON ({getattr(error, 'msg', _TOO_LONG_OR_DEEP)})"
    else:
        if isinstance(row, dict):
            return row
        problem = f"{quoted(line)} is no object"
    advice = _ONE_OBJECT_A_LINE
    if line.startswith(("#", "//", "/*", "```")):
        advice = "JSON has no comments or Markdown fences, so remove this line"
    elif line.startswith("["):
        advice += ". For an array of objects, set 'file_format' to 'json'"
    elif line == "{":
        advice += ", and a 'json' file is one array of objects, with no object around it"
    raise places.error(index, f"{problem}; {advice}")


def _require_columns(file: File, objects: list[JsonObject], columns: Sequence[str]) -> None:
    for name in columns:
        if all(look_up(row, name, _ABSENT) is _ABSENT for row in objects):
            names = [
                f"{outer}.{inner}"
                for outer, value in objects[0].items()
                if isinstance(value, dict)
                for inner in value
            ]
            raise no_column(file, [*names, *objects[0]], name)


def _rows_of(objects: list[JsonObject], columns: Sequence[str], places: Places) -> Rows:
    return {
        name: RawCells([look_up(row, name, None) for row in objects], places, quoted(name))
        for name in columns
    }


def look_up(value: object, path: str, default: object) -> object:
    """Return what a key names, or a path of keys and indices such as "answers.0.text"."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return default
    if path in value:
        return value[path]
    for key, inner in value.items():
        if path.startswith(f"{key}."):
            found = look_up(inner, path.removeprefix(f"{key}."), _ABSENT)
            if found is not _ABSENT:
                return found
    return default


def _read_array(file: File, table_format: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Read an array's objects a block at a time. They are numbered from 1, whatever their lines."""
    first = 1
    with closing(_ArrayParser(file, table_format.max_line_bytes)) as parser:
        for objects in parser.blocks():
            if first == 1:
                _require_columns(file, objects, columns)
            places = Places(file.path, first + np.arange(len(objects)), "element")
            yield _rows_of(objects, columns, places)
            first += len(objects)


class _ArrayParser:
    """Parses an array's elements one by one, holding only a little of the file's text."""

    def __init__(self, file: File, max_element_size: int) -> None:
        self._file = file
        self._max_element_size = max_element_size
        self._chunks = (chunk for chunk in read_chunks(file, _BLOCK_SIZE))
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")()
        self._text = ""
        self._offset = 0  # how far `_text` has been parsed
        self._line = 1  # where `_text` starts
        self._element = 0  # the number of the element that is being parsed

    def close(self) -> None:
        """Close the file."""
        self._chunks.close()

    def blocks(self) -> Iterator[list[JsonObject]]:
        """Yield all objects, about a megabyte at a time."""
        objects: list[JsonObject] = []
        block_size = 0
        self._take("[")
        while not self._take("]"):
            if self._element and not self._take(","):
                is_cut = not self._peek()
                raise self._error("the file is cut short" if is_cut else "',' or ']' must follow")
            if self._peek() == "]":
                raise self._error("JSON allows no comma after the last element")
            self._element += 1
            row, size = self._parse_object()
            objects.append(row)
            block_size += size
            if block_size >= _BLOCK_SIZE:
                yield objects
                objects, block_size = [], 0
        if self._peek():
            problem = "more follows the array's end; the file must be one array of objects"
            raise bad_line(self._file.path, self._line_at(self._offset), problem)
        if objects:
            yield objects

    def _parse_object(self) -> tuple[JsonObject, int]:
        """Return the next element, and its size in characters."""
        if self._peek() != "{":
            found = self._text[self._offset : self._offset + 100]
            raise self._error(f"{quoted(found)} is no object" if found else "the file is cut short")
        limit = self._max_element_size
        too_long = f"is longer than {limit} characters (a dataset's max_line_bytes sets this)"
        while True:
            try:
                row, end = _JSON.raw_decode(self._text, self._offset)
                break
            except json.JSONDecodeError as error:  # the element may just go on in the next chunk
                problem = f"invalid JSON ({error.msg})"
                if len(self._text) - self._offset > limit:
                    raise self._error(f"{problem}, or it {too_long}", error.pos) from None
                if not self._read_more():
                    raise self._error(problem, error.pos) from None
            except (ValueError, RecursionError):
                raise self._error(f"invalid JSON ({_TOO_LONG_OR_DEEP})") from None
        size = end - self._offset
        if size > limit:
            raise self._error(f"it {too_long}")
        self._offset = end
        return row, size

    def _take(self, character: str) -> bool:
        """Pass over `character` if it comes next, and say whether it did."""
        is_next = self._peek() == character
        if is_next:
            self._offset += 1
        return is_next

    def _peek(self) -> str:
        """Pass over blanks, and return the next character, or "" at the end of the file."""
        while True:
            blanks = _BLANKS.match(self._text, self._offset)
            assert blanks is not None
            self._offset = blanks.end()
            if self._offset < len(self._text) or not self._read_more():
                return self._text[self._offset : self._offset + 1]

    def _read_more(self) -> bool:
        """Drop the text that has been parsed, and add a chunk. Return False if none is left."""
        chunk = next(self._chunks, b"")
        try:
            more = self._decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            line = self._line_at(len(self._text)) + error.object.count(b"\n", 0, error.start)
            raise bad_line(self._file.path, line, NOT_UTF8) from None
        if chunk:
            self._line = self._line_at(self._offset)
            self._text = self._text[self._offset :] + more
            self._offset = 0
        return bool(chunk)

    def _line_at(self, offset: int) -> int:
        return self._line + self._text.count("\n", 0, offset)

    def _error(self, problem: str, offset: int | None = None) -> DataError:
        line = self._line_at(self._offset if offset is None else offset)
        return DataError(f"{self._file}, line {line}, element {self._element}: {problem}")
