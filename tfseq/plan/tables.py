"""The tables that plan steps hand to each other and to the gather."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tfseq.arrays import Array
from tfseq.plan.randomness import Draws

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

    def __len__(self) -> int:
        return len(self.example)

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


@dataclass(frozen=True, eq=False)
class Shapes:
    """For each batch: its rows, each column's steps, and the most segments that a row holds."""

    rows: Array
    widths: Mapping[str, Array]
    places: Array | None = None  # None if segments never share a row
    depths: Mapping[str, Array] = field(default_factory=dict)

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
    needs: tuple[str, ...] = ()  # outputs that are produced by default on its account


class Batching(ABC):
    """Puts items into batches."""

    layout: Layout
    drop_reason = "allow_smaller_final_batch"

    @abstractmethod
    def plan(self, order: Array, draws: Draws | None) -> Plan:
        """Batches of the items at `order`. `draws` is None unless batches are to be shuffled."""

    def steady_count(self) -> int | None:
        """The number of batches that all items make, if their order has no say in it."""
        return None
