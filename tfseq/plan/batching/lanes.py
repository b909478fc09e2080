"""The batching `bptt`: examples are laid end to end and cut every so many steps.

`packed` with `split` works in the same way. It differs only in where a cut example goes on.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from heapq import heapreplace

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, round_up, stable_order
from tfseq.plan.batching.drawn_lanes import SplitRows, plan_split
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.batching.slots import SLOTS, SlotCounts, read_slot_counts
from tfseq.plan.drawing import Draw, DrawnPlan
from tfseq.plan.interfaces import (
    Batching,
    BatchingOptions,
    Handling,
    PlanRequest,
)
from tfseq.plan.randomness import EpochContext, Purpose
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
    rows, length = read_slot_counts(request), request.batching.integer("length", 1)
    return Lanes(rows, length, is_bptt=True, aligns_starts=request.batching["align_starts"])


# It refuses the same hparams as `slots`, and takes one more.
BPTT = replace(
    SLOTS, read=_read, defaults={**SLOTS.defaults, "align_starts": False}, handling=Handling.CUTS
)


@dataclass(frozen=True)
class Lanes(BatchingOptions):
    """Rows of `length` steps.

    A cut example goes on in the next row, or with `is_bptt` in the same row of the next batch.
    With `shuffles_rows`, the rows of an epoch then come in random order.
    """

    rows: SlotCounts
    length: int
    is_bptt: bool
    keeps_rests: bool = True
    shuffles_rows: bool = False
    overlap: int = 0  # the steps at the end of a row with which the next one starts again
    aligns_starts: bool = False  # True if the rest of an example's last row stays padding

    @property
    def stride(self) -> int:
        """The steps from the start of one row to that of the next."""
        return self.length - self.overlap

    def __call__(self, items: Items) -> Batching:
        return LaneBatching(self, items)

    def in_file_order(self) -> BatchingOptions:
        return Buckets((self.rows.at(0),))

    def keeping_all(self) -> Lanes:
        return replace(self, keeps_rests=True, shuffles_rows=False)

    @property
    def takes_histograms(self) -> bool:
        return not self.is_bptt

    def split(self, steps: int, rows: int) -> SplitRows:
        """Return how a line of so many steps is cut for batches of `rows` rows."""
        stride, overlap = self.stride, self.overlap
        if self.keeps_rests:
            filled = max(-(-(steps - overlap) // stride), min(steps, 1))
            played = round_up(filled, rows)  # stretches past the end of the line are filler
        else:
            filled = max(steps - overlap, 0) // stride
            played = filled - filled % rows
        return SplitRows(filled, played, rows, stride, overlap, self.shuffles_rows)


class LaneBatching(Batching):
    """Puts each example at a position on one long line. Every row shows a stretch of that line."""

    def __init__(self, lanes: Lanes, items: Items) -> None:
        self._lanes, self._items = lanes, items
        self._lengths = items.equal_lengths("'batching' of type 'bptt', or with 'split',")
        # The steps of the line that each example takes up.
        self._room = round_up(self._lengths, lanes.length) if lanes.aligns_starts else self._lengths
        self.rejected = {"batching.type": self._lengths == 0}
        self.ignores_order = not lanes.is_bptt
        self.varies_by_epoch = lanes.rows.fixed is None
        widths = dict.fromkeys(items.lengths, lanes.length)
        needs = SLOT_NEEDS if lanes.is_bptt else PACKED_NEEDS
        self.layout = Layout(
            lanes.rows.fixed, widths, shares_rows=True, overlaps=lanes.overlap > 0, needs=needs
        )

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        rows, length = self._lanes.rows.at(epoch.number), self._lanes.length
        lengths = self._lengths[order]
        if self._lanes.is_bptt:
            # Each slot gets an equal part of the line, and its rows follow each other there.
            slots, starts = _assign_slots(self._room[order], rows, length)
            slot_steps = round_up(int((starts + lengths).max(initial=0)), length)
            starts += slots * slot_steps
            row_starts = np.arange(0, slot_steps, length)[:, None] + np.arange(rows) * slot_steps
            along = stable_order(slots)
            order, starts, lengths = order[along], starts[along], lengths[along]
        else:
            starts = offsets_of(lengths)[:-1]
            row_starts = self._split_rows(int(lengths.sum()), rows, epoch)
        example = self._items.example[order]
        return _LanePlan(self.layout.widths, length, example, starts, starts + lengths, row_starts)

    def plan_drawn(
        self, draw: Draw, epoch: EpochContext, earlier_epochs: int, is_last: bool
    ) -> DrawnPlan:
        cut = self._lanes.split(int(draw.counts @ self._lengths), self._lanes.rows.at(epoch.number))
        return plan_split(draw, self._lengths, cut, self.layout.widths, epoch)

    def _split_rows(self, steps: int, rows: int, epoch: EpochContext) -> Array:
        """Return [batches, rows]: where each row starts on a line of `steps` steps."""
        cut = self._lanes.split(steps, rows)
        stretches = np.arange(max(cut.played, cut.filled))
        if cut.shuffles:
            stretches[: cut.filled] = epoch.draws(Purpose.BATCHES).permutation(cut.filled)
        starts = np.where(stretches < cut.filled, stretches * cut.stride, steps)
        return starts[: cut.played].reshape(-1, rows)

    def large_batch(self) -> tuple[int, Mapping[str, int]]:
        return max(self._lanes.rows.counts), self.layout.widths

    def most_batches(self, items: int, copies: int) -> int:
        longest = int(self._room.max(initial=0))
        steps = min(items * longest, copies * self._items.total(self._room))
        stride = self._lanes.stride
        return steps // (min(self._lanes.rows.counts) * stride) + longest // stride + 2


def _assign_slots(lengths: Array, slots: int, length: int) -> tuple[Array, Array]:
    """Return each example's slot, and the step in that slot at which it starts.

    Each slot first takes one example. Then, batch by batch and slot by slot, each takes as many as
    it needs to fill its row.
    """
    # A position is one number, which counts the cells by batch, then slot, then step. So a heap of
    # the slots' ends gives the slot that is next to need an example.
    batch_cells = slots * length
    places = list(range(0, batch_cells, length))[: len(lengths)]
    whole, rest = np.divmod(lengths[:slots], length)
    ends = sorted((places + whole * batch_cells + rest).tolist())
    # A turn is the examples that one slot takes in one batch. To keep this loop quick, only each
    # turn's first example and its position are noted; the others' follow from the lengths.
    firsts = list(range(len(places)))
    room = 0  # the steps left in the current row
    for number, steps in enumerate(lengths[slots:].tolist(), slots):
        if room <= 0:
            place = ends[0]
            firsts.append(number)
            places.append(place)
            room = length - place % length
            next_batch = place + room - length + batch_cells
        room -= steps
        if room <= 0:  # the row is full, and `-room` steps spill into later batches
            heapreplace(ends, next_batch + -room // length * batch_cells + -room % length)
    batch, cell = np.divmod(np.array(places, np.int64), batch_cells)
    first, offsets = np.array(firsts, np.int64), offsets_of(lengths)[:-1]
    counts = np.diff(first, append=len(lengths))
    origins = batch * length + cell % length - offsets[first]
    return (cell // length).repeat(counts), origins.repeat(counts) + offsets


@dataclass(eq=False, repr=False)
class _LanePlan(Plan):
    widths: Mapping[str, int]
    length: int  # of a row
    example: Array  # the examples along the line
    starts: Array  # where each of them starts on the line
    ends: Array
    row_starts: Array  # [batches, rows]: where each row starts on the line

    def __len__(self) -> int:
        return len(self.row_starts)

    def _shapes(self) -> Shapes:
        places = int(self._inside(np.sort(self.row_starts, axis=None))[1].max(initial=0))
        return Shapes.constant(len(self), self.row_starts.shape[1], self.widths, places)

    def segments(self, first: int, stop: int) -> Segments:
        row_starts = self.row_starts[first:stop].ravel()
        firsts, counts = self._inside(row_starts)
        row, place = expand_runs(counts)
        chosen, row_start = firsts[row] + place, row_starts[row]
        low = np.maximum(self.starts[chosen], row_start)
        high = np.minimum(self.ends[chosen], row_start + self.length)
        span = Span(low - self.starts[chosen], high - low, low - row_start)
        spans = dict.fromkeys(self.widths, span)
        batch, row = divmod(row, self.row_starts.shape[1])
        return Segments(self.shapes[first:stop], self.example[chosen], batch, row, place, spans)

    def _inside(self, row_starts: Array) -> tuple[Array, Array]:
        """Return the first example that reaches into each row, and how many do."""
        firsts = np.searchsorted(self.ends, row_starts, "right")
        return firsts, np.searchsorted(self.starts, row_starts + self.length) - firsts
