"""Batches under a budget of padded steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array, round_up
from tfseq.errors import HParamsError
from tfseq.hparams.section import read_by_dataset
from tfseq.plan.batching.examples import ExampleBatching
from tfseq.plan.batching.length_classes import LengthClasses, coarsened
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
from tfseq.plan.segments import Items, Layout, Plan, RowPlan, Shapes

_DEFAULTS = {
    "max_tokens": None,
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
    budget = TokenBudget(
        limits=read_by_dataset(batching, "max_tokens", request.measured, minimum=1, complete=False),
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
    """Rows times padded length stays within `limits`, in each column that it names."""

    limits: Mapping[str, int]
    max_rows: int | None = None
    rows_multiple: int = 1
    length_multiple: int = 1
    num_shapes: int | None = None
    oversized: str = "alone"
    keeps_order: bool = False

    def __call__(self, items: Items) -> Batching:
        batching = TokenBatching(self, items)
        return batching.in_few_shapes(self.num_shapes) if self.num_shapes else batching

    def in_file_order(self) -> TokenBudget:
        return replace(self, keeps_order=True, num_shapes=None, rows_multiple=1)

    def keeping_all(self) -> TokenBudget:
        return replace(self, keeps_order=False)


class TokenBatching(Batching):
    """Cuts the given order, or the items sorted by length, wherever the budget is used up."""

    def __init__(self, budget: TokenBudget, items: Items) -> None:
        self._budget, self._items, self._names = budget, items, list(items.lengths)
        widths = [np.maximum(items.lengths[n], items.fixed_widths.get(n, 0)) for n in self._names]
        exact = LengthClasses.of(widths)
        padded = round_up(exact.lengths, budget.length_multiple)
        # Utterances multiply a row's steps; the most that any example has is a safe count.
        depths = [
            max(int(items.depths[n].max(initial=0)), 1) if n in items.depths else 1
            for n in self._names
        ]
        # Rows come `rows_multiple` at a time, so each of those has its share of the budget.
        whole = np.array([budget.limits.get(name, np.inf) for name in self._names])
        self._limits = whole / depths / budget.rows_multiple
        self.oversized = (padded > self._limits).any(axis=1)[exact.of_item]
        if budget.oversized == "error" and self.oversized.any():
            shared = ", shared among 'batching.rows_multiple' rows," * (budget.rows_multiple > 1)
            raise items.oversized_error(self.oversized, f"'batching.max_tokens'{shared}")
        if budget.oversized == "drop":
            self.rejected = {"batching.oversized": self.oversized}
        if budget.keeps_order or budget.num_shapes:
            self._classes = exact.merged(padded)
        else:
            coarse = round_up(coarsened(padded), budget.length_multiple)
            # Rounding must not cost a row.
            limits = np.minimum(self._limits, 2.0**52)
            most = limits // np.maximum(limits // np.maximum(padded, 1), 1)
            self._classes = exact.merged(
                np.maximum(np.minimum(coarse, most), padded).astype(np.int64)
            )
        self._classes = self._classes.renumbered(self._rising(self._classes.lengths))
        self._caps = self.rows_for(self._classes.lengths)
        self._cuts = lru_cache(1)(self._find_cuts)
        self.ignores_order = self.takes_windows = not budget.keeps_order
        fixed = {n: round_up(w, budget.length_multiple) for n, w in items.fixed_widths.items()}
        self.layout = Layout(widths=fixed, needs=("example_weight",) * (budget.rows_multiple > 1))

    def rows_for(self, widths: Array) -> Array:
        """The most rows that a batch may have, given its width in each column on the last axis."""
        fitting = np.floor(self._limits / np.maximum(widths, 1)).min(axis=-1)
        multiple = self._budget.rows_multiple
        most = (self._budget.max_rows or 2**62) // multiple
        rows: Array = np.clip(fitting, 1, most).astype(np.int64) * multiple
        return rows

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        if self._budget.keeps_order:
            bounds = _cut_in_order(self._caps[self._classes.of_item[order]])
            return RowPlan(self._items, order, bounds, np.arange(len(bounds) - 1), self._rounded)
        members, counts = self._classes.grouped(order)
        bounds, backwards = self._cuts(counts.tobytes())
        played = np.arange(len(bounds) - 1)
        if epoch.is_shuffled and len(played):
            # Cuts made from the short end up to some batch, and from the long end after it, give
            # as many batches. So members change even where no two items are alike.
            draws = epoch.draws(Purpose.BATCHES)
            switch = int(draws.below(len(played), 1)[0]) + 1
            bounds, played = (
                np.append(bounds[:switch], backwards[switch:]),
                draws.permutation(len(played)),
            )
        return RowPlan(self._items, members, bounds, played, self._rounded)

    def most_batches(self, items: int, copies: int) -> int:
        # A batch is closed by the cap of one of its items or of the next, and then has at least
        # that many rows. So an item closes two batches at most.
        rising = np.argsort(self._caps)
        caps, counts = self._caps[rising], np.bincount(self._classes.of_item, minlength=len(rising))
        batches = 1
        for cap, count in zip(caps.tolist(), counts[rising].tolist(), strict=True):
            closed = min(2 * copies * count, items // cap)
            batches, items = batches + closed, items - closed * cap
        return batches

    def in_few_shapes(self, count: int) -> Batching:
        """Buckets with a fixed shape each."""
        lengths, of_item = self._classes.lengths, self._classes.of_item
        fills = self._fills(lengths).max(axis=1)
        sizes = np.bincount(of_item, minlength=len(lengths))
        if self.rejected:
            sizes[fills > 1] = 0
        if count == 1 and len({*(fills[sizes > 0] > 1).tolist()}) == 2:
            raise HParamsError(
                "Hparam 'batching.num_shapes' must be at least 2 when some examples exceed "
                "'batching.max_tokens' and go alone"
            )
        bucket, widths = best_buckets(fills, lengths, sizes, self.rows_for, count)
        depths = {n: np.full(len(widths), d.max(initial=0)) for n, d in self._items.depths.items()}
        by_name = dict(zip(self._names, widths.T, strict=True))
        shapes = Shapes(self.rows_for(widths), by_name, depths=depths)
        batching = ExampleBatching(self._items, bucket[of_item], shapes.rows, True, shapes)
        batching.oversized, batching.rejected = self.oversized, self.rejected
        batching.spans_epochs = False
        return batching

    def _fills(self, lengths: Array) -> Array:
        return lengths / self._limits

    def _rising(self, lengths: Array) -> Array:
        """By the fuller side, then by the sides' difference, which turns at each new length."""
        fills = self._fills(lengths)
        _, rank = np.unique(fills.max(axis=1), return_inverse=True)
        difference = fills[:, 0] - fills[:, min(1, fills.shape[1] - 1)]
        sign = 1 - 2 * (rank % 2)
        return np.lexsort((*(lengths.T[::-1] * sign), difference * sign, rank))

    def _find_cuts(self, count_bytes: bytes) -> tuple[Array, Array]:
        counts = np.frombuffer(count_bytes, np.intp)
        backwards = _cut_classes(self._caps[::-1], counts[::-1])
        return _cut_classes(self._caps, counts), backwards[-1] - backwards[::-1]

    def _rounded(self, shapes: Shapes) -> Shapes:
        widths = {n: round_up(w, self._budget.length_multiple) for n, w in shapes.widths.items()}
        rows = round_up(shapes.rows, self._budget.rows_multiple)
        return replace(shapes, rows=rows, widths=widths)


