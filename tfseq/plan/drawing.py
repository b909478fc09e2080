"""An epoch's shuffle of a histogram: any place of it can be looked up, and none is stored.

A batching learns from a `Draw` how many examples of each class there are, and so how many batches.
It groups the classes as it needs them. `Members` then says which example stands at a place of a
group, by a permutation that is computed from the seed and the epoch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfseq.arrays import Array, LazyArray, expand_runs, offsets_of, stable_order, sums_by
from tfseq.plan.histogram import Histogram
from tfseq.plan.randomness import EpochContext, Purpose, mixed, permuted
from tfseq.plan.segments import Plan, RowPlan, Segments, Shapes

# Blocks are sized by a sample of batches: so many, or fewer if they have more segments than this.
_SAMPLED_BATCHES = 16
_SAMPLED_SEGMENTS = 4096


class Picks(NamedTuple):
    """Some examples of a draw: each one's class, and its number among those drawn of that class."""

    classes: Array
    ranks: Array


@dataclass(frozen=True, eq=False)
class Draw:
    """The examples that an epoch takes: `counts` of each kept class of a histogram.

    Without `keys`, a class is taken whole or not at all. With them, its examples stand in a circle,
    in the random order that its key picks, and the epoch begins after the `skipped` ones.
    """

    histogram: Histogram
    counts: Array
    keys: Array | None = None
    skipped: Array | None = None

    def without(self, is_left_out: Array) -> Draw:
        """Return the draw without some classes."""
        return replace(self, counts=np.where(is_left_out, 0, self.counts))

    def without_disk(self) -> Draw:
        """Return a draw of examples with about the same lengths, which need no looking up."""
        return replace(self, histogram=self.histogram.without_disk())

    def examples(self, picks: Picks) -> Array:
        """Look the examples up in the index."""
        kept, (classes, ranks) = self.histogram.kept, picks
        if self.keys is not None and self.skipped is not None:
            sizes = kept.counts[classes]
            ranks = permuted((self.skipped[classes] + ranks) % sizes, sizes, self.keys[classes])
        return self.histogram.ids[kept.starts[classes] + ranks].astype(np.int64)

    def listed(self, most: int | None) -> Array:
        """Return the drawn examples in rising order and without repeats, or `most` of them."""
        kept = self.histogram.kept
        if self.keys is None:
            return self.histogram.listed(kept[self.counts > 0], most)
        counts = np.minimum(self.counts, kept.counts)
        if most is not None:
            counts = np.diff(np.minimum(offsets_of(counts), most))
        return np.sort(self.examples(Picks(*expand_runs(counts))))

    def rows(self, picks: Picks, counts: Array, adjust: Callable[[Shapes], Shapes]) -> Segments:
        """Give each example a row, in batches of `counts` rows. `adjust` may enlarge those."""
        items = self.histogram.examples.taken(self.examples(picks))
        members, batches = np.arange(len(items)), np.arange(len(counts))
        plan = RowPlan(items, members, offsets_of(counts), batches, adjust)
        return plan.segments(0, len(counts))


class Members:
    """A draw's examples, group after group. Each epoch shuffles every group afresh.

    Attributes:
        counts: The examples in each group.
        bounds: Where each group starts, and where the last one ends.
    """

    def __init__(self, draw: Draw, group_of_class: Array, groups: int, epoch: EpochContext) -> None:
        self.counts = sums_by(group_of_class, draw.counts, groups)
        self.bounds = offsets_of(self.counts)
        self._classes = stable_order(group_of_class)
        self._class_bounds = offsets_of(draw.counts[self._classes])
        self._epoch = epoch.number
        self._seed = replace(epoch, number=0).draws(Purpose.ORDER).raw(1)

    def at(self, places: Array) -> Picks:
        """Return the examples at places that count through all groups."""
        groups = np.searchsorted(self.bounds, places, "right") - 1
        return self.in_groups(groups, places - self.bounds[groups])

    def in_groups(self, groups: Array, places: Array) -> Picks:
        """Return the examples at places in groups. A place below 0 lies in an earlier epoch."""
        sizes = self.counts[groups]
        epochs_on, places = np.divmod(places, sizes)
        epochs = (self._epoch + epochs_on).astype(np.uint64)
        keys = mixed(self._seed ^ epochs) ^ groups.astype(np.uint64)
        unshuffled = self.bounds[groups] + permuted(places, sizes, keys)
        numbers = np.searchsorted(self._class_bounds, unshuffled, "right") - 1
        return Picks(self._classes[numbers], unshuffled - self._class_bounds[numbers])


def playing_order(count: int, epoch: EpochContext, shuffles: bool = True) -> LazyArray:
    """Return the numbers of `range(count)`, in the epoch's random order if it `shuffles`."""
    size, key = np.array([count]), epoch.draws(Purpose.BATCHES).raw(1)
    return LazyArray(count, np.int64, lambda at: permuted(at, size, key) if shuffles else at)


class Leftover(NamedTuple):
    """What a plan drops with its final batches: pieces of examples, each a share of its example."""

    picks: Picks
    shares: Array

    @classmethod
    def whole(cls, picks: Picks) -> Leftover:
        """Examples that are dropped whole."""
        return cls(picks, np.ones(len(picks.ranks)))


def _no_leftover() -> Leftover:
    return Leftover.whole(Picks(np.zeros(0, np.int64), np.zeros(0, np.int64)))


@dataclass(eq=False, repr=False)
class DrawnPlan(Plan):
    """A plan that knows only the number of its batches, until `segments_of` is asked for some.

    `model` gives a plan of similar batches that reads nothing from disk.
    """

    count: int
    segments_of: Callable[[int, int], Segments]
    leftover: Callable[[], Leftover] = _no_leftover
    model: Callable[[], Plan] | None = None

    def __len__(self) -> int:
        return self.count

    def _shapes(self) -> Shapes:
        return self.segments(0, self.count).shapes

    def outline(self, first: int, stop: int) -> Shapes:
        if first == stop:
            return self._sample[:0]
        return self._sample[np.arange(stop - first) % len(self._sample)]

    @cached_property
    def _sample(self) -> Shapes:
        """The order is random, so the first few batches can stand for all."""
        model = self.model() if self.model else self
        segments = len(model.segments(0, min(1, len(model))).example)
        wanted = np.clip(_SAMPLED_SEGMENTS // max(segments, 1), 1, _SAMPLED_BATCHES)
        return model.segments(0, min(int(wanted), len(model))).shapes

    def segments(self, first: int, stop: int) -> Segments:
        return self.segments_of(first, stop)
