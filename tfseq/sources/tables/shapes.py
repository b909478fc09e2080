"""What a dataset wants in a column's cells, and the checked conversion of what a reader found."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.errors import DataError, printable, quoted
from tfseq.sources.tables.cells import Cells, RawCells, typed_cells

MORE_DIGITS_THAN_FLOAT64 = r"[1-9](\.?[0-9]){17}"


class Shape(Enum):
    """What one cell holds. The value is how errors call it."""

    TEXT = "a text or a number"  # large_string; a number is spelt out
    INTS = "a list of whole numbers"  # large_list<int64>; false and true are 0 and 1
    TEXTS = "a list of texts"  # large_list<large_string>; whole numbers are spelt out
    ANY = "a value that JSON can hold"  # large_string of JSON, such as a list of messages

    @property
    def arrow_type(self) -> pa.DataType:
        """The type of an array of such cells."""
        if self is Shape.INTS:
            return pa.large_list(pa.int64())
        return pa.large_list(pa.large_string()) if self is Shape.TEXTS else pa.large_string()

    @property
    def empty(self) -> pa.Scalar:
        """What stands in the place of a value that is missing."""
        if self is Shape.TEXT:
            return pa.scalar("", self.arrow_type)
        return pa.scalar("[]" if self is Shape.ANY else [], self.arrow_type)

    def to_python(self, values: pa.Array) -> list[Any]:
        """Return an array of such cells as Python values."""
        cells: list[Any] = values.to_pylist()
        if self is Shape.ANY:
            return [None if cell is None else json.loads(cell) for cell in cells]
        return cells


@dataclass(frozen=True)
class Wanted:
    """A column that a dataset reads."""

    name: str
    shape: Shape = Shape.TEXT
    is_optional: bool = False  # if True, a missing value stays null, and `on_null` does not apply


class WrittenFloat(float):
    """A JSON number with a point or an exponent, which remembers how it was written."""

    written: str

    @classmethod
    def parse(cls, written: str) -> WrittenFloat:
        """Return the number that is spelt `written`."""
        number = cls(written)
        number.written = written
        return number


def cells_of_row(row: object, wanted: Sequence[Wanted]) -> Sequence[object] | None:
    """Return the cells of a row that is given as a Python value, or None if it is no row."""
    if isinstance(row, Mapping) and any(column.name in row for column in wanted):
        return [row.get(column.name) for column in wanted]
    if len(wanted) == 1 or row is None:
        return [row] * len(wanted)
    if isinstance(row, list | tuple | np.ndarray) and len(row) == len(wanted):
        return list(row)
    return None


def row_form(wanted: Sequence[Wanted]) -> str:
    """Return what errors call a row of several columns."""
    names = ", ".join(quoted(column.name) for column in wanted)
    return f"a tuple or a dict of {len(wanted)} values ({names})"


def shaped(raw: RawCells, shape: Shape) -> Cells:
    """Return the cells in a shape. Missing values are null, but no item of a list is."""
    values = raw.values
    if isinstance(values, pa.Array):
        is_json_list = raw.places.unit == "line" and isinstance(values, pa.ListArray)
        if shape is Shape.TEXT and not is_json_list:  # that is the fault of a line, not a column
            return typed_cells(values, raw.places, raw.column_name)
        wants_lists = shape in (Shape.INTS, Shape.TEXTS)
        if wants_lists and (lists := _cast_lists(values, shape)) is not None:
            return Cells(lists, raw.places)
        values = values.to_pylist()
    if shape is Shape.TEXT:
        return _texts(values, raw)
    if shape is Shape.ANY:
        return _as_json(values, raw)
    return _lists(values, raw, shape)


def _cast_lists(values: pa.Array, shape: Shape) -> pa.Array | None:
    """Convert Arrow's lists quickly, or return None if Python has to, or has to find a fault."""
    if not isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return None
    items = values.flatten()
    if isinstance(items, pa.DictionaryArray):
        items = items.dictionary_decode()
    is_text = pa.types.is_string(items.type) or pa.types.is_large_string(items.type)
    is_fitting = is_text if shape is Shape.TEXTS else pa.types.is_boolean(items.type)
    if items.null_count or not (is_fitting or pa.types.is_integer(items.type)):
        return None
    try:
        items = items.cast(shape.arrow_type.value_type)
    except pa.ArrowInvalid:
        return None
    offsets = np.append(0, np.cumsum(pc.list_value_length(values).fill_null(0), dtype=np.int64))
    return pa.LargeListArray.from_arrays(offsets, items, mask=values.is_null())


