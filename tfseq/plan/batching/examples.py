"""The batching `examples`, which is Texar's: so many examples a batch, in buckets by length."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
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
    """Read the batch sizes and buckets. The lengths of the datasets `by` pick the bucket."""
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
    """The options of `examples`. Without boundaries there is one bucket.

    Attributes:
        sizes: The batch size of each bucket.
        keeps_rests: True if a bucket's last batch is kept even when it is not full.
        boundaries: The least length of each bucket after the first.
        by: The columns whose longest gives an example's length.
        pads: True if all batches of a bucket are padded to one shape.
    """

    sizes: tuple[int, ...]
    keeps_rests: bool = True
    boundaries: tuple[int, ...] = ()
    by: tuple[str, ...] = ()
    pads: bool = False

    @property
    def fixed_rows(self) -> int | None:
        """The number of rows if all batches have the same, and otherwise None."""
        is_full = self.pads or not self.keeps_rests
        return self.sizes[0] if len(set(self.sizes)) == 1 and is_full else None

    def in_file_order(self) -> Buckets:
        return Buckets((min(self.sizes),))

    def keeping_all(self) -> Buckets:
        return replace(self, keeps_rests=True)

    def __call__(self, items: Items) -> ExampleBatching:
        sizes = np.array(self.sizes)
        shapes = None
        bucket: Array = np.zeros(len(items), np.uint8)
        if self.boundaries:
            bucket = np.searchsorted(self.boundaries, items.longest(self.by), side="right")
        if self.pads:
            # A bucket's widths are those of one batch that holds all of its items.
            bounds = offsets_of(np.bincount(bucket, minlength=len(sizes)))
            whole = RowPlan(items, stable_order(bucket), bounds, np.arange(len(sizes)))
            shapes = replace(whole.shapes, rows=sizes)
        return ExampleBatching(items, bucket, sizes, self.keeps_rests, shapes)


class ExampleBatching(Batching):
    """Items arrive in order, and a bucket gives a batch whenever it is full. Rests come last.

    `bucket` is each item's bucket, and `sizes` each bucket's batch size. With `shapes`, which has
    one for each bucket, every batch is padded to its bucket's shape.
    """

    ignores_order = True
    takes_windows = True
    spans_epochs = True  # in a pass of several epochs, rests wait for the next epoch's items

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
        # At worst every bucket has a rest, and the items go to the buckets of the smallest batches.
        batches = len(self.sizes)
        for size, count in sorted(self._sizes_and_counts()):
            taken = min(items, count * copies)
            batches += -(-taken // size)
            items -= taken
        return batches

    def count_over(self, epochs: int) -> int:
        """Return the number of batches if `epochs` epochs are batched as one."""
        if self._keeps_rests:
            return sum(-(-count * epochs // size) for size, count in self._sizes_and_counts())
        return sum(count * epochs // size for size, count in self._sizes_and_counts())

    def _sizes_and_counts(self) -> Iterator[tuple[int, int]]:
        """Pair each bucket's batch size with its items, as Python ints, which cannot overflow."""
        return zip(self.sizes.tolist(), self.bucket_counts.tolist(), strict=True)

    def by_bucket(self, order: Array) -> tuple[Array, Array]:
        """Return the positions in `order`, grouped by bucket, and how many each bucket has."""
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
        # A full batch comes when its last member arrives. The rests follow, bucket by bucket.
        played = np.argsort(np.where(is_full, arrivals[bounds[1:] - 1], len(order) + bucket))
        if not (is_last and self._keeps_rests):
            played = played[is_full[played]]
        if epoch.is_shuffled and len(self.sizes) > 1:
            played = played[epoch.draws(Purpose.BATCHES).permutation(len(played))]

        members = order[arrivals]
        rest, place = expand_runs(np.where(is_full, 0, rows))
        plan = RowPlan(self._items, members, bounds, played)
        if (shapes := self._shapes) is not None:
            plan.adjust = lambda _: shapes[bucket]
        return plan, members[bounds[rest] + place]


class Carry:
    """Finds the items that earlier epochs left in buckets, without planning those epochs."""

    def __init__(self, batching: ExampleBatching, windows_of: Callable[[int], Windows]) -> None:
        self.batching, self._windows_of = batching, windows_of
        # A rare bucket needs at most as many epochs to fill as a batch has rows.
        self._tails = lru_cache(int(batching.sizes.max()))(self._find_tails)

    def into(self, epoch: int, first_epoch: int) -> Array:
        """Return the items waiting at the start of `epoch`, in a pass from `first_epoch` on."""
        # How many wait in each bucket follows from the counts. They are its latest arrivals.
        missing = self.batching.bucket_counts * (epoch - first_epoch) % self.batching.sizes
        found = [np.zeros(0, np.int64)]
        while missing.any():
            epoch -= 1
            for bucket, tail in enumerate(self._tails(epoch)):
                found.append(tail[max(len(tail) - missing[bucket], 0) :])
                missing[bucket] -= len(found[-1])
        return np.concatenate(found[::-1])

    def _find_tails(self, epoch: int) -> list[Array]:
        """Return each bucket's last arrivals in an epoch: as many as one of its batches holds."""
        windows, batching = self._windows_of(epoch), self.batching
        tails = [np.zeros(0, np.int64)]
        for number in reversed(range(windows.count)):
            order = np.concatenate([windows.at(number), *tails])
            arrivals, counts = batching.by_bucket(order)
            runs = np.split(arrivals, np.cumsum(counts)[:-1])
            tails = [order[run[-size:]] for run, size in zip(runs, batching.sizes, strict=True)]
            if (counts >= np.minimum(batching.sizes, batching.bucket_counts)).all():
                break
        return tails
