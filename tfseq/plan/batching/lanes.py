"""Examples laid end to end and cut every so many steps: concatenate-and-split, and BPTT."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, round_up, stable_order
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.batching.slots import SLOTS, SlotCounts, read_slot_counts
from tfseq.plan.interfaces import (
    Batching,
    BatchingOptions,
    Handling,
    PlanRequest,
)
from tfseq.plan.randomness import EpochContext
from tfseq.plan.segments import (
    PACKED_NEEDS,
    SLOT_NEEDS,
    Items,
    Layout,
    Plan,
    Segments,
    Shapes,
    Span,
)


def _read(request: PlanRequest) -> Lanes:
    return Lanes(read_slot_counts(request), request.batching.integer("length", 1), is_bptt=True)


# It takes and refuses the same hparams as `slots`.
BPTT = replace(SLOTS, read=_read, handling=Handling.CUTS)


@dataclass(frozen=True)
class Lanes(BatchingOptions):
    """Rows of `length` steps. Each goes on in the next row, or with `is_bptt` the next batch."""

    rows: SlotCounts
    length: int
    is_bptt: bool
    keeps_rests: bool = True

    def __call__(self, items: Items) -> Batching:
        return LaneBatching(self, items)

    def in_file_order(self) -> BatchingOptions:
        return Buckets((self.rows.at(0),))

    def keeping_all(self) -> Lanes:
        return replace(self, keeps_rests=True)


class LaneBatching(Batching):
    """Puts each example at a position of one long line, of which every row is a window."""

    def __init__(self, lanes: Lanes, items: Items) -> None:
        self._lanes, self._items = lanes, items
        self._lengths = items.equal_lengths("'batching' of type 'bptt', or with 'split',")
        self.rejected = {"batching.type": self._lengths == 0}
        self.ignores_order, self.varies_by_epoch = not lanes.is_bptt, lanes.rows.fixed is None
        widths = dict.fromkeys(items.lengths, lanes.length)
        needs = SLOT_NEEDS if lanes.is_bptt else PACKED_NEEDS
        self.layout = Layout(lanes.rows.fixed, widths, shares_rows=True, needs=needs)

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        rows, length, lengths = (
            self._lanes.rows.at(epoch.number),
            self._lanes.length,
            self._lengths[order],
        )
        if self._lanes.is_bptt:
            slots, starts = _assign_slots(lengths, rows, length)
            slot_steps = round_up(int((starts + lengths).max(initial=0)), length)
            starts += slots * slot_steps
            windows = np.arange(0, slot_steps, length)[:, None] + np.arange(rows) * slot_steps
            along = stable_order(slots)
            order, starts, lengths = order[along], starts[along], lengths[along]
        else:
            starts, total = offsets_of(lengths)[:-1], int(lengths.sum())
            batches = (
                -(-total // (rows * length))
                if self._lanes.keeps_rests
                else total // (rows * length)
            )
            windows = np.arange(batches * rows).reshape(batches, rows) * length
        return _LanePlan(self.layout, self._items.example[order], starts, starts + lengths, windows)

    def most_batches(self, items: int, copies: int) -> int:
        longest = int(self._lengths.max(initial=0))
        steps = min(items * longest, copies * int(self._lengths.sum()))
        length = self._lanes.length
        return steps // (min(self._lanes.rows.counts) * length) + longest // length + 2


def _assign_slots(lengths: Array, slots: int, length: int) -> tuple[Array, Array]:
    """Each slot takes one example; then, batch by batch and slot by slot, as many as it needs."""
    # Where a slot ends is one number, in the order of the batches' cells: batch, slot, step.
    batch_cells, replace_first = slots * length, heapq.heapreplace
    places = list(range(0, batch_cells, length))[: len(lengths)]
    whole, rest = np.divmod(lengths[:slots], length)
    ends = sorted((places + whole * batch_cells + rest).tolist())
    # A turn is the examples that one slot takes in one batch. Only their first is noted.
    firsts, room = list(range(len(places))), 0
    for number, steps in enumerate(lengths[slots:].tolist(), slots):
        if room <= 0:
            place = ends[0]
            firsts.append(number)
            places.append(place)
            room = length - place % length
            next_batch = place + room - length + batch_cells
        room -= steps
        if room <= 0:
            replace_first(ends, next_batch + -room // length * batch_cells + -room % length)
    batch, cell = np.divmod(np.array(places, np.int64), batch_cells)
    first, offsets = np.array(firsts, np.int64), offsets_of(lengths)[:-1]
    counts = np.diff(first, append=len(lengths))
    origins = batch * length + cell % length - offsets[first]
    return (cell // length).repeat(counts), origins.repeat(counts) + offsets


class _LanePlan(Plan):
    """`windows` holds where each row of each batch starts on the line."""

    def __init__(
        self, layout: Layout, example: Array, starts: Array, ends: Array, windows: Array
    ) -> None:
        self._widths, self._length = layout.widths, max(layout.widths.values())
        self._example, self._starts, self._ends, self._windows = example, starts, ends, windows

    def __len__(self) -> int:
        return len(self._windows)

    def _shapes(self) -> Shapes:
        places = int(self._inside(np.sort(self._windows, axis=None))[1].max(initial=0))
        return Shapes.constant(len(self), self._windows.shape[1], self._widths, places)

    def segments(self, first: int, stop: int) -> Segments:
        windows = self._windows[first:stop].ravel()
        firsts, counts = self._inside(windows)
        row, place = expand_runs(counts)
        chosen, window = firsts[row] + place, windows[row]
        low = np.maximum(self._starts[chosen], window)
        high = np.minimum(self._ends[chosen], window + self._length)
        spans = dict.fromkeys(
            self._widths, Span(low - self._starts[chosen], high - low, low - window)
        )
        batch, row = divmod(row, self._windows.shape[1])
        return Segments(self.shapes[first:stop], self._example[chosen], batch, row, place, spans)

    def _inside(self, windows: Array) -> tuple[Array, Array]:
        """The first example that reaches into each window, and how many do."""
        firsts = np.searchsorted(self._ends, windows, "right")
        return firsts, np.searchsorted(self._starts, windows + self._length) - firsts
