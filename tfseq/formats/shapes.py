"""ESPnet's shape files: an id and a comma-separated shape on each line, such as `utt1 412,80`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, quoted
from tfseq.formats.files import File
from tfseq.formats.lines import read_lines
from tfseq.formats.lists import key_array

_LINE = re.compile(r"\s*(\S+)\s+([0-9]{1,9}(?:\s*,\s*[0-9]{1,9}){0,7})\s*")
_MOST_STEP_SIZE = 2**31


@dataclass(frozen=True, eq=False)
class ShapeTable:
    """For each id, its length and the product of its other axes."""

    file: File
    ids: list[str]
    lengths: Array
    step_sizes: Array
    first_odd_line: int | None  # whose other axes differ from the first line's

    def places_of(self, keys: Any) -> Array:
        """The entry of each key in an Arrow array. The file may have further ids."""
        places = np.asarray(pc.index_in(keys, value_set=key_array(self.ids)).fill_null(-1))
        for missing in np.flatnonzero(places < 0)[:1].tolist():
            raise DataError(f"{self.file} lacks the key {quoted(keys[missing].as_py())}")
        return places

    def in_order_of(self, other: ShapeTable) -> ShapeTable:
        """The same entries in the order of another file, which must have the same ids."""
        places = {key: place for place, key in enumerate(self.ids)}
        for key in sorted(places.keys() ^ set(other.ids))[:1]:
            has, lacks = (self, other) if key in places else (other, self)
            raise bad_line(
                has.file.path, has.ids.index(key) + 1, f"{lacks.file} lacks {quoted(key)}"
            )
        order = [places[key] for key in other.ids]
        return ShapeTable(
            self.file, other.ids, self.lengths[order], self.step_sizes[order], self.first_odd_line
        )


def read_shapes(file: File) -> ShapeTable:
    """The file's entries in its order."""
    lines: dict[str, int] = {}
    lengths, step_sizes, first_axes, first_odd_line = [], [], None, None
    for number, line in read_lines(file):
        if not (match := _LINE.fullmatch(line)):
            raise bad_line(file.path, number, f"{quoted(line)} is not like 'utt1 412,80'")
        if lines.setdefault(match[1], number) != number:
            raise bad_line(
                file.path, number, f"the id {quoted(match[1])} repeats line {lines[match[1]]}"
            )
        length, *axes = map(int, match[2].split(","))
        if math.prod(axes) > _MOST_STEP_SIZE:
            raise bad_line(file.path, number, f"a step has more than {_MOST_STEP_SIZE} values")
        lengths.append(length)
        step_sizes.append(math.prod(axes))
        first_axes = axes if first_axes is None else first_axes
        first_odd_line = first_odd_line or (number if axes != first_axes else None)
    if not lines:
        raise DataError(f"{file}: the shape file is empty")
    return ShapeTable(file, list(lines), np.array(lengths), np.array(step_sizes), first_odd_line)
