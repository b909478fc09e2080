"""Parsing master label files (MLFs), a block of lines at a time.

An MLF begins with `#!MLF!#`. An entry is a line with an utterance's name, a line for each segment,
and a line with a single dot. A segment is `start end state`, and further columns may follow.

Labels are kept as segments and not frame by frame. A segment is found by the *address* of its
first frame, which has the entry's number in its high 32 bits and the frame's in its low ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, quoted
from tfseq.io.files import File
from tfseq.io.lines import LineBlock, read_line_blocks
from tfseq.sources.scalars.numbers import PATTERNS

_MOST_FRAMES = 2**31 - 1  # Lengths in a batch are int32.

_HEADER = "#!MLF!#"

# The columns of a segment, counted from 0. The fourth is a class id only without a state list.
_STATE, _ID, _UNIT, _WORD = 2, 3, 4, 6


@dataclass(frozen=True, eq=False)
class MlfOptions:
    """How the columns of a segment become numbers."""

    period: int  # The time from one frame to the next, in units of 100 ns.
    time_unit: str  # "auto", "100ns" or "frames"
    num_classes: int | None
    states: Mapping[str, int] | None
    units: Mapping[str, int] | None
    words: Mapping[str, int] | None


def read_mlfs(files: Sequence[File], options: MlfOptions) -> Iterator[tuple[str, Array]]:
    """Parse the files, and yield pieces of named arrays. Entries are numbered through all files.

    - For each segment, `starts` has its address and `class_ids` its label.
    - For each segment that begins a phone, `phone_starts` has its address and `phones` the HMM's
      index plus one. `word_starts` and `words` do the same for words.
    - For each entry, `frames` has its length and `line` the line of its name. `names` has the
      names in UTF-8, each followed by a line feed.
    - For each file, `entries` counts the entries up to its end, and `frameless` its segments that
      cover no frame.
    """
    entries = 0
    for file in files:
        parser = _Parser(options, entries)
        for block in read_line_blocks([file]):
            yield from parser.parse(_Lines.of(block)).items()
        if parser.last_line is None:
            raise DataError(f"{file}: the file is empty")
        if parser.is_in_entry:
            problem = "the file ends inside an entry, with no '.'"
            raise bad_line(file.path, parser.last_line, problem)
        entries = parser.entries
        yield "entries", np.array([entries])
        yield "frameless", np.array([parser.frameless])


def addresses(sequence: Array, frame: Array) -> Array:
    """Return the frames' addresses, which rise through each entry and from one to the next."""
    return (sequence.astype(np.int64) << 32) | frame


@dataclass(frozen=True, eq=False)
class _Lines:
    """A selection of a block's lines, split into fields. Indexing selects among them."""

    block: LineBlock
    texts: pa.Array  # Every line of the block, selected or not.
    fields: pa.Array  # The fields of every line, end to end.
    bounds: Array  # Line `i` has the fields from `bounds[i]` up to `bounds[i + 1]`.
    rows: Array  # The lines that are selected.

    @classmethod
    def of(cls, block: LineBlock) -> _Lines:
        """Select the lines that are not blank."""
        # Files that were joined end to end may have byte-order marks inside.
        texts = pc.utf8_trim(block.strings(), " \t\r\n\ufeff")
        split = pc.ascii_split_whitespace(texts)
        rows = np.flatnonzero(pc.binary_length(texts))
        return cls(block, texts, split.values, np.asarray(split.offsets), rows)

    def __getitem__(self, chosen: Array | slice) -> _Lines:
        return _Lines(self.block, self.texts, self.fields, self.bounds, self.rows[chosen])

    def widths(self) -> Array:
        """Return the number of fields on each line."""
        return self.bounds[self.rows + 1] - self.bounds[self.rows]

    def equal(self, text: str) -> Array:
        """Return for each line whether it is exactly `text`."""
        return np.asarray(pc.equal(self.texts, text))[self.rows]

    def column(self, index: int) -> pa.Array:
        """Return one field of each line. All lines must have it."""
        return self.fields.take(self.bounds[self.rows] + index)

    def refuse(self, is_bad: Array, problem: str) -> None:
        """Raise an error that quotes the first bad line, if there is one."""
        if is_bad.any():
            row = int(self.rows[is_bad.argmax()])
            raise self.block.error(row, f"{quoted(self.texts[row].as_py())} {problem}")

    def numbers(self, index: int, problem: str) -> Array:
        """Parse a column of numbers that may not be negative."""
        texts = self.column(index)
        try:
            values = np.asarray(pc.cast(texts, pa.float64()))
        except pa.ArrowInvalid:
            self.refuse(~np.asarray(pc.match_substring_regex(texts, PATTERNS["float32"])), problem)
            raise
        self.refuse(~(values >= 0), problem)
        return values

    def looked_up(self, index: int, table: Mapping[str, int], problem: str) -> Array:
        """Return the id that `table` gives each name in a column."""
        names = self.column(index).dictionary_encode()
        known = np.array([table.get(name, -1) for name in names.dictionary.to_pylist()], np.int32)
        ids = known[np.asarray(names.indices)]
        self.refuse(ids < 0, problem)
        return ids


