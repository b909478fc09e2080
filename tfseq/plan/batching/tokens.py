"""The batching `tokens`: as many rows as fit a budget of steps, padding included."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array, LazyArray, coarsened, expand_runs, offsets_of, round_up
from tfseq.corpus.join import Corpus
from tfseq.errors import HParamsError
from tfseq.hparams.section import read_by_dataset
from tfseq.plan.batching.budget_seconds import SecondsBudget
from tfseq.plan.batching.examples import ExampleBatching
from tfseq.plan.batching.length_classes import LengthClasses, oversized_apart
from tfseq.plan.drawing import Draw, DrawnPlan, Members, playing_order
from tfseq.plan.interfaces import (
    BUCKET_KEYS,
    REST_KEY,
    Batching,
    BatchingOptions,
    BatchingType,
    BufferUse,
    PlanRequest,
)
from tfseq.plan.randomness import EpochContext, Purpose
from tfseq.plan.segments import Items, Layout, Plan, RowPlan, Segments, Shapes

_DEFAULTS = {
    "max_tokens": None,
    "max_seconds": None,
    "max_rows": None,
    "rows_multiple": 1,
    "length_multiple": 1,
    "num_shapes": None,
    "oversized": "alone",
}

# The search for the best buckets takes time that is quadratic in the groups of lengths.
_MOST_GROUPS = 1024


def _read(request: PlanRequest) -> TokenBudget:
    batching = request.batching
    seconds, limits = SecondsBudget.read(batching), {}
    if seconds is None or batching["max_tokens"] is not None:
        limits = read_by_dataset(batching, "max_tokens", request.measured, 1, complete=False)
    budget = TokenBudget(
        limits=limits,
        seconds=seconds,
        max_rows=batching.optional_integer("max_rows", 1),
        rows_multiple=batching.integer("rows_multiple", 1),
        length_multiple=batching.integer("length_multiple", 1),
        num_shapes=batching.optional_integer("num_shapes", 1),
        oversized=batching.choice("oversized", ("alone", "drop", "error")),
        keeps_order=request.hparams["seq_ordering"] is not None,
    )
    if budget.keeps_order and budget.num_shapes:
        raise batching.error("num_shapes", "cannot be combined with 'seq_ordering'")
    if budget.max_rows is not None and budget.max_rows < budget.rows_multiple:
        raise batching.must_be("max_rows", f"at least {batching.name('rows_multiple')}")
    return budget


TOKENS = BatchingType(
    _read, _DEFAULTS, (*BUCKET_KEYS, "batch_size", REST_KEY), buffer_use=BufferUse.CLOSED_WINDOWS
)


@dataclass(frozen=True)
class TokenBudget(BatchingOptions):
    """The options of `tokens`. Those not described here are the hparams of the same name.

    Attributes:
        limits: For the columns that have a budget, the most that rows times width may be.
        keeps_order: True if batches follow the order, instead of grouping items by length.
        dropped_multiple: A `rows_multiple` that no longer shapes the batches, but still decides
            which items are oversized.
        seconds: The hparam `max_seconds`, which `for_corpus` adds to the `limits`.
    """

    limits: Mapping[str, int]
    max_rows: int | None = None
    rows_multiple: int = 1
    length_multiple: int = 1
    num_shapes: int | None = None
    oversized: str = "alone"
    keeps_order: bool = False
    dropped_multiple: int = 1
    seconds: SecondsBudget | None = None

    @property
    def hparam(self) -> str:
        """The budget as error messages name it."""
        return "'batching.max_seconds'" if self.seconds else "'batching.max_tokens'"

    def for_corpus(self, corpus: Corpus) -> TokenBudget:
        if self.seconds is None:
            return self
        return replace(self, limits=self.seconds.limits(self.limits, corpus))

    def __call__(self, items: Items) -> Batching:
        batching = TokenBatching(self, items)
        return batching.in_few_shapes(self.num_shapes) if self.num_shapes else batching

    def in_file_order(self) -> TokenBudget:
        multiple = self.rows_multiple * self.dropped_multiple
        return replace(
            self, keeps_order=True, num_shapes=None, rows_multiple=1, dropped_multiple=multiple
        )

    def keeping_all(self) -> TokenBudget:
        return replace(self, keeps_order=False)

    @property
    def takes_histograms(self) -> bool:
        return not self.keeps_order

    def distinctions(self, lengths: Mapping[str, Array]) -> Sequence[Array]:
        rows = self.rows_multiple * self.dropped_multiple
        too_long = [
            round_up(lengths[name], self.length_multiple) > limit / rows
            for name, limit in self.limits.items()
        ]
        return oversized_apart(too_long, lengths, self.oversized)


class TokenBatching(Batching):
    """Cuts the given order, or the items sorted by length, wherever the budget is used up."""

    def __init__(self, budget: TokenBudget, items: Items) -> None:
        self._budget, self._items = budget, items
        self._names = list(items.lengths)
        self._limits = np.array([self._limit_of(name) for name in self._names])
        widths = [np.maximum(items.lengths[n], items.fixed_widths.get(n, 0)) for n in self._names]
        exact = LengthClasses.of(widths)
        padded = round_up(exact.lengths, budget.length_multiple)

        longest = self._limits / budget.dropped_multiple
        self.oversized = np.asarray((padded > longest).any(axis=1))[exact.of_item]
        if budget.oversized == "error" and self.oversized.any():
            shared = (
                ", shared among 'batching.rows_multiple' rows," if budget.rows_multiple > 1 else ""
            )
            raise items.oversized_error(self.oversized, f"{budget.hparam}{shared}")
        if budget.oversized == "drop":
            self.rejected = {"batching.oversized": self.oversized}

        is_exact = budget.keeps_order or budget.num_shapes
        classes = exact.merged(padded if is_exact else self._coarsened(padded))
        self._classes = classes.renumbered(self._rising(classes.lengths))
        self._caps = self.rows_for(self._classes.lengths)  # the most rows, for each class
        self._cuts = lru_cache(1)(self._find_cuts)
        self.ignores_order = self.takes_windows = not budget.keeps_order
        if not budget.keeps_order:
            # The last batch may be short. Another falls short only where the caps change, and by
            # no more than their logarithm does.
            self.spare_batches = 1 + int(np.ceil(np.abs(np.diff(np.log(self._caps))).sum()))
        fixed = {n: round_up(w, budget.length_multiple) for n, w in items.fixed_widths.items()}
        needs = ("example_weight",) if budget.rows_multiple > 1 else ()
        self.layout = Layout(widths=fixed, needs=needs)

    def rows_for(self, widths: Array) -> Array:
        """Return the most rows that batches may have. The last axis of `widths` is the column."""
        fitting = np.floor(self._limits / np.maximum(widths, 1)).min(axis=-1)
        multiple = self._budget.rows_multiple
        most = (self._budget.max_rows or 2**62) // multiple
        return np.clip(fitting, 1, most).astype(np.int64) * multiple

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        if self._budget.keeps_order:
            bounds = _cut_in_order(self._caps[self._classes.of_item[order]])
            return RowPlan(self._items, order, bounds, np.arange(len(bounds) - 1), self._rounded)
        members, counts = self._classes.grouped(order)
        bounds, backwards = (cuts[:] for cuts in self._cuts(counts.tobytes()))
        played = np.arange(len(bounds) - 1)
        if epoch.is_shuffled and len(played):
            # Cut from the short end up to a random batch, and from the long end after it. That
            # gives as many batches, but changes their members even where no two items are alike.
            draws = epoch.draws(Purpose.BATCHES)
            switch = int(draws.below(len(played), 1)[0]) + 1
            bounds = np.append(bounds[:switch], backwards[switch:])
            played = draws.permutation(len(played))
        return RowPlan(self._items, members, bounds, played, self._rounded)

    def plan_drawn(
        self, draw: Draw, epoch: EpochContext, earlier_epochs: int, is_last: bool
    ) -> DrawnPlan:
        members = Members(draw, self._classes.of_item, len(self._caps), epoch)
        forwards, backwards = self._cuts(members.counts.tobytes())
        played = playing_order(len(forwards) - 1, epoch)
        switch = int(epoch.draws(Purpose.WINDOWS).below(max(len(played), 1), 1)[0]) + 1

        def bounds(runs: Array) -> Array:  # from both ends, as in `plan`
            return np.where(runs < switch, forwards[runs], backwards[runs])

        def segments(first: int, stop: int) -> Segments:
            runs = played[first:stop]
            starts = bounds(runs)
            rows = bounds(runs + 1) - starts
            batch, row = expand_runs(rows)
            return draw.rows(members.at(starts[batch] + row), rows, self._rounded)

        return DrawnPlan(len(played), segments)

    def most_batches(self, items: int, copies: int) -> int:
        # A batch is closed by the cap of one of its items or of the next, and then has at least
        # that many rows. So an item closes two batches at most.
        counts = self._items.count_by(self._classes.of_item, len(self._caps))
        batches = 1
        for cap, count in sorted(zip(self._caps.tolist(), counts.tolist(), strict=True)):
            closed = min(2 * copies * count, items // cap)
            batches += closed
            items -= closed * cap
        return batches

    def batch_shares(self) -> Array | None:
        return None if self._budget.keeps_order else 1 / self._caps[self._classes.of_item]

    def large_batch(self) -> tuple[int, Mapping[str, int]]:
        rows = int(self._caps.min(initial=self._items.total()))
        widths = dict(self.layout.widths)
        if self._budget.length_multiple > 1:
            widths = dict.fromkeys(self._names, self._budget.length_multiple) | widths
        return round_up(rows, self._budget.rows_multiple), widths

    def in_few_shapes(self, count: int) -> Batching:
        """Return a batching into at most `count` buckets, each of which has one fixed shape."""
        lengths, of_item = self._classes.lengths, self._classes.of_item
        fills = (lengths / self._limits).max(axis=1)
        sizes = self._items.count_by(of_item, len(lengths))
        if self.rejected:
            sizes[fills > 1] = 0
        if count == 1 and sizes[fills > 1].any() and sizes[fills <= 1].any():
            raise HParamsError(
                "Hparam 'batching.num_shapes' must be at least 2 when some examples exceed "
                f"{self._budget.hparam} and go alone"
            )
        bucket, widths = _best_buckets(fills, lengths, sizes, self.rows_for, count)
        depths = {n: np.full(len(widths), d.max(initial=0)) for n, d in self._items.depths.items()}
        by_name = dict(zip(self._names, widths.T, strict=True))
        shapes = Shapes(self.rows_for(widths), by_name, depths=depths)
        batching = ExampleBatching(self._items, bucket[of_item], shapes.rows, True, shapes)
        batching.oversized, batching.rejected = self.oversized, self.rejected
        batching.spans_epochs = False
        return batching

    def _limit_of(self, name: str) -> float:
        """Return the part of a column's budget that bounds groups of rows times width."""
        # Utterances multiply a row's steps; the most that any example has is a safe count.
        depth = int(np.max(self._items.depths.get(name, 1), initial=1))
        # Rows come `rows_multiple` at a time, so each of those has its share of the budget.
        return self._budget.limits.get(name, np.inf) / depth / self._budget.rows_multiple

    def _coarsened(self, padded: Array) -> Array:
        """Round lengths up so that more items are alike, but never so far that it costs a row."""
        coarse = round_up(coarsened(padded), self._budget.length_multiple)
        limits = np.minimum(self._limits, 2.0**52)  # a column without a budget has infinity
        rows = np.maximum(limits // np.maximum(padded, 1), 1)
        return np.maximum(np.minimum(coarse, limits // rows), padded).astype(np.int64)

    def _rising(self, lengths: Array) -> Array:
        """Order the classes so that neighbours are alike in all columns.

        They rise by the column that uses most of its budget. Ties go by the difference between the
        first two columns, upwards and downwards in turn, so that there is no jump between lengths.
        """
        fills = lengths / self._limits
        _, rank = np.unique(fills.max(axis=1), return_inverse=True)
        difference = fills[:, 0] - fills[:, min(1, fills.shape[1] - 1)]
        sign = np.where(rank % 2, -1, 1)
        return np.lexsort((*(lengths.T[::-1] * sign), difference * sign, rank))

    def _find_cuts(self, count_bytes: bytes) -> tuple[LazyArray, LazyArray]:
        """Return the batches' bounds when cutting from the short end, and from the long end.

        The classes' sizes come as bytes, so that they can be the key of a cache.
        """
        counts = np.frombuffer(count_bytes, np.intp)
        mirrored, total = _cut_classes(self._caps[::-1], counts[::-1]), int(counts.sum())
        backwards = replace(mirrored, at=lambda at: total - mirrored[len(mirrored) - 1 - at])
        return _cut_classes(self._caps, counts), backwards

    def _rounded(self, shapes: Shapes) -> Shapes:
        widths = {n: round_up(w, self._budget.length_multiple) for n, w in shapes.widths.items()}
        rows = round_up(shapes.rows, self._budget.rows_multiple)
        return replace(shapes, rows=rows, widths=widths)


def _cut_in_order(caps: Array) -> Array:
    """Return the bounds of batches, each as long as it can be without exceeding a member's cap."""
    firsts = []
    rows = limit = 0
    for place, cap in enumerate(caps.tolist()):
        if rows >= limit or rows >= cap:
            firsts.append(place)
            rows, limit = 0, cap
        elif cap < limit:
            limit = cap
        rows += 1
    return np.array([*firsts, len(caps)])


def _cut_classes(caps: Array, counts: Array) -> LazyArray:
    """Return `_cut_in_order(np.repeat(caps, counts))`, in time and memory that go by the class."""
    series: list[range] = []  # for each class in which batches start, where they do
    position = limit = 0
    for cap, count in zip(caps[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True):
        limit = min(limit, cap)
        start = max(position, series[-1][-1] + limit) if series else 0
        position += count
        if start < position:
            series.append(range(start, position, cap))
            limit = cap
    series.append(range(position, position + 1))  # the end of the last batch
    starts, steps, sizes = np.array([(each.start, each.step, len(each)) for each in series]).T
    firsts = offsets_of(sizes)

    def bounds_at(places: Array) -> Array:
        number = np.searchsorted(firsts, places, "right") - 1
        return starts[number] + (places - firsts[number]) * steps[number]

    return LazyArray(int(firsts[-1]), np.int64, bounds_at)


def _best_buckets(
    fills: Array, lengths: Array, sizes: Array, rows_for: Callable[[Array], Array], most: int
) -> tuple[Array, Array]:
    """Divide the classes into at most `most` buckets, with the least padding and filler rows.

    A class's fill is the share of the budget that one row takes, and the classes come in rising
    order of it. Those above 1 share no bucket with the others. `sizes` counts each class's items.

    Returns:
        Each class's bucket, and each bucket's width in each column.
    """
    if not sizes.any():
        return np.zeros(len(sizes), np.int64), np.ones((1, lengths.shape[1]), np.int64)
    # Neighbouring classes form groups, and a bucket is a run of groups.
    firsts = np.flatnonzero(np.diff(fills, prepend=-1))
    firsts = firsts[:: -(-len(firsts) // _MOST_GROUPS)]
    firsts = np.union1d(firsts, np.flatnonzero(fills > 1)[:1])
    widths = np.maximum.reduceat(np.where(sizes[:, None] > 0, lengths, 0), firsts)
    counts = np.add.reduceat(sizes, firsts)
    oversized = np.where(fills[firsts] > 1, counts, 0)

    # costs[i, j] is the number of padded steps in one bucket of the groups from i up to j.
    costs = np.full((len(firsts) + 1,) * 2, np.inf)
    np.fill_diagonal(costs, 0)
    for i in range(len(firsts)):
        widest = np.maximum.accumulate(widths[i:])
        members, over = np.cumsum(counts[i:]), np.cumsum(oversized[i:])
        cost = round_up(members, rows_for(widest)) * widest.sum(axis=1)
        is_mixed = (over > 0) & (over < members)
        costs[i, i + 1 :] = np.where(is_mixed, np.inf, cost)

    # best[j] is the least cost of the groups up to j, and each round allows one more bucket.
    best, choices = costs[0], []
    for _ in range(min(most, len(firsts)) - 1):
        totals = best[:, None] + costs
        choices.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    cuts = [len(firsts)]
    for choice in reversed(choices):
        cuts.append(int(choice[cuts[-1]]))
    starts = np.unique([0, *cuts])[:-1]
    bucket = np.searchsorted(firsts[starts], np.arange(len(sizes)), "right") - 1
    return bucket, np.maximum.reduceat(widths, starts)
