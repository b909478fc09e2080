"""The tables that plan steps hand to each other and to the gather.

`Items` go into a batching and a `Plan` comes out. A plan describes its batches as `Segments`:
a segment is a range of one example, together with the batch and row that it is copied to.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, run_maxima, sums_by
from tfseq.errors import DataError, printable

if TYPE_CHECKING:
    import pyarrow as pa

Index = Array | slice

# The outputs with which a model tells apart the examples that share a row.
PACKED_NEEDS = ("segment_ids", "positions")
SLOT_NEEDS = ("mask", "reset")


@dataclass(frozen=True, eq=False)
class Items:
    """What there is to batch, in stored order: whole examples, or chunks of them.

    Each array has an element for each item, and each mapping is keyed by column name.
    """

    example: Array  # the item's example in the corpus
    lengths: Mapping[str, Array]
    fixed_widths: Mapping[str, int]  # of the columns that are always padded to one width
    starts: Mapping[str, Array] = field(default_factory=dict)  # 0 in a column without an entry
    depths: Mapping[str, Array] = field(default_factory=dict)  # the utterances in nested columns
    step_sizes: Mapping[str, int] = field(default_factory=dict)  # how many numbers one step holds
    corpus_size: int = 0
    keys: pa.Array | None = None  # the names of all examples in the corpus, if they have names
    counts: Array | None = None  # in a histogram, the examples that each item stands for

    def __len__(self) -> int:
        return len(self.example)

    def total(self, values: Array | None = None) -> int:
        """Return the sum of a value for each item, or their number. It heeds `counts`."""
        if values is None:
            return len(self) if self.counts is None else int(self.counts.sum())
        return int((values if self.counts is None else values * self.counts).sum(dtype=np.int64))

    def count_by(self, groups: Array, count: int) -> Array:
        """Return the items in each of `count` groups, given each one's group. It heeds `counts`."""
        if self.counts is None:
            return np.bincount(groups, minlength=count)
        return sums_by(groups, self.counts, count)

    def taken(self, chosen: Index) -> Items:
        """Return some of the items."""
        lengths, starts, depths = (
            {name: values[chosen] for name, values in by_column.items()}
            for by_column in (self.lengths, self.starts, self.depths)
        )
        counts = None if self.counts is None else self.counts[chosen]
        example = self.example[chosen]
        return replace(
            self, example=example, lengths=lengths, starts=starts, depths=depths, counts=counts
        )

    def longest(self, names: Iterable[str] | None = None) -> Array:
        """Return each item's greatest length in the named columns, or in all of them."""
        return np.maximum.reduce([self.lengths[name] for name in names or self.lengths])

    def equal_lengths(self, step: str) -> Array:
        """Return the lengths, for a step that needs all columns to agree on them."""
        first, *others = self.lengths.values()
        for other in others:
            if (differs := other != first).any():
                culprit = self._describe_first(differs)
                raise DataError(f"Hparam {step} needs datasets of equal lengths, but {culprit}")
        return first.astype(np.int64)

    def oversized_error(self, is_oversized: Array, limit: str) -> DataError:
        """Return the error for the items that fit no batch under the hparam `limit`."""
        return DataError(
            f"Hparam {limit} is too small for {self.total(is_oversized)} examples; "
            f"{self._describe_first(is_oversized)}. Raise it, set max_seq_length, or set "
            "'batching.oversized' to 'drop'."
        )

    def widened(self, context: Mapping[str, tuple[int, int]]) -> Items:
        """Return the items with (left, right) more steps in each column that `context` names."""
        starts, lengths = dict(self.starts), dict(self.lengths)
        for name, (left, right) in context.items():
            starts[name] = starts.get(name, np.zeros(len(self), np.int64)) - left
            lengths[name] = lengths[name] + np.int64(left + right)
        return replace(self, starts=starts, lengths=lengths)

    def span(self, name: str, chosen: Array) -> Span:
        """Return the chosen items' ranges in a column, each placed at the start of its row."""
        zeros = np.zeros(len(chosen), np.int64)
        start = self.starts[name][chosen] if name in self.starts else zeros
        return Span(start, self.lengths[name][chosen], zeros)

    def _describe_first(self, mask: Array) -> str:
        item = int(mask.argmax())
        lengths = printable({name: int(column[item]) for name, column in self.lengths.items()})
        return f"example {self.example[item]} (counted from 0) has the lengths {lengths}"


class Plan(ABC):
    """The batches of one epoch."""

    worker = 0  # the worker whose share of the rows this is
    dropped_frames = 0  # where a row is a frame: those that were dropped with short batches

    def __len__(self) -> int:
        """Return the number of batches. Override this if it is known without the shapes."""
        return len(self.shapes)

    @cached_property
    def shapes(self) -> Shapes:
        """The shape of every batch."""
        return self._shapes()

    def outline(self, first: int, stop: int) -> Shapes:
        """Return shapes by which to group these batches into blocks. They may be estimates."""
        return self.shapes[first:stop]

    @abstractmethod
    def _shapes(self) -> Shapes: ...

    @abstractmethod
    def segments(self, first: int, stop: int) -> Segments:
        """Return the segments of the batches from `first` up to, but not including, `stop`."""


