"""Whole items that share rows of a fixed length."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, stable_order
from tfseq.hparams.section import read_by_dataset
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.batching.lanes import Lanes
from tfseq.plan.batching.length_classes import LengthClasses, coarsened
from tfseq.plan.batching.slots import SlotCounts
from tfseq.plan.interfaces import (
    BUCKET_KEYS,
    CHUNK_KEYS,
    POOL_KEY,
    Batching,
    BatchingOptions,
    BatchingType,
    BufferUse,
    Handling,
    PlanRequest,
)
from tfseq.plan.randomness import EpochContext, Purpose
from tfseq.plan.segments import (
    PACKED_NEEDS,
    Items,
    Layout,
    Plan,
    Segments,
    Shapes,
)

_OVERSIZED = ("error", "drop")

_MOST_EXACT_CLASSES = 50_000


def _read(request: PlanRequest) -> Packing:
    oversized = request.batching.choice("oversized", _OVERSIZED)
    request.hparams.refuse_set(["seq_ordering"], f"{request.batching_name} without 'split'")
    lengths = read_by_dataset(request.batching, "length", request.measured, minimum=1)
    return Packing(request.batch_size, lengths, request.keeps_rests, oversized)


def _read_split(request: PlanRequest) -> Lanes:
    request.batching.choice("oversized", _OVERSIZED)  # checked, though nothing is too long to cut
    request.hparams.refuse_set(CHUNK_KEYS, request.batching.name("split"))
    rows = SlotCounts((request.batch_size,))
    length = request.batching.integer("length", 1)
    return Lanes(rows, length, is_bptt=False, keeps_rests=request.keeps_rests)


_DEFAULTS = {"length": None, "split": False, "oversized": "error"}
_REFUSES = (*BUCKET_KEYS, POOL_KEY)
_SPLIT = BatchingType(_read_split, _DEFAULTS, _REFUSES, Handling.CUTS, BufferUse.SLIDING)
PACKED = BatchingType(
    _read, _DEFAULTS, _REFUSES, Handling.JOINS, BufferUse.CLOSED_WINDOWS, variants={"split": _SPLIT}
)


@dataclass(frozen=True)
class Packing(BatchingOptions):
    """`rows` rows a batch, of `lengths` steps in each column."""

    rows: int
    lengths: Mapping[str, int]
    keeps_rests: bool
    oversized: str

    def __call__(self, items: Items) -> Batching:
        return PackedBatching(self, items)

    def in_file_order(self) -> BatchingOptions:
        return Buckets((self.rows,))

    def keeping_all(self) -> Packing:
        return replace(self, keeps_rests=True)


@dataclass(frozen=True, eq=False)
class _Patterns:
    """Pattern `p` fills the rows from `rows[p]` on, with the entries from `entries[p]` on.

    Its `r`-th row takes, for entry `e`, the item at `members[e] + r` among those grouped by class.
    """

    rows: Array
    entries: Array
    members: Array


class PackedBatching(Batching):
    """The patterns depend on the lengths alone; an epoch decides which items fill them."""

    ignores_order = takes_windows = True

    def __init__(self, packing: Packing, items: Items) -> None:
        self._packing, self._items = packing, items
        self._room = np.array([packing.lengths[name] for name in items.lengths])
        self._classes = LengthClasses.of(list(items.lengths.values()))
        is_too_long = np.asarray((self._classes.lengths > self._room).any(axis=1))[
            self._classes.of_item
        ]
        if packing.oversized == "error" and is_too_long.any():
            raise items.oversized_error(is_too_long, "'batching.length'")
        self.rejected = {"batching.oversized": is_too_long}
        if len(self._classes.lengths) > _MOST_EXACT_CLASSES:
            self._classes = self._classes.merged(
                np.minimum(coarsened(self._classes.lengths), self._room)
            )
        self._patterns = lru_cache(1)(self._find_patterns)
        self.layout = Layout(packing.rows, packing.lengths, shares_rows=True, needs=PACKED_NEEDS)

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        members, counts = self._classes.grouped(order)
        patterns = self._patterns(counts.tobytes())
        count = int(patterns.rows[-1])
        rows = (
            epoch.draws(Purpose.BATCHES).permutation(count)
            if epoch.is_shuffled
            else np.arange(count)
        )
        if not self._packing.keeps_rests:
            rows = rows[: count - count % self._packing.rows]
        return _PackedPlan(self._packing, self._items, members, patterns, rows)

    def most_batches(self, items: int, copies: int) -> int:
        return -(-items // self._packing.rows)

    def _find_patterns(self, count_bytes: bytes) -> _Patterns:
        patterns = find_patterns(
            self._classes.lengths, np.frombuffer(count_bytes, np.intp), self._room
        )
        sizes = np.array([len(row) for row, _ in patterns], np.int64)
        repeats = np.array([times for _, times in patterns], np.int64)
        by_class = stable_order(
            np.array([number for row, _ in patterns for number in row], np.int64)
        )
        members = np.empty(len(by_class), np.int64)
        members[by_class] = offsets_of(np.repeat(repeats, sizes)[by_class])[:-1]
        return _Patterns(offsets_of(repeats), offsets_of(sizes), members)


class _PackedPlan(Plan):
    def __init__(
        self, packing: Packing, items: Items, members: Array, patterns: _Patterns, rows: Array
    ) -> None:
        self._packing, self._items, self._members = packing, items, members
        self._patterns, self._rows = patterns, rows

    def __len__(self) -> int:
        return -(-len(self._rows) // self._packing.rows)

    def _shapes(self) -> Shapes:
        places = int(np.diff(self._patterns.entries).max(initial=0))
        return Shapes.constant(len(self), self._packing.rows, self._packing.lengths, places)

    def segments(self, first: int, stop: int) -> Segments:
        patterns, size = self._patterns, self._packing.rows
        rows = self._rows[first * size : stop * size]
        pattern = np.searchsorted(patterns.rows, rows, "right") - 1
        row, place = expand_runs(patterns.entries[pattern + 1] - patterns.entries[pattern])
        entry, repeat = patterns.entries[pattern][row] + place, (rows - patterns.rows[pattern])[row]
        chosen = self._members[patterns.members[entry] + repeat]
        spans = {
            name: self._items.span(name, chosen).end_to_end(place) for name in self._items.lengths
        }
        example = self._items.example[chosen]
        return Segments(self.shapes[first:stop], example, *divmod(row, size), place, spans)


def find_patterns(lengths: Array, counts: Array, room: Array) -> list[tuple[list[int], int]]:
    """Rows as lists of classes, each with how often to repeat it, which use every item once.

    `lengths` has a row for each class. A row takes the longest item that fits in the most loaded
    column; of those, the one that leaves the second most loaded column in proportion.
    """
    columns = np.argsort(-(counts @ lengths) / room, kind="stable")
    if len(columns) == 1:
        columns = columns.repeat(2)
    shelves, patterns = _Shelves(lengths[:, columns].tolist(), counts.tolist()), []
    while shelves.firsts:
        left, row = room[columns].tolist(), []
        # The count stops empty items, which would all fit in one row.
        for _ in range(int(room.max())):
            if (chosen := shelves.take(left)) is None:
                break
            row.append(chosen)
            left = [free - used for free, used in zip(left, shelves.lengths[chosen], strict=True)]
        uses = Counter(row)
        more = min(shelves.counts[chosen] // times for chosen, times in uses.items())
        for chosen, times in uses.items() if more else ():
            shelves.remove(chosen, more * times)
        patterns.append((row, more + 1))
    return patterns


class _Shelves:
    """The classes that have items left: a shelf for each first length, sorted by the second."""

    def __init__(self, lengths: list[list[int]], counts: list[int]) -> None:
        self.lengths, self.counts = lengths, counts
        self._shelves: dict[int, list[tuple[int, int]]] = {}
        for number, (own, count) in enumerate(zip(lengths, counts, strict=True)):
            if count:
                insort(self._shelves.setdefault(own[0], []), (own[1], number))
        self.firsts = sorted(self._shelves)

    def take(self, left: list[int]) -> int | None:
        """The class of the best item that fits, which is now taken."""
        for place in reversed(range(bisect_right(self.firsts, left[0]))):
            first = self.firsts[place]
            shelf = self._shelves[first]
            if shelf[0][0] > left[1]:
                continue
            ideal = left[1] * first // max(left[0], 1)
            _, chosen = shelf[max(bisect_left(shelf, (ideal + 1,)) - 1, 0)]
            if all(a <= b for a, b in zip(self.lengths[chosen][2:], left[2:], strict=True)):
                self.remove(chosen, 1)
                return chosen
        return None

    def remove(self, chosen: int, count: int) -> None:
        """Take so many items of a class."""
        self.counts[chosen] -= count
        if not self.counts[chosen]:
            first, second, *_ = self.lengths[chosen]
            shelf = self._shelves[first]
            del shelf[bisect_left(shelf, (second, chosen))]
            if not shelf:
                del self.firsts[bisect_left(self.firsts, first)]
