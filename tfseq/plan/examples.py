"""Texar's batching: so many examples a batch, within buckets of length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, stable_order
from tfseq.plan.randomness import Draws
from tfseq.plan.rows import RowPlan
from tfseq.plan.tables import Batching, Items, Layout, Plan


@dataclass(frozen=True)
class Buckets:
    """A batch size for each bucket. An example's length is its longest in the columns `by`."""

    sizes: tuple[int, ...]
    keeps_rests: bool = True
    boundaries: tuple[int, ...] = ()
    by: tuple[str, ...] = ()

    @property
    def fixed_rows(self) -> int | None:
        """The size of every batch, if they have but one."""
        return self.sizes[0] if len(set(self.sizes)) == 1 and not self.keeps_rests else None

    def flattened(self) -> Buckets:
        """Batches that keep the order and every example, and are no larger than any of these."""
        return Buckets((min(self.sizes),))

    def __call__(self, items: Items) -> ExampleBatching:
        return ExampleBatching(self, items)


class ExampleBatching(Batching):
    """A bucket gives a batch when it fills, and at the end its rest."""

    def __init__(self, buckets: Buckets, items: Items) -> None:
        self._buckets, self._items = buckets, items
        self.sizes = np.array(buckets.sizes)
        self._bucket = np.zeros(len(items), np.min_scalar_type(len(self.sizes)))
        if buckets.boundaries:
            lengths = np.maximum.reduce([items.lengths[name] for name in buckets.by])
            self._bucket[:] = np.searchsorted(buckets.boundaries, lengths, side="right")
        self.bucket_counts = np.bincount(self._bucket, minlength=len(self.sizes))
        self.layout = Layout(buckets.fixed_rows, items.fixed_widths)

    def steady_count(self) -> int:
        return self.count_over(1)

    def count_over(self, epochs: int) -> int:
        """The number of batches if `epochs` epochs are batched as one."""
        spare = self.sizes - 1 if self._buckets.keeps_rests else np.zeros_like(self.sizes)
        parts = zip(self.bucket_counts.tolist(), spare.tolist(), self.sizes.tolist(), strict=True)
        return sum((count * epochs + extra) // size for count, extra, size in parts)

    def by_bucket(self, order: Array) -> tuple[Array, Array]:
        """The places in `order` grouped by bucket, and how many each bucket has."""
        buckets = self._bucket[order]
        return stable_order(buckets), np.bincount(buckets, minlength=len(self.sizes))

    def plan(self, order: Array, draws: Draws | None, ends_run: bool = True) -> Plan:
        arrivals, counts = self.by_bucket(order)
        bucket, number = expand_runs(-(-counts // self.sizes))
        sizes = self.sizes[bucket]
        rows = np.minimum(sizes, counts[bucket] - number * sizes)
        bounds = offsets_of(rows)
        is_full = rows == sizes
        played = np.argsort(np.where(is_full, arrivals[bounds[1:] - 1], len(order) + bucket))
        if not (ends_run and self._buckets.keeps_rests):
            played = played[is_full[played]]
        if draws is not None and self._buckets.boundaries:
            played = played[draws.permutation(len(played))]
        return RowPlan(self._items, order[arrivals], bounds, played)
