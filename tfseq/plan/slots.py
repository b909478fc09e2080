"""CNTK's whole utterances: parallel slots, with further utterances in the gaps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, run_maxima
from tfseq.plan.examples import Buckets
from tfseq.plan.interfaces import Batching, BatchingOptions, equal_lengths
from tfseq.plan.randomness import Turn
from tfseq.plan.tables import Items, Layout, Plan, Segments, Shapes, Span

SLOT_NEEDS = ("mask", "reset")


@dataclass(frozen=True)
class SlotCounts:
    """The rows of each epoch. The last count goes on for ever."""

    counts: tuple[int, ...]

    @property
    def fixed(self) -> int | None:
        """The count, if there is but one."""
        return self.counts[0] if len(set(self.counts)) == 1 else None

    def at(self, epoch: int) -> int:
        """The count for an epoch."""
        return self.counts[min(epoch, len(self.counts) - 1)]


@dataclass(frozen=True)
class Slots(BatchingOptions):
    """A batch is as long as the longest utterance that opens a slot, or fills up to `length`."""

    rows: SlotCounts
    length: int = 0

    def __call__(self, items: Items) -> Batching:
        return SlotBatching(self, items)

    def in_file_order(self) -> BatchingOptions:
        return Buckets((1,))  # CNTK's write mode


class SlotBatching(Batching):
    """Every slot has an utterance waiting, which goes into the first gap that it fits."""

    def __init__(self, slots: Slots, items: Items) -> None:
        self._slots, self._items = slots, items
        self._lengths = equal_lengths(items, "'batching' of type 'slots'")
        self.varies_by_epoch = slots.rows.fixed is None
        self.layout = Layout(slots.rows.fixed, shares_rows=True, needs=SLOT_NEEDS)

    def plan(self, order: Array, turn: Turn) -> Plan:
        rows = self._slots.rows.at(turn.epoch)
        table = _placed(self._lengths[order].tolist(), rows, self._slots.length)
        chosen = order[table[:, 0]]
        return _SlotPlan(
            self._items, self._items.example[chosen], self._lengths[chosen], table, rows
        )

    def most_batches(self, items: int, copies: int) -> int:
        return items // min(self._slots.rows.counts) + 1


def _placed(lengths: list[int], slots: int, least_width: int) -> Array:
    """Rows of (utterance, batch, slot, place, offset), batch by batch."""
    arrivals, batch = iter(range(len(lengths))), 0
    waiting = [next(arrivals, None) for _ in range(slots)]
    placed: list[tuple[int, ...]] = []

    def put(waiter: int, slot: int) -> None:
        utterance = waiting[waiter]
        assert utterance is not None
        placed.append((utterance, batch, slot, places[slot], used[slot]))
        used[slot] += lengths[utterance]
        places[slot] += 1
        waiting[waiter] = next(arrivals, None)

    while openers := [slot for slot in range(slots) if waiting[slot] is not None]:
        used, places = [0] * slots, [0] * slots
        for slot in openers:
            put(slot, slot)
        width = max(least_width, *used)
        for waiter in openers:
            while (utterance := waiting[waiter]) is not None and min(used) + lengths[
                utterance
            ] <= width:
                put(waiter, next(s for s in range(slots) if used[s] + lengths[utterance] <= width))
        batch += 1
    return np.array(placed, np.int64).reshape(-1, 5)


class _SlotPlan(Plan):
    def __init__(
        self, items: Items, example: Array, lengths: Array, table: Array, rows: int
    ) -> None:
        self._names, self._example, self._rows = list(items.lengths), example, rows
        _, self._batch, self._row, self._place, offset = table.T
        self._span = Span(np.zeros_like(offset), lengths, offset)
        self._bounds = np.searchsorted(self._batch, np.arange(self._batch.max(initial=-1) + 2))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def _shapes(self) -> Shapes:
        widths = dict.fromkeys(
            self._names, run_maxima(self._span.offset + self._span.length, self._bounds)
        )
        return Shapes(
            np.full(len(self), self._rows), widths, run_maxima(self._place + 1, self._bounds)
        )

    def segments(self, first: int, stop: int) -> Segments:
        own = slice(self._bounds[first], self._bounds[stop])
        places = self._batch[own] - first, self._row[own], self._place[own]
        spans = dict.fromkeys(self._names, self._span[own])
        return Segments(self.shapes[first:stop], self._example[own], *places, spans)
