"""Where segments land in the arrays of a block of batches, and filling those arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tfseq.arrays import Array, copy_ranges, offsets_of
from tfseq.corpus.columns import Sequences
from tfseq.plan.segments import Plan, Shapes

T = TypeVar("T")

BLOCK_BYTES = 16 << 20

_SEGMENT_BYTES = 256  # about what placing one takes, which is far more than a frame of text holds

_EARLY_ENDS = [BLOCK_BYTES // 8, BLOCK_BYTES // 2]


@dataclass(frozen=True, eq=False)
class Stacked:
    """One output of several batches, end to end along the first axis of `values`.

    Row `i` of `shapes` holds the leading axes into which batch `i`'s part unfolds.
    """

    values: Array
    shapes: Array


@dataclass(frozen=True, eq=False)
class Runs:
    """Ranges of sequences, each with the position in a stacked output where it starts."""

    shapes: Array
    sequence: Array
    start: Array
    length: Array
    target: Array

    def within(self, low: Any, high: Any) -> Runs:
        """The parts from step `low` up to step `high` of each sequence."""
        start = np.maximum(self.start, low)
        length = np.maximum(np.minimum(self.start + self.length, high) - start, 0)
        return replace(self, start=start, length=length, target=self.target + start - self.start)

    def blank(self, value: Any, dtype: Any, trailing: tuple[int, ...] = ()) -> Array:
        """An output that holds `value` everywhere."""
        return np.full((int(self.shapes.prod(axis=1).sum()), *trailing), value, dtype)

    def paint(self, out: Array, value: Any) -> Stacked:
        """Set every step of every run in `out` to `value`."""
        source = np.full(int(self.length.max(initial=0)), value, out.dtype)
        copy_ranges(source, np.zeros_like(self.target), self.length, out, self.target)
        return Stacked(out, self.shapes)

    def read(self, sequences: Sequences, out: Array | None = None) -> Stacked:
        """The sequences' values with their markers. Steps outside a sequence are padding."""
        values, first, last = sequences.values, sequences.first, sequences.last
        if out is None:
            out = self.blank(sequences.pad, values.dtype, values.shape[1:])
        lengths = sequences.lengths[self.sequence]
        head, tail = int(first is not None), int(last is not None)
        inner = self.within(head, lengths - tail)
        sequences.copy(self.sequence, inner.start - head, inner.length, out, inner.target)
        for marker, targets in self.markers(sequences, lengths):
            out[targets] = marker
        return Stacked(out, self.shapes)

    def markers(self, sequences: Sequences, lengths: Array) -> Iterator[tuple[int, Array]]:
        """Each marker in use, with its positions. `lengths` are those of the runs' sequences."""
        for marker, step in ((sequences.first, 0), (sequences.last, lengths - 1)):
            if marker is not None:
                place = step - self.start
                yield marker, (self.target + place)[(place >= 0) & (place < self.length)]


class Block:
    """Batches `first` up to `stop` of an epoch's plan, and what their outputs have in common."""

    def __init__(self, plan: Plan, epoch: int, first: int, stop: int) -> None:
        self.plan, self.epoch, self.steps = plan, epoch, np.arange(first, stop)
        self.segments = plan.segments(first, stop)
        self._shared: dict[Hashable, Any] = {}

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, which runs once a block for each key."""
        if key not in self._shared:
            self._shared[key] = make()
        result: T = self._shared[key]
        return result

    def grid(self, inner: Array) -> tuple[Array, Array]:
        """For batches of shape [rows, inner]: their shapes, and where each segment's row starts."""
        segments, rows = self.segments, self.segments.shapes.rows
        starts = offsets_of(rows * inner)[segments.batch] + segments.row * inner[segments.batch]
        return np.stack([rows, inner], axis=1), starts

    def runs(self, name: str) -> Runs:
        """The segments of a column, in batches of shape [rows, steps]."""

        def make() -> Runs:
            span = self.segments.spans[name]
            shapes, row_starts = self.grid(self.segments.shapes.widths[name])
            target = row_starts + span.offset
            return Runs(shapes, self.segments.example, span.start, span.length, target)

        return self.shared(("runs", name), make)

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        segments, rows = self.segments, self.segments.shapes.rows
        return rows[:, None], offsets_of(rows)[segments.batch] + segments.row

    def per_segment(self, values: Array, pad: Any = 0) -> Stacked:
        """A value for each segment: shape [rows], or [rows, places] if segments share rows."""
        places = self.segments.shapes.places
        if places is None:
            return scattered(values, *self._rows, pad)
        shapes, row_starts = self.grid(places)
        return scattered(values, shapes, row_starts + self.segments.place, pad)

    def row_sums(self, values: Array) -> Stacked:
        """The sum of each row's segments' values, as int32."""
        shapes, rows = self._rows
        return Stacked(np.bincount(rows, values, int(shapes.sum())).astype(np.int32), shapes)


def scattered(values: Array, shapes: Array, targets: Array, pad: Any) -> Stacked:
    """An output that holds `values` at `targets` and `pad` elsewhere."""
    out = np.full((int(shapes.prod(axis=1).sum()), *values.shape[1:]), pad, values.dtype)
    out[targets] = values
    return Stacked(out, shapes)


def block_bounds(batch_bytes: Array, shapes: Shapes, start: int = 0) -> Array:
    """Rows of (first, stop) that cut the batches from `start` on into blocks."""
    totals = np.cumsum(np.maximum(batch_bytes, padded_steps(shapes, None) * _SEGMENT_BYTES)[start:])
    # Large blocks cost less for each batch, but the first is waited for, so they start small.
    blocks = totals // BLOCK_BYTES + np.searchsorted(_EARLY_ENDS, totals)
    firsts = np.flatnonzero(np.diff(blocks, prepend=-1)) + start
    return np.stack([firsts, np.append(firsts, len(batch_bytes))[1:]], axis=1)


def padded_steps(shapes: Shapes, name: str | None) -> Array:
    """For each batch, the steps of a column with their padding, or without a name its places."""
    if name is not None:
        return shapes.rows * shapes.depths.get(name, 1) * shapes.widths[name]
    return shapes.rows if shapes.places is None else shapes.rows * shapes.places