def _texts(values: Sequence[object], raw: RawCells) -> Cells:
    cells = []
    is_nan = np.zeros(len(values), bool)
    for index, value in enumerate(values):
        if isinstance(value, dict | list):
            raise raw.error(index, "holds a list or an object, not a text or a number")
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float):
            is_nan[index] = math.isnan(value)
        if isinstance(value, WrittenFloat) and not _fits_float64(value):
            value = value.written
        if isinstance(value, bool | float):  # spell them as in the blocks that Arrow parses
            value = pa.scalar(value).cast(pa.string()).as_py()
        if not isinstance(value, str | int | None):
            raise _misfit(raw, index, value, Shape.TEXT)
        cells.append(None if value is None else _encoded(str(value), raw, index))
    strings = pa.array(cells, pa.large_binary()).view(pa.large_string())
    return Cells(strings, raw.places, is_nan=is_nan)


def _fits_float64(number: WrittenFloat) -> bool:
    return abs(number) < 2**53 and not re.search(MORE_DIGITS_THAN_FLOAT64, number.written)


def _lists(values: Sequence[object], raw: RawCells, shape: Shape) -> Cells:
    cells: list[list[Any] | None] = []
    for index, value in enumerate(values):
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if _is_missing(value):
            cells.append(None)
        elif isinstance(value, list | tuple):
            cells.append(_items(value, raw, index, shape))
        else:
            raise _misfit(raw, index, value, shape)
    return Cells(pa.array(cells, shape.arrow_type), raw.places)


def _items(items: Sequence[Any], raw: RawCells, index: int, shape: Shape) -> list[Any]:
    """Return the checked items of one list."""
    allowed = (int, np.integer, np.bool_) if shape is Shape.INTS else (int, np.integer, str)
    for item in items:
        if not isinstance(item, allowed):
            raise raw.error(index, f"holds {quoted(item)} in what must be {shape.value}")
    if shape is Shape.TEXTS:
        return [_encoded(str(item), raw, index) for item in items]
    numbers = [int(item) for item in items]
    if numbers and not -(2**63) <= min(numbers) <= max(numbers) < 2**63:
        raise raw.error(index, "holds a number that does not fit int64")
    return numbers


def _as_json(values: Sequence[object], raw: RawCells) -> Cells:
    cells = []
    for index, value in enumerate(values):
        try:
            text = json.dumps(value, ensure_ascii=False, default=_from_numpy)
        except (TypeError, ValueError, RecursionError) as error:
            raise raw.error(index, f"is not {Shape.ANY.value} ({printable(error)})") from None
        cells.append(None if _is_missing(value) else _encoded(text, raw, index))
    return Cells(pa.array(cells, pa.large_binary()).view(pa.large_string()), raw.places)


def _from_numpy(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"it holds a value of the type {type(value).__name__}")


def _is_missing(value: object) -> bool:
    """True for None, and for NaN, which pandas writes for whatever is missing."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _encoded(text: str, raw: RawCells, index: int) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise raw.error(index, "holds half of a surrogate pair") from None


def _misfit(raw: RawCells, index: int, value: object, shape: Shape) -> DataError:
    return raw.error(index, f"holds {quoted(value)}, not {shape.value}")
