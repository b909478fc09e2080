"""Blocks of batches, and where their segments land in the arrays that are filled.

A NumPy call for each batch would cost more than the copying, so several batches are filled at
once. An output of a block is one flat array, in which the padded batches lie end to end.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array, copy_ranges, offsets_of
from tfseq.corpus.columns import Sequences
from tfseq.plan.segments import Plan, Segments, Shapes

BLOCK_BYTES = 16 << 20

# Large blocks cost less for each batch, but the reader waits for the first. So the first blocks
# are small: they also end once so many bytes are gathered.
_EARLY_ENDS = [BLOCK_BYTES // 8, BLOCK_BYTES // 2]

# About the memory needed to place one segment. That is far more than a frame of text holds.
_SEGMENT_BYTES = 256

# A piece of an output with so many steps stays in the processor's cache between two passes.
_CACHED_STEPS = 1 << 15

# Blocks are listed for so many batches at a time, since an epoch may have billions.
LISTED_BATCHES = 1 << 14

BatchBytes = Callable[[Shapes], Array]  # roughly the memory that each batch takes
_Result = TypeVar("_Result")


class Block:
    """Batches `first` up to `stop` of an epoch's plan, and the work that their outputs share.

    Given `segments`, they fill the batches in place of the plan's own.
    """

    def __init__(
        self, plan: Plan, epoch: int, first: int, stop: int, segments: Segments | None = None
    ) -> None:
        self.plan = plan
        self.epoch = epoch
        self.steps = np.arange(first, stop)
        self.segments = segments or plan.segments(first, stop)
        self._shared: dict[Hashable, object] = {}

    def shared(self, key: Hashable, make: Callable[[], _Result]) -> _Result:
        """The result of `make`, which runs only once in this block for each key."""
        if key not in self._shared:
            self._shared[key] = make()
        return cast(_Result, self._shared[key])

    def grid(self, widths: Array) -> tuple[Array, Array]:
        """Lay out batches of shape [rows, width], given each batch's width.

        Returns the batches' shapes, and the position at which each segment's row starts.
        """
        rows, batch = self.segments.shapes.rows, self.segments.batch
        row_starts = offsets_of(rows * widths)[batch] + self.segments.row * widths[batch]
        return np.stack([rows, widths], axis=1), row_starts

    def runs(self, name: str) -> Runs:
        """A run for each segment of the named column, in batches of shape [rows, steps]."""

        def make() -> Runs:
            span = self.segments.spans[name]
            shapes, row_starts = self.grid(self.segments.shapes.widths[name])
            target = row_starts + span.offset
            return Runs(shapes, self.segments.example, span.start, span.length, target)

        return self.shared(("runs", name), make)

    def per_segment(self, values: Array, pad: npt.ArrayLike = 0) -> Stacked:
        """Place a value for each segment: in [rows], or [rows, places] if segments share rows."""
        shapes = self.segments.shapes
        if shapes.places is None:
            return scattered(values, shapes.rows[:, None], self._row_in_block, pad)
        grid_shapes, row_starts = self.grid(shapes.places)
        return scattered(values, grid_shapes, row_starts + self.segments.place, pad)

    def row_sums(self, values: Array) -> Stacked:
        """Given a value for each segment, the int32 sum of each row."""
        rows = self.segments.shapes.rows
        sums = np.bincount(self._row_in_block, values, int(rows.sum()))
        return Stacked(sums.astype(np.int32), rows[:, None])

    @cached_property
    def _row_in_block(self) -> Array:
        """Each segment's row, counted through all batches of the block."""
        return offsets_of(self.segments.shapes.rows)[self.segments.batch] + self.segments.row


@dataclass(frozen=True, eq=False)
class Stacked:
    """One output of several batches, end to end along the first axis of `values`.

    Row `i` of `shapes` holds the leading axes into which the part of batch `i` is reshaped.
    If there is a `pool`, the values are places in it.
    """

    values: Array
    shapes: Array
    pool: Array | None = None


