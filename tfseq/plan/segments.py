"""The tables that plan steps hand to each other and to the gather."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tfseq.arrays import Array, offsets_of

Index = Array | slice


@dataclass(frozen=True, eq=False)
class Items:
    """What there is to batch, in stored order: whole examples, or ranges of them.

    The mappings are by column name. A column without an entry in `starts` starts at 0.
    """

    example: Array
    lengths: Mapping[str, Array]
    fixed_widths: Mapping[str, int]
    starts: Mapping[str, Array] = field(default_factory=dict)
    depths: Mapping[str, Array] = field(default_factory=dict)  # utterances, of nested columns
    step_sizes: Mapping[str, int] = field(default_factory=dict)  # the numbers in one step
    corpus_size: int = 0
    keys: Any = None  # of the whole corpus, as an Arrow array, if its examples have names

    def __len__(self) -> int:
        return len(self.example)

    def longest(self, names: Iterable[str] | None = None) -> Array:
        """Each item's greatest length in the named columns, or in all."""
        return np.maximum.reduce([self.lengths[name] for name in names or self.lengths])

    def widened(self, context: Mapping[str, tuple[int, int]]) -> Items:
        """The items with so many more steps on the left and the right, by column."""
        starts, lengths = dict(self.starts), dict(self.lengths)
        for name, (left, right) in context.items():
            starts[name] = starts.get(name, np.zeros(len(self), np.int64)) - left
            lengths[name] = lengths[name] + np.int64(left + right)
        return replace(self, starts=starts, lengths=lengths)

    def span(self, name: str, chosen: Array) -> Span:
        """The chosen items' ranges in a column, each at the start of its row."""
        zeros = np.zeros(len(chosen), np.int64)
        start = self.starts[name][chosen] if name in self.starts else zeros
        return Span(start, self.lengths[name][chosen], zeros)


@dataclass(frozen=True, eq=False)
class Span:
    """Each segment's range in its example, which it may overhang, and its step in the row."""

    start: Array
    length: Array
    offset: Array

    def __getitem__(self, chosen: Index) -> Span:
        return Span(self.start[chosen], self.length[chosen], self.offset[chosen])

    def in_turn(self, place: Array) -> Span:
        """The same ranges, each behind the one before it in its row."""
        ahead = offsets_of(self.length)[:-1]
        return replace(self, offset=ahead - ahead[np.arange(len(place)) - place])


@dataclass(frozen=True, eq=False)
class Shapes:
    """For each batch: its rows, each column's steps, and the most segments that a row holds."""

    rows: Array
    widths: Mapping[str, Array]
    places: Array | None = None  # None if segments never share a row
    depths: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def constant(cls, count: int, rows: int, widths: Mapping[str, int], places: int) -> Shapes:
        """So many batches of one shape."""
        each = {name: np.full(count, width) for name, width in widths.items()}
        return cls(np.full(count, rows), each, np.full(count, places))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Index) -> Shapes:
        widths, depths = ({k: v[chosen] for k, v in m.items()} for m in (self.widths, self.depths))
        places = None if self.places is None else self.places[chosen]
        return Shapes(self.rows[chosen], widths, places, depths)


@dataclass(frozen=True, eq=False)
class Segments:
    """What goes where in some batches, which `batch` counts from 0. A row without any is filler."""

    shapes: Shapes
    example: Array
    batch: Array
    row: Array
    place: Array  # among the segments of its row
    spans: Mapping[str, Span]

    def __getitem__(self, chosen: Index) -> Segments:
        columns = (self.example, self.batch, self.row, self.place)
        example, batch, row, place = (column[chosen] for column in columns)
        spans = {name: span[chosen] for name, span in self.spans.items()}
        return Segments(self.shapes, example, batch, row, place, spans)


class Plan(ABC):
    """The batches of one epoch."""

    worker = 0  # whose share of the rows it is
    dropped_frames = 0  # of short batches, where a row is a frame

    @abstractmethod
    def __len__(self) -> int:
        """The number of batches."""

    @abstractmethod
    def _shapes(self) -> Shapes: ...

    @cached_property
    def shapes(self) -> Shapes:
        """The shape of every batch."""
        return self._shapes()

    @abstractmethod
    def segments(self, first: int, stop: int) -> Segments:
        """The segments of batches `first` up to `stop`."""


@dataclass(frozen=True)
class Layout:
    """What holds for all batches of a batching. None stands for a size that varies."""

    rows: int | None = None
    widths: Mapping[str, int] = field(default_factory=dict)
    shares_rows: bool = False
    has_time_axis: bool = True  # False if a row is one step
    needs: tuple[str, ...] = ()  # outputs that are produced by default on its account
