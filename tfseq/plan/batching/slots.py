"""CNTK's whole utterances: parallel slots, with further utterances in the gaps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, expand_runs, run_maxima, stable_order
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.interfaces import (
    BUCKET_KEYS,
    CHUNK_KEYS,
    CNTK_DEFAULTS,
    POOL_KEY,
    REST_KEY,
    Batching,
    BatchingOptions,
    BatchingType,
    BufferUse,
    Handling,
    PlanRequest,
)
from tfseq.plan.randomness import EpochContext
from tfseq.plan.segments import (
    SLOT_NEEDS,
    Items,
    Layout,
    Plan,
    Segments,
    Shapes,
    Span,
)

_DEFAULTS = CNTK_DEFAULTS | {"length": None, "slots_per_epoch": None}
_REFUSES = (*BUCKET_KEYS, *CHUNK_KEYS, POOL_KEY, REST_KEY)

_AT_LEAST = [bytes(least) + b"\1" * (256 - least) for least in range(256)]


def _read(request: PlanRequest) -> Slots:
    return Slots(read_slot_counts(request), request.batching.optional_integer("length", 1) or 0)


SLOTS = BatchingType(_read, _DEFAULTS, _REFUSES, Handling.JOINS, BufferUse.SLIDING)


def read_slot_counts(request: PlanRequest) -> SlotCounts:
    """Read `batching.slots_per_epoch`, or else `batch_size`."""
    batching = request.batching
    if batching["slots_per_epoch"] is None:
        return SlotCounts((request.batch_size,))
    request.hparams.refuse_set(["batch_size"], batching.name("slots_per_epoch"))
    if not (counts := batching.integers("slots_per_epoch", 1)):
        raise batching.must_be("slots_per_epoch", "a non-empty list")
    return SlotCounts(tuple(counts))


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
        self._lengths = items.equal_lengths("'batching' of type 'slots'")
        self.varies_by_epoch = slots.rows.fixed is None
        self.layout = Layout(slots.rows.fixed, shares_rows=True, needs=SLOT_NEEDS)

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        rows = self._slots.rows.at(epoch.number)
        table = _placed(self._lengths[order].tolist(), rows, self._slots.length)
        chosen = order[table[:, 0]]
        return _SlotPlan(
            self._items, self._items.example[chosen], self._lengths[chosen], table, rows
        )

    def most_batches(self, items: int, copies: int) -> int:
        return items // min(self._slots.rows.counts) + 1


def _placed(lengths: list[int], slots: int, least_width: int) -> Array:
    """Rows of (utterance, batch, slot, offset), batch by batch."""
    count, waiting = len(lengths), list(range(min(slots, len(lengths))))
    arrival, batch = len(waiting), 0
    placed: list[int] = []
    while openers := [slot for slot, utterance in enumerate(waiting) if utterance < count]:
        width = max(least_width, *(lengths[waiting[slot]] for slot in openers))
        free = [width] * slots
        for slot in openers:
            placed += (waiting[slot], batch, slot, 0)
            free[slot] -= lengths[waiting[slot]]
            waiting[slot], arrival = arrival, arrival + 1
        # With each gap's size rounded down to a byte, C can search for the first that may do.
        shift = max(width.bit_length() - 8, 0)
        gaps = bytearray(room >> shift for room in free)
        for waiter in openers:
            while (utterance := waiting[waiter]) < count and (steps := lengths[utterance]) <= width:
                may_do = gaps.translate(_AT_LEAST[steps >> shift])
                slot = may_do.find(1)
                while slot >= 0 and free[slot] < steps:
                    slot = may_do.find(1, slot + 1)
                if slot < 0:
                    break
                placed += (utterance, batch, slot, width - free[slot])
                free[slot] -= steps
                gaps[slot] = free[slot] >> shift
                waiting[waiter], arrival = arrival, arrival + 1
        batch += 1
    return np.array(placed, np.int64).reshape(-1, 4)


class _SlotPlan(Plan):
    def __init__(
        self, items: Items, example: Array, lengths: Array, table: Array, rows: int
    ) -> None:
        self._names, self._example, self._rows = list(items.lengths), example, rows
        _, self._batch, self._row, offset = table.T
        rows_in_turn = self._batch * rows + self._row
        self._place = np.empty_like(offset)
        self._place[stable_order(rows_in_turn)] = expand_runs(np.bincount(rows_in_turn))[1]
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