def _cut_in_order(caps: Array) -> Array:
    """The bounds of batches in which no item has more rows around it than its cap."""
    firsts, rows, limit = [], 0, 0
    for place, cap in enumerate(caps.tolist()):
        if rows >= limit or rows >= cap:
            firsts.append(place)
            rows, limit = 0, cap
        elif cap < limit:
            limit = cap
        rows += 1
    return np.array([*firsts, len(caps)])


def _cut_classes(caps: Array, counts: Array) -> Array:
    """`_cut_in_order` of each cap repeated by its count, in time that grows with the classes."""
    firsts: list[int] = []
    position = limit = 0
    for cap, count in zip(caps[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True):
        limit = min(limit, cap)
        start = max(position, firsts[-1] + limit) if firsts else 0
        position += count
        if start < position:
            firsts.extend(range(start, position, cap))
            limit = cap
    return np.array([*firsts, position])


def best_buckets(
    fills: Array, lengths: Array, sizes: Array, rows_for: Callable[[Array], Array], most: int
) -> tuple[Array, Array]:
    """Each class's bucket and each bucket's widths, for classes in rising order of `fills`.

    A fill is the share of the budget that one row takes. Those above 1 share no bucket with the
    others. The cost that is minimised counts padding and filler rows.
    """
    if not sizes.any():
        return np.zeros(len(sizes), np.int64), np.ones((1, lengths.shape[1]), np.int64)
    firsts = np.flatnonzero(np.diff(fills, prepend=-1))
    firsts = firsts[:: -(-len(firsts) // _MOST_GROUPS)]
    firsts = np.union1d(firsts, np.flatnonzero(fills > 1)[:1])
    widths = np.maximum.reduceat(lengths * (sizes > 0)[:, None], firsts)
    counts, is_over = np.add.reduceat(sizes, firsts), fills[firsts] > 1

    # costs[i, j] is that of one bucket of the groups i up to j.
    costs = np.full((len(firsts) + 1,) * 2, np.inf)
    np.fill_diagonal(costs, 0)
    for i in range(len(firsts)):
        widest = np.maximum.accumulate(widths[i:])
        cost = round_up(np.cumsum(counts[i:]), rows_for(widest)) * widest.sum(axis=1)
        mixes = (np.cumsum(counts[i:] * is_over[i:]) > 0) & (
            np.cumsum(counts[i:] * ~is_over[i:]) > 0
        )
        costs[i, i + 1 :] = np.where(mixes, np.inf, cost)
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
