"""What the lists of speech toolkits share: a key on each line, and paths to other files."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, printable, quoted
from tfseq.io.files import File
from tfseq.io.lines import read_lines


@dataclass(frozen=True, slots=True)
class Entry:
    """A line of a list."""

    file: File
    line: int
    key: str
    value: str

    def error(self, problem: str) -> DataError:
        """The error for this line."""
        return bad_line(self.file.path, self.line, problem)

    def listed_file(self, path: str, base_dir: str | None) -> File:
        """A file that the line names. Backslashes separate folders; a command is refused."""
        if path.endswith("|") or path.startswith("|") or path == "-":
            raise self.error(
                f"{quoted(path)} is a shell command or a pipe, which tfseq never runs; "
                "write its output to a file and list that"
            )
        return File(os.path.join(base_dir or "", path.replace("\\", "/")))


def read_entries(files: Iterable[File]) -> Iterator[Entry]:
    """Lines of a key, whitespace and a value, which may be empty. Blank lines are passed over."""
    for file in files:
        for number, line in read_lines(file):
            if fields := line.split(maxsplit=1):
                yield Entry(file, number, fields[0], "".join(fields[1:]).strip())


def without_repeats(entries: Iterable[Entry]) -> Iterator[Entry]:
    """The entries, of which no two may have one key."""
    seen: dict[str, tuple[File, int]] = {}
    for entry in entries:
        if entry.key in seen:
            file, line = seen[entry.key]
            where = f"line {line}" + f" of {printable(file.path)}" * (file != entry.file)
            raise entry.error(f"the key {quoted(entry.key)} repeats {where}")
        seen[entry.key] = entry.file, entry.line
        yield entry


def key_array(keys: Iterable[str]) -> Any:
    """Keys as a column holds them."""
    return pa.array(keys, pa.large_string())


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