@dataclass(frozen=True, eq=False)
class Segments:
    """What goes where in some consecutive batches. A row that has no segment is filler."""

    shapes: Shapes  # one for each batch; the fields below have an element for each segment
    example: Array
    batch: Array  # counted from the first of these batches
    row: Array
    place: Array  # 0 for the first segment of a row, 1 for the second, and so on
    spans: Mapping[str, Span]  # by column

    def __getitem__(self, chosen: Index) -> Segments:
        arrays = (self.example, self.batch, self.row, self.place)
        example, batch, row, place = (array[chosen] for array in arrays)
        spans = {name: span[chosen] for name, span in self.spans.items()}
        return Segments(self.shapes, example, batch, row, place, spans)


@dataclass(frozen=True, eq=False)
class Span:
    """Each segment's range in one column. With context, a range may overhang its example."""

    start: Array  # the first step in the example
    length: Array
    offset: Array  # the first step in the row
    speed: Array | None = None  # if given, `start` and `length` count samples at this speed

    def __getitem__(self, chosen: Index) -> Span:
        speed = None if self.speed is None else self.speed[chosen]
        return Span(self.start[chosen], self.length[chosen], self.offset[chosen], speed)

    def end_to_end(self, place: Array) -> Span:
        """Return the same ranges, each placed right behind the one before it in its row."""
        ahead = offsets_of(self.length)[:-1]
        first_of_row = np.arange(len(place)) - place
        return replace(self, offset=ahead - ahead[first_of_row])


@dataclass(frozen=True, eq=False)
class Shapes:
    """The sizes of some batches. Each array has an element for each batch."""

    rows: Array
    widths: Mapping[str, Array]  # the steps in a row, by column
    places: Array | None = None  # the most segments in a row; None if they never share one
    depths: Mapping[str, Array] = field(default_factory=dict)  # the utterances in nested columns

    @classmethod
    def constant(cls, count: int, rows: int, widths: Mapping[str, int], places: int) -> Shapes:
        """Return the shapes of `count` batches that are all alike."""
        repeated = {name: np.full(count, width) for name, width in widths.items()}
        return cls(np.full(count, rows), repeated, np.full(count, places))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Index) -> Shapes:
        widths = {name: width[chosen] for name, width in self.widths.items()}
        depths = {name: depth[chosen] for name, depth in self.depths.items()}
        places = None if self.places is None else self.places[chosen]
        return Shapes(self.rows[chosen], widths, places, depths)


@dataclass(frozen=True)
class Layout:
    """What holds for all batches of a batching."""

    rows: int | None = None  # None if it varies
    widths: Mapping[str, int] = field(default_factory=dict)  # of the columns where it never varies
    shares_rows: bool = False  # True if a row may hold several segments
    overlaps: bool = False  # True if a row's last step is also the first of another row
    has_time_axis: bool = True  # False if a row is one step
    needs: tuple[str, ...] = ()  # the outputs that this batching adds to the default ones
    mixed_frames: int | None = None  # if rows are frames: how many are shuffled among each other
    workers: int = 1  # among how many the rows of each planned batch are divided


@dataclass(eq=False, repr=False)
class RowPlan(Plan):
    """The plan of any batching that gives each item a row to itself.

    `bounds` cuts `members`, which are indices into `items`, into runs. Batch `i` is the run
    `played[i]`; a run that is not listed there is dropped. `adjust` may enlarge the runs' shapes.
    """

    items: Items
    members: Array
    bounds: Array
    played: Array
    adjust: Callable[[Shapes], Shapes] | None = None

    def __len__(self) -> int:
        return len(self.played)

    def _shapes(self) -> Shapes:
        rows = np.diff(self.bounds)
        widths = {}
        for name, lengths in self.items.lengths.items():
            if name in self.items.fixed_widths:
                widths[name] = np.full(len(rows), self.items.fixed_widths[name])
            else:
                widths[name] = run_maxima(lengths[self.members], self.bounds)
        depths = {
            name: run_maxima(counts[self.members], self.bounds)
            for name, counts in self.items.depths.items()
        }
        shapes = Shapes(rows, widths, depths=depths)
        return (self.adjust(shapes) if self.adjust else shapes)[self.played]

    def segments(self, first: int, stop: int) -> Segments:
        runs = self.played[first:stop]
        firsts = self.bounds[runs]
        batch, row = expand_runs(self.bounds[runs + 1] - firsts)
        chosen = self.members[firsts[batch] + row]
        spans = {name: self.items.span(name, chosen) for name in self.items.lengths}
        example = self.items.example[chosen]
        return Segments(self.shapes[first:stop], example, batch, row, np.zeros_like(row), spans)
