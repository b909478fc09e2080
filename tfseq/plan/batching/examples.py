"""Texar's batching: so many examples a batch, within buckets of length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, only_value, stable_order
from tfseq.hparams.section import Section
from tfseq.plan.interfaces import (
    Batching,
    BatchingOptions,
    BatchingType,
    BufferUse,
    PlanRequest,
    Windows,
)
from tfseq.plan.randomness import EpochContext, Purpose
from tfseq.plan.segments import Items, Layout, Plan, RowPlan, Shapes


def _read(request: PlanRequest) -> Buckets:
    buckets = read_buckets(request.hparams, request.bucket_by)
    return replace(buckets, pads=request.batching["pad_buckets"])


EXAMPLES = BatchingType(
    _read, {"pad_buckets": False}, buffer_use=BufferUse.SLIDING, needs_lengths=False
)


def read_buckets(hparams: Section, by: Sequence[str]) -> Buckets:
    """Texar's batching. `by` names the datasets whose length picks an example's bucket."""
    boundaries = (
        hparams.integers("bucket_boundaries", 0) if "bucket_boundaries" in hparams.values else []
    )
    if any(low >= high for low, high in pairwise(boundaries)):
        raise hparams.must_be("bucket_boundaries", "in rising order")
    if boundaries and not by and hparams["bucket_length_fn"] is None:
        raise hparams.error("bucket_boundaries", "needs a dataset whose examples have lengths")
    sizes = [hparams.integer("batch_size", 1)] * (len(boundaries) + 1)
    if hparams.values.get("bucket_batch_sizes") is not None:
        sizes = hparams.integers("bucket_batch_sizes", 1)
        if len(sizes) != len(boundaries) + 1:
            wanted = f"{len(boundaries) + 1} sizes, one more than 'bucket_boundaries' has entries"
            raise hparams.must_be("bucket_batch_sizes", wanted)
    return Buckets(tuple(sizes), hparams["allow_smaller_final_batch"], tuple(boundaries), tuple(by))


@dataclass(frozen=True)
class Buckets(BatchingOptions):
    """A batch size for each bucket. An example's length is its longest in the columns `by`.

    With `pads`, all batches of a bucket have one shape.
    """

    sizes: tuple[int, ...]
    keeps_rests: bool = True
    boundaries: tuple[int, ...] = ()
    by: tuple[str, ...] = ()
    pads: bool = False

    @property
    def fixed_rows(self) -> int | None:
        """The size of every batch, if they have but one."""
        is_full = self.pads or not self.keeps_rests
        return self.sizes[0] if len(set(self.sizes)) == 1 and is_full else None

    def in_file_order(self) -> Buckets:
        return Buckets((min(self.sizes),))

    def keeping_all(self) -> Buckets:
        return replace(self, keeps_rests=True)

    def __call__(self, items: Items) -> ExampleBatching:
        sizes, shapes = np.array(self.sizes), None
        bucket: Array = np.zeros(len(items), np.uint8)
        if self.boundaries:
            bucket = np.searchsorted(self.boundaries, items.longest(self.by), side="right")
        if self.pads:
            bounds = offsets_of(np.bincount(bucket, minlength=len(sizes)))
            whole = RowPlan(items, stable_order(bucket), bounds, np.arange(len(sizes)))
            shapes = replace(whole.shapes, rows=sizes)
        return ExampleBatching(items, bucket, sizes, self.keeps_rests, shapes)


class ExampleBatching(Batching):
    """A bucket gives a batch when it fills, and at the end its rest, padded to any `shapes`."""

    ignores_order = takes_windows = spans_epochs = True

    def __init__(
        self, items: Items, bucket: Array, sizes: Array, keeps_rests: bool, shapes: Shapes | None
    ) -> None:
        self._items, self.sizes, self._keeps_rests, self._shapes = items, sizes, keeps_rests, shapes
        self._bucket = bucket.astype(np.min_scalar_type(len(sizes)))
        self.bucket_counts = np.bincount(self._bucket, minlength=len(sizes))
        is_full = shapes is not None or not keeps_rests
        self.layout = Layout(only_value(sizes) if is_full else None, items.fixed_widths)
        if shapes is not None:
            widths = {name: only_value(width) for name, width in shapes.widths.items()}
            fixed = {name: width for name, width in widths.items() if width is not None}
            self.layout = replace(self.layout, widths=fixed, needs=("example_weight",))

    def most_batches(self, items: int, copies: int) -> int:
        batches = len(self.sizes)
        for size, count in sorted(
            zip(self.sizes.tolist(), self.bucket_counts.tolist(), strict=True)
        ):
            taken = min(items, count * copies)
            batches, items = batches + -(-taken // size), items - taken
        return batches

    def count_over(self, epochs: int) -> int:
        """The number of batches if `epochs` epochs are batched as one."""
        spare = self.sizes - 1 if self._keeps_rests else np.zeros_like(self.sizes)
        parts = zip(self.bucket_counts.tolist(), spare.tolist(), self.sizes.tolist(), strict=True)
        return sum((count * epochs + extra) // size for count, extra, size in parts)

    def by_bucket(self, order: Array) -> tuple[Array, Array]:
        """The places in `order` grouped by bucket, and how many each bucket has."""
        buckets = self._bucket[order]
        return stable_order(buckets), np.bincount(buckets, minlength=len(self.sizes))

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        return self.plan_part(order, epoch, is_last=True)[0]

    def plan_part(self, order: Array, epoch: EpochContext, is_last: bool) -> tuple[Plan, Array]:
        arrivals, counts = self.by_bucket(order)
        bucket, number = expand_runs(-(-counts // self.sizes))
        sizes = self.sizes[bucket]
        rows = np.minimum(sizes, counts[bucket] - number * sizes)
        bounds = offsets_of(rows)
        is_full = rows == sizes
        played = np.argsort(np.where(is_full, arrivals[bounds[1:] - 1], len(order) + bucket))
        if not (is_last and self._keeps_rests):
            played = played[is_full[played]]
        if epoch.is_shuffled and len(self.sizes) > 1:
            played = played[epoch.draws(Purpose.BATCHES).permutation(len(played))]

        def padded(shapes: Shapes) -> Shapes:
            return shapes if self._shapes is None else self._shapes[bucket]

        members, (rest, place) = order[arrivals], expand_runs(rows * ~is_full)
        return RowPlan(self._items, members, bounds, played, padded), members[bounds[rest] + place]


class Carry:
    """Finds what earlier epochs left waiting, without making their batches."""

    def __init__(self, batching: ExampleBatching, windows_of: Callable[[int], Windows]) -> None:
        self.batching, self._windows_of = batching, windows_of
        # A rare bucket needs at most as many epochs to fill as a batch has rows.
        self._tails = lru_cache(int(batching.sizes.max()))(self._find_tails)

    def into(self, epoch: int, first_epoch: int) -> Array:
        """The items waiting at the start of `epoch`, in a run that began with `first_epoch`."""
        missing = self.batching.bucket_counts * (epoch - first_epoch) % self.batching.sizes
        found = [np.zeros(0, np.int64)]
        while missing.any():
            epoch -= 1
            for bucket, tail in enumerate(self._tails(epoch)):
                found.append(tail[max(len(tail) - missing[bucket], 0) :])
                missing[bucket] -= len(found[-1])
        return np.concatenate(found[::-1])

    def _find_tails(self, epoch: int) -> list[Array]:
        """The last batch's worth of each bucket."""
        windows, batching = self._windows_of(epoch), self.batching
        tails = [np.zeros(0, np.int64)]
        for number in reversed(range(windows.count)):
            order = np.concatenate([windows.at(number), *tails])
            arrivals, counts = batching.by_bucket(order)
            buckets = np.split(arrivals, np.cumsum(counts)[:-1])
            tails = [order[b[-size:]] for b, size in zip(buckets, batching.sizes, strict=True)]
            if (counts >= np.minimum(batching.sizes, batching.bucket_counts)).all():
                break
        return tails
