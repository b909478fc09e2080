"""The batching `packed`: whole items share rows of a fixed length.

With `split`, items are laid end to end and cut instead, which is the job of `lanes.py`.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from operator import le

import numpy as np

from tfseq.arrays import Array, coarsened, expand_runs, offsets_of, stable_order
from tfseq.hparams.section import read_by_dataset
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.batching.lanes import Lanes
from tfseq.plan.batching.length_classes import LengthClasses, oversized_apart
from tfseq.plan.batching.slots import SlotCounts
from tfseq.plan.drawing import Draw, DrawnPlan, Leftover, Members, playing_order
from tfseq.plan.interfaces import (
    BUCKET_KEYS,
    CHUNK_KEYS,
    POOL_KEY,
    SHUFFLE_CHUNKS_KEY,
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

# With more classes than this, lengths are rounded up to keep the search for patterns quick.
_MOST_EXACT_CLASSES = 50_000


def _read(request: PlanRequest) -> Packing:
    oversized = request.batching.choice("oversized", _OVERSIZED)
    if request.batching["overlap"]:
        raise request.batching.error("overlap", f"needs {request.batching.name('split')}")
    request.hparams.refuse_set(["seq_ordering"], f"{request.batching_name} without 'split'")
    lengths = read_by_dataset(request.batching, "length", request.measured, minimum=1)
    return Packing(request.batch_size, lengths, request.keeps_rests, oversized)


def _read_split(request: PlanRequest) -> Lanes:
    request.batching.choice("oversized", _OVERSIZED)  # checked, though nothing is too long to cut
    request.hparams.refuse_set(CHUNK_KEYS, request.batching.name("split"))
    rows = SlotCounts((request.batch_size,))
    overlap = 1 if request.batching["overlap"] else 0
    length = request.batching.integer("length", 1 + overlap)
    return Lanes(
        rows,
        length,
        is_bptt=False,
        keeps_rests=request.keeps_rests,
        shuffles_rows=request.hparams[SHUFFLE_CHUNKS_KEY],
        overlap=overlap,
    )


_DEFAULTS = {"length": None, "split": False, "overlap": False, "oversized": "error"}
_REFUSES = (*BUCKET_KEYS, POOL_KEY)
_SPLIT = BatchingType(_read_split, _DEFAULTS, _REFUSES, Handling.CUTS, BufferUse.SLIDING)
PACKED = BatchingType(
    _read, _DEFAULTS, _REFUSES, Handling.JOINS, BufferUse.CLOSED_WINDOWS, variants={"split": _SPLIT}
)


@dataclass(frozen=True)
class Packing(BatchingOptions):
    """The options of `packed`: a batch has `rows` rows, with `lengths` steps in each column."""

    rows: int
    lengths: Mapping[str, int]
    keeps_rests: bool
    oversized: str

    def __call__(self, items: Items) -> Batching:
        return PackedBatching(self, items)

    def in_file_order(self) -> BatchingOptions:
        return _Unpacked(self) if self.oversized == "drop" else Buckets((self.rows,))

    def keeping_all(self) -> Packing:
        return replace(self, keeps_rests=True)

    @property
    def takes_histograms(self) -> bool:
        return True

    def distinctions(self, lengths: Mapping[str, Array]) -> Sequence[Array]:
        too_long = [own > self.lengths[name] for name, own in lengths.items()]
        return oversized_apart(too_long, lengths, self.oversized)

    def batches_for(self, rows: int) -> int:
        """Return the number of batches that so many rows make."""
        return -(-rows // self.rows) if self.keeps_rests else rows // self.rows

    def segments(self, items: Items, row: Array, place: Array, shapes: Shapes) -> Segments:
        """Lay each item at its place in a row. The rows count through the batches of `shapes`."""
        chosen = np.arange(len(items))
        spans = {name: items.span(name, chosen).end_to_end(place) for name in items.lengths}
        return Segments(shapes, items.example, *divmod(row, self.rows), place, spans)


@dataclass(frozen=True)
class _Unpacked(BatchingOptions):
    """A row for each item that `packing` does not drop."""

    packing: Packing

    def __call__(self, items: Items) -> Batching:
        batching = Buckets((self.packing.rows,))(items)
        batching.rejected = self.packing(items).rejected
        batching.spans_epochs = False
        return batching

    def in_file_order(self) -> BatchingOptions:
        return self


@dataclass(frozen=True, eq=False)
class _Patterns:
    """The ways in which rows are filled. A pattern is a list of entries, each for one item.

    Pattern `p` is used for the rows from `rows[p]` up to `rows[p + 1]`, and has the entries from
    `entries[p]` up to `entries[p + 1]`. For entry `e`, its `r`-th row takes the item at
    `members[e] + r` among the items grouped by class.
    """

    rows: Array
    entries: Array
    members: Array

    @cached_property
    def most_entries(self) -> int:
        """The most items in a row."""
        return int(np.diff(self.entries).max(initial=0))

    def contents(self, rows: Array) -> tuple[Array, Array, Array]:
        """For each item in some rows: which of them it is in, its place there, and its member."""
        pattern = np.searchsorted(self.rows, rows, "right") - 1
        row, place = expand_runs(self.entries[pattern + 1] - self.entries[pattern])
        repeat = (rows - self.rows[pattern])[row]
        return row, place, self.members[self.entries[pattern][row] + place] + repeat


class PackedBatching(Batching):
    """The patterns depend on the lengths alone; an epoch decides which items fill them."""

    ignores_order = takes_windows = True

    def __init__(self, packing: Packing, items: Items) -> None:
        self._packing, self._items = packing, items
        self._room = np.array([packing.lengths[name] for name in items.lengths])
        classes = LengthClasses.of(list(items.lengths.values()))
        is_too_long = np.asarray((classes.lengths > self._room).any(axis=1))[classes.of_item]
        if packing.oversized == "error" and is_too_long.any():
            raise items.oversized_error(is_too_long, "'batching.length'")
        self.rejected = {"batching.oversized": is_too_long}
        if len(classes.lengths) > _MOST_EXACT_CLASSES:
            classes = classes.merged(np.minimum(coarsened(classes.lengths), self._room))
        self._classes = classes
        self._patterns = lru_cache(1)(self._find_patterns)
        self.layout = Layout(packing.rows, packing.lengths, shares_rows=True, needs=PACKED_NEEDS)

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        members, counts = self._classes.grouped(order)
        patterns = self._patterns(counts.tobytes())
        count = int(patterns.rows[-1])
        rows = np.arange(count)
        if epoch.is_shuffled:
            rows = epoch.draws(Purpose.BATCHES).permutation(count)
        if not self._packing.keeps_rests:
            rows = rows[: count - count % self._packing.rows]
        return _PackedPlan(self._packing, self._items, members, patterns, rows)

    def plan_drawn(
        self, draw: Draw, epoch: EpochContext, earlier_epochs: int, is_last: bool
    ) -> DrawnPlan:
        packing = self._packing
        members = Members(draw, self._classes.of_item, len(self._classes.lengths), epoch)
        patterns = self._patterns(members.counts.tobytes())
        rows = playing_order(int(patterns.rows[-1]), epoch)
        count = packing.batches_for(len(rows))

        def segments(first: int, stop: int) -> Segments:
            row, place, member = patterns.contents(rows[first * packing.rows : stop * packing.rows])
            items = draw.histogram.examples.taken(draw.examples(members.at(member)))
            most = patterns.most_entries
            shapes = Shapes.constant(stop - first, packing.rows, packing.lengths, most)
            return packing.segments(items, row, place, shapes)

        def leftover() -> Leftover:
            _, _, member = patterns.contents(rows[count * packing.rows :])
            return Leftover.whole(members.at(member))

        return DrawnPlan(count, segments, leftover)

    def most_batches(self, items: int, copies: int) -> int:
        return -(-items // self._packing.rows)

    def _find_patterns(self, count_bytes: bytes) -> _Patterns:
        """The classes' sizes come as bytes, so that they can be the key of a cache."""
        counts = np.frombuffer(count_bytes, np.intp)
        patterns = _fill_rows(self._classes.lengths, counts, self._room)
        sizes = np.array([len(row) for row, _ in patterns], np.int64)
        repeats = np.array([times for _, times in patterns], np.int64)
        entry_classes = np.array([number for row, _ in patterns for number in row], np.int64)
        by_class = stable_order(entry_classes)
        members = np.empty(len(by_class), np.int64)
        members[by_class] = offsets_of(np.repeat(repeats, sizes)[by_class])[:-1]
        return _Patterns(offsets_of(repeats), offsets_of(sizes), members)