class _Parser:
    """Parses one file, and carries its state from each block of lines to the next."""

    def __init__(self, options: MlfOptions, entries: int) -> None:
        self.entries = entries  # How many have ended, in this file and those before it.
        self.is_in_entry = False
        self.frameless = 0
        self.last_line: int | None = None  # The last line so far that is not blank.
        self._options = options
        self._time_unit = options.time_unit  # The first segments that have a length settle "auto".
        self._reached = 0  # The frame at which the open entry's next segment has to start.

    def parse(self, lines: _Lines) -> dict[str, Array]:
        """Return a block's pieces of the arrays that `read_mlfs` describes."""
        is_header = lines.equal(_HEADER)
        if len(lines.rows):
            if self.last_line is None:
                lines[:1].refuse(~is_header[:1], f"stands where an MLF begins with {_HEADER}")
            self.last_line = lines.block.first_line + int(lines.rows[-1])
        lines = lines[~is_header]  # Files that were joined end to end repeat the header.

        # `is_outside` and `reached` hold the state before each line, and then after the last.
        is_end = lines.equal(".")
        is_outside = np.append(not self.is_in_entry, is_end)
        is_name = is_outside[:-1]
        is_segment = ~is_name & ~is_end
        names = self._names(lines[is_name])
        segments = lines[is_segment]
        # A segment has to start at the frame that the line before it reached. A name reaches 0.
        reached = np.append(self._reached, np.zeros(len(is_end), np.int64))
        starts, ends = self._frames(segments)
        reached[1:][is_segment] = ends
        problem = f"leaves a gap or overlaps (times read as {self._time_unit})"
        is_apart = starts != reached[:-1][is_segment]
        segments.refuse(is_apart, f"{problem}; segments must touch, from 0")
        places = addresses(self.entries + np.cumsum(is_end)[is_segment], starts)

        self.is_in_entry = not is_outside[-1]
        self._reached = int(reached[-1])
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
        """Return the names without their quotes, in UTF-8 and each followed by a line feed."""
        texts = lines.texts.take(lines.rows)
        is_name = np.asarray(pc.match_substring_regex(texts, r'^("[^"]+"|[^"\s]+)$'))
        lines.refuse(~is_name | lines.equal("."), "stands where an entry's name should")
        joined = "".join(name.strip('"') + "\n" for name in texts.to_pylist())
        return np.frombuffer(joined.encode(), np.uint8)

    def _frames(self, lines: _Lines) -> tuple[Array, Array]:
        """Return the frames at which the segments start, and those at which they end."""
        problem = "is neither a segment, 'start end label', nor the '.' that ends an entry"
        lines.refuse(lines.widths() <= _STATE, problem)
        times = np.array([lines.numbers(0, problem), lines.numbers(1, problem)])
        period = self._options.period
        lines.refuse(times[1] < times[0], "ends before it starts")
        if self._time_unit == "auto" and (is_filled := times[1] > times[0]).any():
            # Times are in 100 ns if at least half of the segments then last half a frame or more.
            is_long = times[1, is_filled] >= times[0, is_filled] + period / 2
            self._time_unit = "100ns" if 2 * is_long.sum() >= len(is_long) else "frames"
        frames = np.floor(times / period + 0.5) if self._time_unit == "100ns" else times
        lines.refuse(frames[1] > _MOST_FRAMES, f"ends after the limit of {_MOST_FRAMES} frames")
        lines.refuse((frames % 1).any(axis=0), "has times that are neither frames nor 100 ns units")
        return frames[0].astype(np.int64), frames[1].astype(np.int64)

    def _class_ids(self, lines: _Lines) -> Array:
        """Return each segment's class id, from the state list or else from the fourth column."""
        states = self._options.states
        limit = self._options.num_classes or _MOST_FRAMES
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
        """Return the starts and ids of phones and words. Ids begin at 1, as 0 means no start."""
        units, words = self._options.units, self._options.words
        has_unit = lines.widths() > _UNIT
        has_word = (lines.widths() > _WORD) & (words is not None)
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
