"""JSON Lines: an object a line."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfseq.errors import quoted
from tfseq.formats.cells import Places, is_empty
from tfseq.formats.files import File
from tfseq.formats.lines import read_line_blocks
from tfseq.formats.tables.rows import Rows, TableFormat, no_column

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