@dataclass(eq=False, repr=False)
class _PackedPlan(Plan):
    packing: Packing
    items: Items
    members: Array  # the items, grouped by class
    patterns: _Patterns
    rows: Array  # the patterns' rows, in the order in which batches take them

    def __len__(self) -> int:
        return -(-len(self.rows) // self.packing.rows)

    def _shapes(self) -> Shapes:
        places = self.patterns.most_entries
        return Shapes.constant(len(self), self.packing.rows, self.packing.lengths, places)

    def segments(self, first: int, stop: int) -> Segments:
        size = self.packing.rows
        row, place, member = self.patterns.contents(self.rows[first * size : stop * size])
        items = self.items.taken(self.members[member])
        return self.packing.segments(items, row, place, self.shapes[first:stop])


def _fill_rows(lengths: Array, counts: Array, room: Array) -> list[tuple[list[int], int]]:
    """Return patterns that use every item once: a row's classes, and how often the row repeats.

    `lengths` has a row for each class. A row keeps taking the item that is longest in the most
    loaded column and still fits. Among those, it takes the one that fills the second most loaded
    column in the same proportion.
    """
    columns = np.argsort(-(counts @ lengths) / room, kind="stable")
    if len(columns) == 1:
        columns = columns.repeat(2)
    shelves = _Shelves(lengths[:, columns].tolist(), counts.tolist())
    patterns = []
    while shelves.firsts:
        left, row = room[columns].tolist(), []
        # The loop is bounded for the sake of empty items, which would all fit in one row.
        for _ in range(int(room.max())):
            if (chosen := shelves.take(left)) is None:
                break
            row.append(chosen)
            left = [free - used for free, used in zip(left, shelves.lengths[chosen], strict=True)]
        # Repeat the row for as long as its classes have items left.
        uses = Counter(row)
        more = min(shelves.counts[chosen] // times for chosen, times in uses.items())
        if more:
            for chosen, times in uses.items():
                shelves.remove(chosen, more * times)
        patterns.append((row, more + 1))
    return patterns


class _Shelves:
    """The classes that have items left.

    There is a shelf for each length in the first column, and `firsts` lists those lengths in rising
    order. A shelf is a sorted list of (length in the second column, class).
    """

    def __init__(self, lengths: list[list[int]], counts: list[int]) -> None:
        self.lengths, self.counts = lengths, counts
        self._shelves: dict[int, list[tuple[int, int]]] = {}
        for number, (first, second, *_) in enumerate(lengths):
            if counts[number]:
                insort(self._shelves.setdefault(first, []), (second, number))
        self.firsts = sorted(self._shelves)

    def take(self, left: list[int]) -> int | None:
        """Take the best item that fits the room `left`, and return its class, or None."""
        for place in reversed(range(bisect_right(self.firsts, left[0]))):
            first = self.firsts[place]
            shelf = self._shelves[first]
            if shelf[0][0] > left[1]:
                continue
            ideal = left[1] * first // max(left[0], 1)
            _, chosen = shelf[max(bisect_left(shelf, (ideal + 1,)) - 1, 0)]
            # Any further columns only have to fit.
            if all(map(le, self.lengths[chosen][2:], left[2:])):
                self.remove(chosen, 1)
                return chosen
        return None

    def remove(self, chosen: int, count: int) -> None:
        """Take `count` items of a class, and forget the class if they were its last."""
        self.counts[chosen] -= count
        if not self.counts[chosen]:
            first, second, *_ = self.lengths[chosen]
            shelf = self._shelves[first]
            del shelf[bisect_left(shelf, (second, chosen))]
            if not shelf:
                del self.firsts[bisect_left(self.firsts, first)]