@dataclass(frozen=True, eq=False)
class Runs:
    """Ranges of steps to copy into a stacked output whose batches have `shapes`.

    Run `i` takes `length[i]` steps of sequence number `sequence[i]`, from its step `start[i]` on,
    and puts them at position `target[i]` of the output.
    """

    shapes: Array
    sequence: Array
    start: Array
    length: Array
    target: Array

    def within(self, low: int | Array, high: int | Array) -> Runs:
        """The runs, clipped to the steps from `low` up to `high` of their sequences."""
        start = np.maximum(self.start, low)
        length = np.maximum(np.minimum(self.start + self.length, high) - start, 0)
        return replace(self, start=start, length=length, target=self.target + start - self.start)

    def blank(
        self, value: npt.ArrayLike, dtype: npt.DTypeLike, trailing: tuple[int, ...] = ()
    ) -> Array:
        """A new output that holds `value` everywhere. `trailing` is the shape of one step."""
        return np.full((count_cells(self.shapes), *trailing), value, dtype)

    def paint(self, out: Array, value: npt.ArrayLike) -> Stacked:
        """Set every step of every run in `out` to `value`."""
        source = np.full(int(self.length.max(initial=0)), value, out.dtype)
        copy_ranges(source, np.zeros_like(self.target), self.length, out, self.target)
        return Stacked(out, self.shapes)

    def mask(self, dtype: npt.DTypeLike = bool) -> Stacked:
        """An output that is 1 at the steps of the runs, and 0 elsewhere."""
        return self.spread(np.ones(len(self.length), dtype))

    def spread(self, values: Array, pad: int = 0) -> Stacked:
        """Given a value for each run, an output that holds it at all the run's steps."""
        order, counts = self._stretches
        stretch_values = np.full(len(counts), pad, values.dtype)
        stretch_values[1::2] = values[order]
        return Stacked(stretch_values.repeat(counts), self.shapes)

    def counted(self) -> Stacked:
        """An int32 output that numbers the steps of each run from 0, and is 0 elsewhere."""
        # A step's number is its place less its run's target. Padding comes out negative.
        cells = count_cells(self.shapes)
        stacked = self.spread(self.target.astype(np.int32), pad=cells)
        places = np.arange(min(cells, _CACHED_STEPS), dtype=np.int32)
        zeros = np.zeros_like(places)  # NumPy compares with these faster than with a scalar
        for first in range(0, cells, _CACHED_STEPS):
            piece = stacked.values[first : first + _CACHED_STEPS]
            np.subtract(places[: len(piece)], piece, out=piece)
            np.maximum(piece, zeros[: len(piece)], out=piece)
            places += _CACHED_STEPS
        return stacked

    @cached_property
    def _stretches(self) -> tuple[Array, Array]:
        """The runs that have steps, in the output's order, and the lengths of its stretches.

        Those are by turns padding and a run. The first and the last are padding, maybe of no steps.
        """
        filled = np.flatnonzero(self.length > 0)
        order = filled[np.argsort(self.target[filled], kind="stable")]
        edges = self.target[order].repeat(2)
        edges[1::2] += self.length[order]
        return order, np.diff(edges, prepend=0, append=count_cells(self.shapes))

    def read(self, sequences: Sequences, out: Array | None = None) -> Stacked:
        """Copy the sequences' values and markers. Steps outside a sequence stay padding."""
        if out is None:
            out = self.blank(sequences.pad, sequences.values.dtype, sequences.values.shape[1:])
        lengths = sequences.lengths[self.sequence]
        # Markers count as steps, but are not stored among the values.
        opening = 0 if sequences.first is None else 1
        closing = 0 if sequences.last is None else 1
        stored = self.within(opening, lengths - closing)
        sequences.copy(self.sequence, stored.start - opening, stored.length, out, stored.target)
        for marker, targets in self.markers(sequences, lengths):
            out[targets] = marker
        return Stacked(out, self.shapes)

    def markers(self, sequences: Sequences, lengths: Array) -> Iterator[tuple[int, Array]]:
        """Each marker in use, with its positions. `lengths` are those of the runs' sequences."""
        for marker, step in ((sequences.first, 0), (sequences.last, lengths - 1)):
            if marker is not None:
                step_in_run = step - self.start
                is_in_run = (step_in_run >= 0) & (step_in_run < self.length)
                yield marker, (self.target + step_in_run)[is_in_run]


def blocks_of(plan: Plan, batch_bytes: BatchBytes, start: int = 0) -> Iterator[list[int]]:
    """Cut the batches from `start` on into blocks, and yield [first, stop] for each."""
    for first in range(start, len(plan), LISTED_BATCHES):
        yield from block_bounds(plan, batch_bytes, first).tolist()


def block_bounds(plan: Plan, batch_bytes: BatchBytes, start: int) -> Array:
    """Return a row of (first, stop) for each block of the next `LISTED_BATCHES` batches."""
    stop = min(start + LISTED_BATCHES, len(plan))
    shapes = plan.outline(start, stop)
    totals = np.cumsum(np.maximum(batch_bytes(shapes), padded_steps(shapes, None) * _SEGMENT_BYTES))
    block_of_batch = totals // BLOCK_BYTES + np.searchsorted(_EARLY_ENDS, totals)
    firsts = np.flatnonzero(np.diff(block_of_batch, prepend=-1)) + start
    return np.stack([firsts, np.append(firsts, stop)[1:]], axis=1)


def padded_steps(shapes: Shapes, name: str | None) -> Array:
    """For each batch, the named column's steps with their padding.

    Without a name, it is the number of segments for which the batch has room.
    """
    if name is not None:
        return shapes.rows * shapes.depths.get(name, 1) * shapes.widths[name]
    return shapes.rows if shapes.places is None else shapes.rows * shapes.places


def scattered(values: Array, shapes: Array, targets: Array, pad: npt.ArrayLike) -> Stacked:
    """An output that holds `values` at `targets` and `pad` elsewhere."""
    out = np.full((count_cells(shapes), *values.shape[1:]), pad, values.dtype)
    out[targets] = values
    return Stacked(out, shapes)


def count_cells(shapes: Array) -> int:
    """The length of a stacked output whose batches have these shapes."""
    return int(shapes.prod(axis=1).sum())
