"""The text lists that speech toolkits share, with a key at the start of each line.

The rest of a line is a path, some numbers or, in ESPnet's shape files, an utterance's shape.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, quoted
from tfseq.io.files import File
from tfseq.io.lines import read_lines

_SHAPE_LINE = re.compile(r"\s*(\S+)\s+([0-9]{1,9}(?:\s*,\s*[0-9]{1,9}){0,7})\s*")
_MOST_STEP_SIZE = 2**31


@dataclass(frozen=True, slots=True)
class Entry:
    """A line of a list, which remembers where it came from so that errors can say so."""

    file: File
    line: int
    key: str
    value: str

    def error(self, problem: str) -> DataError:
        """Return an error that names this line."""
        return bad_line(self.file.path, self.line, problem)

    def listed_file(self, path: str, base_dir: str | None) -> File:
        """Return the file at a path on this line. Backslashes separate folders."""
        if path.endswith("|") or path.startswith("|") or path == "-":
            raise self.error(
                f"{quoted(path)} is a shell command or a pipe, which tfseq never runs; "
                "write its output to a file and list that"
            )
        return File(os.path.join(base_dir or "", path.replace("\\", "/")))


def read_entries(files: Iterable[File]) -> Iterator[Entry]:
    """Yield each line that is not blank as a key and a value, which may be empty."""
    for file in files:
        for number, line in read_lines(file):
            if fields := line.split(maxsplit=1):
                yield Entry(file, number, fields[0], "".join(fields[1:]).strip())


def without_repeats(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield the entries, and raise an error at the first whose key has come before."""
    seen: dict[str, tuple[File, int]] = {}
    for entry in entries:
        if entry.key in seen:
            file, line = seen[entry.key]
            where = f"line {line}" if file == entry.file else f"line {line} of {file}"
            raise entry.error(f"the key {quoted(entry.key)} repeats {where}")
        seen[entry.key] = entry.file, entry.line
        yield entry


def split_brackets(text: str) -> tuple[str, str | None]:
    """Split `path[range]` into the path and the range, which is None if there are no brackets."""
    if text.endswith("]") and "[" in text:
        path, _, bracketed = text[:-1].rpartition("[")
        return path, bracketed
    return text, None


def key_array(keys: Iterable[str]) -> pa.Array:
    """Return the keys in the form in which a column holds them."""
    return pa.array(keys, pa.large_string())


@dataclass(frozen=True, eq=False)
class ShapeTable:
    """A shape file: for each id, its length and the product of its other axes."""

    file: File
    ids: list[str]
    lengths: Array
    step_sizes: Array
    first_odd_line: int | None  # The first line whose other axes differ from those of line 1.

    def places_of(self, keys: pa.Array) -> Array:
        """Return each key's position in the table. The table may have further ids."""
        places = np.asarray(pc.index_in(keys, value_set=key_array(self.ids)).fill_null(-1))
        if (missing := np.flatnonzero(places < 0)).size:
            raise DataError(f"{self.file} lacks the key {quoted(keys[int(missing[0])].as_py())}")
        return places

    def lengths_of(self, keys: pa.Array) -> Array:
        """Return the length that the table gives each key."""
        return self.lengths[self.places_of(keys)]

    def in_order_of(self, other: ShapeTable) -> ShapeTable:
        """Return this table in the order of another, which must have the same ids."""
        places = {key: place for place, key in enumerate(self.ids)}
        if unshared := places.keys() ^ set(other.ids):
            key = min(unshared)
            has, lacks = (self, other) if key in places else (other, self)
            line = has.ids.index(key) + 1
            raise bad_line(has.file.path, line, f"{lacks.file} lacks {quoted(key)}")
        order = [places[key] for key in other.ids]
        lengths, step_sizes = self.lengths[order], self.step_sizes[order]
        return replace(self, ids=other.ids, lengths=lengths, step_sizes=step_sizes)


def read_shapes(file: File) -> ShapeTable:
    """Read a shape file, whose lines are like `utt1 412,80`."""
    line_of: dict[str, int] = {}
    lengths, step_sizes = [], []
    first_axes = first_odd_line = None
    for number, line in read_lines(file):
        if not (match := _SHAPE_LINE.fullmatch(line)):
            raise bad_line(file.path, number, f"{quoted(line)} is not like 'utt1 412,80'")
        key, shape = match.groups()
        if key in line_of:
            raise bad_line(file.path, number, f"the id {quoted(key)} repeats line {line_of[key]}")
        line_of[key] = number
        length, *axes = map(int, shape.split(","))
        if math.prod(axes) > _MOST_STEP_SIZE:
            raise bad_line(file.path, number, f"a step has more than {_MOST_STEP_SIZE} values")
        lengths.append(length)
        step_sizes.append(math.prod(axes))
        if first_axes is None:
            first_axes = axes
        elif axes != first_axes and first_odd_line is None:
            first_odd_line = number
    if not line_of:
        raise DataError(f"{file}: the shape file is empty")
    return ShapeTable(file, list(line_of), np.array(lengths), np.array(step_sizes), first_odd_line)
