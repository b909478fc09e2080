"""The batching `slots`, which is CNTK's: whole utterances in parallel rows, called slots.

One utterance opens each slot, and further ones fill the gaps that the shorter ones leave.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, run_maxima, stable_order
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

# Tables for `bytes.translate`: `_AT_LEAST[n]` turns the bytes from n up into 1, and others into 0.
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
    """The number of rows in each epoch. The last count holds for all later epochs."""

    counts: tuple[int, ...]

    @property
    def fixed(self) -> int | None:
        """The count if all epochs have the same, and otherwise None."""
        return self.counts[0] if len(set(self.counts)) == 1 else None

    def at(self, epoch: int) -> int:
        """Return the count for an epoch."""
        return self.counts[min(epoch, len(self.counts) - 1)]


@dataclass(frozen=True)
class Slots(BatchingOptions):
    """The options of `slots`. Rows have room for the longest opener, or for `length` if more."""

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
        utterance, batch, row, offset = table.T
        chosen = order[utterance]
        span = Span(np.zeros_like(offset), self._lengths[chosen], offset)
        example = self._items.example[chosen]
        return _SlotPlan(list(self._items.lengths), rows, example, batch, row, span)

    def large_batch(self) -> tuple[int, Mapping[str, int]]:
        return max(self._slots.rows.counts), {}

    def most_batches(self, items: int, copies: int) -> int:
        return items // min(self._slots.rows.counts) + 1


def _placed(lengths: list[int], slots: int, least_width: int) -> Array:
    """Place every utterance. Return rows of (utterance, batch, slot, offset), batch by batch."""
    count = len(lengths)
    waiting = list(range(min(slots, count)))  # for each slot; `count` or more stands for none
    arrival = len(waiting)  # the next utterance that is not yet waiting
    batch = 0
    placed: list[int] = []
    while openers := [slot for slot, utterance in enumerate(waiting) if utterance < count]:
        width = max(least_width, *(lengths[waiting[slot]] for slot in openers))
        free = [width] * slots
        for slot in openers:
            placed += (waiting[slot], batch, slot, 0)
            free[slot] -= lengths[waiting[slot]]
            waiting[slot], arrival = arrival, arrival + 1
        # With each gap's size scaled down to a byte, `bytearray.find` quickly gives the gaps that
        # may be large enough. Their exact sizes are then checked.
        shift = max(width.bit_length() - 8, 0)
        gaps = bytearray(room >> shift for room in free)
        for waiter in openers:
            while (utterance := waiting[waiter]) < count and (steps := lengths[utterance]) <= width:
                may_fit = gaps.translate(_AT_LEAST[steps >> shift])
                slot = may_fit.find(1)
                while slot >= 0 and free[slot] < steps:
                    slot = may_fit.find(1, slot + 1)
                if slot < 0:
                    break
                placed += (utterance, batch, slot, width - free[slot])
                free[slot] -= steps
                gaps[slot] = free[slot] >> shift
                waiting[waiter], arrival = arrival, arrival + 1
        batch += 1
    return np.array(placed, np.int64).reshape(-1, 4)


@dataclass(eq=False, repr=False)
class _SlotPlan(Plan):
    """Holds the whole epoch's segments. The arrays have an element for each, batch by batch."""

    columns: list[str]
    slots: int
    example: Array
    batch: Array
    row: Array
    span: Span

    def __post_init__(self) -> None:
        epoch_row = self.batch * self.slots + self.row
        self._place = np.empty_like(self.row)
        self._place[stable_order(epoch_row)] = expand_runs(np.bincount(epoch_row))[1]
        self._bounds = offsets_of(np.bincount(self.batch))

    def _shapes(self) -> Shapes:
        width = run_maxima(self.span.offset + self.span.length, self._bounds)
        places = run_maxima(self._place + 1, self._bounds)
        return Shapes(np.full(len(width), self.slots), dict.fromkeys(self.columns, width), places)

    def segments(self, first: int, stop: int) -> Segments:
        chosen = slice(self._bounds[first], self._bounds[stop])
        batch, row, place = self.batch[chosen] - first, self.row[chosen], self._place[chosen]
        spans = dict.fromkeys(self.columns, self.span[chosen])
        return Segments(self.shapes[first:stop], self.example[chosen], batch, row, place, spans)
