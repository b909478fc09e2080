"""Labels kept as runs of frames. A frame's address is its sequence's number, then its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, copy_ranges, expand_runs, offsets_of
from tfseq.errors import DataError, bad_line, quoted
from tfseq.io.files import File
from tfseq.io.in_place import RangeReader
from tfseq.io.lines import LineBlock, read_line_blocks
from tfseq.sources.scalars.numbers import PATTERNS

MOST_FRAMES = 2**31 - 1  # lengths in a batch are int32


def addresses(sequence: Array, frame: Array) -> Array:
    """Numbers that rise through each sequence, and from one to the next."""
    return sequence.astype(np.int64) << 32 | frame


@dataclass(frozen=True, eq=False)
class LabelRuns(RangeReader):
    """Each label holds from its address in `starts` up to the next. A run may be empty."""

    starts: Array
    labels: Array

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        first = addresses(sequence, start)
        if length.max() == 1:
            order = np.argsort(first)  # neighbouring searches then share what is in the cache
            out[target[order]] = self.labels[
                np.searchsorted(self.starts, first[order], "right") - 1
            ]
            return
        low = np.searchsorted(self.starts, first, "right") - 1
        owner, place = expand_runs(np.searchsorted(self.starts, first + length) - low)
        run, offsets = low[owner] + place, offsets_of(length)
        begins = offsets[owner] + np.maximum(self.starts[run] - first[owner], 0)
        labels = self.labels[run].repeat(np.diff(begins, append=offsets[-1]))
        copy_ranges(labels, offsets[:-1], length, out, target)


@dataclass(frozen=True, eq=False)
class Marks(RangeReader):
    """Zero but at the addresses `starts`. Of several marks on a frame, the last counts."""

    starts: Array
    marks: Array

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        owner, step = expand_runs(length)
        wanted, places = addresses(sequence, start)[owner] + step, target[owner] + step
        stop = np.searchsorted(self.starts, wanted, "right")
        is_marked = stop > np.searchsorted(self.starts, wanted)
        out[places] = 0
        out[places[is_marked]] = self.marks[stop[is_marked] - 1]


@dataclass(frozen=True, eq=False)
class LabelVectors(RangeReader):
    """Each label of `ids` as its row of `targets`, or without those as a one-hot vector."""

    ids: RangeReader
    targets: Array | None

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        owner, step = expand_runs(length)
        ids, places = np.empty(len(step), np.int32), target[owner] + step
        self.ids.read(sequence, start, length, ids, offsets_of(length)[:-1])
        if self.targets is None:
            out[places] = 0
            out[places, ids] = 1
        else:
            out[places] = self.targets[ids]


_HEADER = "#!MLF!#"

_STATE, _ID, _UNIT, _WORD = 2, 3, 4, 6  # columns


@dataclass(frozen=True, eq=False)
class MlfOptions:
    """How columns become numbers. Without `states` the class id is the fourth column."""

    period: int
    time_unit: str  # "auto", "100ns" or "frames"
    num_classes: int | None
    states: Mapping[str, int] | None
    units: Mapping[str, int] | None
    words: Mapping[str, int] | None


def read_mlfs(files: Sequence[File], options: MlfOptions) -> Iterator[tuple[str, Array]]:
    """Pieces of these arrays, in which entries are numbered through all files:

    - for each segment, the address in `starts` and the `class_ids`;
    - `phone_starts` and `phones`, `word_starts` and `words`, whose values are ids plus one;
    - for each entry its `frames`, its name's `line`, and that name and a line feed in `names`;
    - for each file, how many `entries` have ended with it, and its `frameless` segments.
    """
    entries = 0
    for file in files:
        parser = _Parser(options, entries)
        for block in read_line_blocks([file]):
            yield from parser.parse(_Lines.of(block)).items()
        if parser.last_line is None:
            raise DataError(f"{file}: the file is empty")
        if parser.is_in_entry:
            raise bad_line(
                file.path, parser.last_line, "the file ends inside an entry, with no '.'"
            )
        entries = parser.entries
        yield from (("entries", np.array([entries])), ("frameless", np.array([parser.frameless])))


@dataclass(frozen=True, eq=False)
class _Lines:
    """Some lines of a block, with the fields of them all in `fields`."""

    block: LineBlock
    texts: Any
    fields: Any
    bounds: Array
    rows: Array

    @classmethod
    def of(cls, block: LineBlock) -> _Lines:
        texts = pc.utf8_trim(block.strings(), " \t\r\n\ufeff")  # joined files have inner marks
        split, rows = pc.ascii_split_whitespace(texts), np.flatnonzero(pc.binary_length(texts))
        return cls(block, texts, split.values, np.asarray(split.offsets), rows)

    def __getitem__(self, chosen: Any) -> _Lines:
        return _Lines(self.block, self.texts, self.fields, self.bounds, self.rows[chosen])

    def widths(self) -> Array:
        return self.bounds[self.rows + 1] - self.bounds[self.rows]

    def equal(self, text: str) -> Array:
        return np.asarray(pc.equal(self.texts, text))[self.rows]

    def column(self, index: int) -> Any:
        return self.fields.take(self.bounds[self.rows] + index)

    def refuse(self, is_bad: Array, problem: str) -> None:
        for row in self.rows[is_bad][:1].tolist():
            raise self.block.error(row, f"{quoted(self.texts[row].as_py())} {problem}")

    def numbers(self, index: int, problem: str) -> Array:
        texts = self.column(index)
        try:
            values = np.asarray(pc.cast(texts, pa.float64()))
        except pa.ArrowInvalid:
            self.refuse(~np.asarray(pc.match_substring_regex(texts, PATTERNS["float32"])), problem)
            raise
        self.refuse(~(values >= 0), problem)
        return values

    def looked_up(self, index: int, table: Mapping[str, int], problem: str) -> Array:
        names = self.column(index).dictionary_encode()
        known = np.array([table.get(name, -1) for name in names.dictionary.to_pylist()], np.int32)
        ids = known[np.asarray(names.indices)]
        self.refuse(ids < 0, problem)
        return ids


class _Parser:
    """One file's state from block to block."""

    def __init__(self, options: MlfOptions, entries: int) -> None:
        self._options, self.entries = options, entries
        self.is_in_entry, self.frameless = False, 0
        self.last_line: int | None = None
        self._unit, self._reached = options.time_unit, 0

    def parse(self, lines: _Lines) -> dict[str, Array]:
        is_header = lines.equal(_HEADER)
        if len(lines.rows):
            if self.last_line is None:
                lines[:1].refuse(~is_header[:1], f"stands where an MLF begins with {_HEADER}")
            self.last_line = lines.block.first_line + int(lines.rows[-1])
        lines = lines[~is_header]
        is_end = lines.equal(".")
        is_outside = np.append(not self.is_in_entry, is_end)
        is_name, is_segment = is_outside[:-1], ~is_outside[:-1] & ~is_end
        names = self._names(lines[is_name])
        segments = lines[is_segment]
        # Each line's last frame so far; at a name that is 0, so a segment starts at the one before.
        reached = np.append(self._reached, np.zeros(len(is_end), np.int64))
        starts, ends = self._frames(segments)
        reached[1:][is_segment] = ends
        segments.refuse(
            starts != reached[:-1][is_segment],
            f"leaves a gap or overlaps (times read as {self._unit}); segments must touch, from 0",
        )
        places = addresses(self.entries + np.cumsum(is_end)[is_segment], starts)
        self.is_in_entry, self._reached = not is_outside[-1], int(reached[-1])
        self.entries += int(is_end.sum())
        self.frameless += int((starts == ends).sum())
        return {
            "starts": places,
            "class_ids": self._class_ids(segments),
            **self._marks(segments, places),
            "frames": reached[:-1][is_end],
            "line": lines.rows[is_name] + lines.block.first_line,
            "names": names,
        }

    def _names(self, lines: _Lines) -> Array:
        texts = lines.texts.take(lines.rows)
        is_name = np.asarray(pc.match_substring_regex(texts, r'^("[^"]+"|[^"\s]+)$'))
        lines.refuse(~is_name | lines.equal("."), "stands where an entry's name should")
        joined = "".join(name.strip('"') + "\n" for name in texts.to_pylist())
        return np.frombuffer(joined.encode(), np.uint8)

    def _frames(self, lines: _Lines) -> tuple[Array, Array]:
        problem = "is neither a segment, 'start end label', nor the '.' that ends an entry"
        lines.refuse(lines.widths() <= _STATE, problem)
        times, period = np.array([lines.numbers(i, problem) for i in (0, 1)]), self._options.period
        lines.refuse(times[1] < times[0], "ends before it starts")
        if self._unit == "auto" and (is_filled := times[1] > times[0]).any():
            is_long = times[1, is_filled] >= times[0, is_filled] + period / 2
            self._unit = "100ns" if 2 * is_long.sum() >= len(is_long) else "frames"
        frames = np.floor(times / period + 0.5) if self._unit == "100ns" else times
        lines.refuse(frames[1] > MOST_FRAMES, f"ends after the limit of {MOST_FRAMES} frames")
        lines.refuse((frames % 1).any(axis=0), "has times that are neither frames nor 100 ns units")
        return frames[0].astype(np.int64), frames[1].astype(np.int64)

    def _class_ids(self, lines: _Lines) -> Array:
        states, limit = self._options.states, self._options.num_classes or MOST_FRAMES
        if states is None:
            problem = "is not 'start end name id', which it must be without a 'state_list_file'"
            lines.refuse(lines.widths() != _ID + 1, problem)
            ids = lines.numbers(_ID, problem)
            lines.refuse(ids != np.floor(ids), problem)
        else:
            ids = lines.looked_up(_STATE, states, "has a label that is not in the state list")
        lines.refuse(ids >= limit, f"has a class id that is not below 'num_classes' ({limit})")
        return ids.astype(np.int32)

    def _marks(self, lines: _Lines, places: Array) -> dict[str, Array]:
        units, words, widths = self._options.units, self._options.words, lines.widths()
        has_unit, has_word = widths > _UNIT, (widths > _WORD) & (words is not None)
        phones = np.zeros(has_unit.sum(), np.int32)
        if units is not None:
            phones = lines[has_unit].looked_up(_UNIT, units, "has a unit that the tying file lacks")
        ids = lines[has_word].looked_up(_WORD, words or {}, "has a word that the unigram lacks")
        return {
            "phone_starts": places[has_unit],
            "phones": phones + 1,
            "word_starts": places[has_word],
            "words": ids + 1,
        }
