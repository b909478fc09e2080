"""The batching `examples`, which is Texar's: so many examples a batch, in buckets by length."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of, only_value, round_up, stable_order
from tfseq.hparams.section import Section
from tfseq.plan.drawing import Draw, DrawnPlan, Leftover, Members, playing_order
from tfseq.plan.interfaces import (
    Batching,
    BatchingOptions,
    BatchingType,
    BufferUse,
    PlanRequest,
    Windows,
)
from tfseq.plan.randomness import EpochContext, Purpose
from tfseq.plan.segments import Items, Layout, Plan, RowPlan, Segments, Shapes


def _read(request: PlanRequest) -> Buckets:
    buckets = read_buckets(request.hparams, request.bucket_by)
    rows_multiple = request.batching.integer("rows_multiple", 1)
    return replace(buckets, pads=request.batching["pad_buckets"], rows_multiple=rows_multiple)


_DEFAULTS = {"pad_buckets": False, "rows_multiple": 1}
EXAMPLES = BatchingType(_read, _DEFAULTS, buffer_use=BufferUse.SLIDING, needs_lengths=False)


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
        rows_multiple: Filler rows bring each batch up to a multiple of this.
    """

    sizes: tuple[int, ...]
    keeps_rests: bool = True
    boundaries: tuple[int, ...] = ()
    by: tuple[str, ...] = ()
    pads: bool = False
    rows_multiple: int = 1

    @property
    def fixed_rows(self) -> int | None:
        """The number of rows if all batches have the same, and otherwise None."""
        is_full = self.pads or not self.keeps_rests
        rows = {round_up(size, self.rows_multiple) for size in self.sizes}
        return rows.pop() if len(rows) == 1 and is_full else None

    def in_file_order(self) -> Buckets:
        return Buckets((min(self.sizes),))

    def keeping_all(self) -> Buckets:
        return replace(self, keeps_rests=True)

    @property
    def takes_histograms(self) -> bool:
        return True

    def distinctions(self, lengths: Mapping[str, Array]) -> Sequence[Array]:
        return [self._bucket_of(lengths)] if self.boundaries else []

    def _bucket_of(self, lengths: Mapping[str, Array]) -> Array:
        longest: Array = np.maximum.reduce([lengths[name] for name in self.by or lengths])
        return np.searchsorted(self.boundaries, longest, side="right")

    def __call__(self, items: Items) -> ExampleBatching:
        sizes = np.array(self.sizes)
        shapes = None
        bucket: Array = np.zeros(len(items), np.uint8)
        if self.boundaries:
            bucket = self._bucket_of(items.lengths)
        if self.pads:
            # A bucket's widths are those of one batch that holds all of its items.
            bounds = offsets_of(np.bincount(bucket, minlength=len(sizes)))
            whole = RowPlan(items, stable_order(bucket), bounds, np.arange(len(sizes)))
            shapes = replace(whole.shapes, rows=sizes)
        return ExampleBatching(items, bucket, sizes, self.keeps_rests, shapes, self.rows_multiple)


class ExampleBatching(Batching):
    """Items arrive in order, and a bucket gives a batch whenever it is full. Rests come last.

    `bucket` is each item's bucket, and `sizes` each bucket's batch size. With `shapes`, which has
    one for each bucket, every batch is padded to its bucket's shape. Filler rows then bring it up
    to a multiple of `rows_multiple`.
    """

    ignores_order = True
    takes_windows = True
    spans_epochs = True  # in a pass of several epochs, rests wait for the next epoch's items

    def __init__(
        self,
        items: Items,
        bucket: Array,
        sizes: Array,
        keeps_rests: bool,
        shapes: Shapes | None,
        rows_multiple: int = 1,
    ) -> None:
        self._items, self.sizes, self._keeps_rests, self._shapes = items, sizes, keeps_rests, shapes
        self._rows_multiple = rows_multiple
        self._bucket = bucket.astype(np.min_scalar_type(len(sizes)))
        self.bucket_counts = items.count_by(self._bucket, len(sizes))
        self.spare_batches = len(sizes)  # a rest for each bucket
        is_full = shapes is not None or not keeps_rests
        rows = only_value(round_up(sizes, rows_multiple)) if is_full else None
        needs = ("example_weight",) if rows_multiple > 1 else ()
        self.layout = Layout(rows, items.fixed_widths, needs=needs)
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

    def batch_shares(self) -> Array:
        return np.asarray(1 / self.sizes[self._bucket])

    def large_batch(self) -> tuple[int, Mapping[str, int]]:
        if self._shapes is None:
            rows = int(np.minimum(self.sizes, self.bucket_counts).max())
            return round_up(rows, self._rows_multiple), self.layout.widths
        widths = self._shapes.widths
        steps = self.sizes * sum(widths.values(), np.ones(len(self.sizes)))
        bucket = int(np.argmax(steps * (self.bucket_counts > 0)))
        rows = round_up(int(self.sizes[bucket]), self._rows_multiple)
        return rows, {name: int(width[bucket]) for name, width in widths.items()}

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
        plan = RowPlan(self._items, members, bounds, played, partial(self._padded, bucket))
        return plan, members[bounds[rest] + place]

    def plan_drawn(
        self, draw: Draw, epoch: EpochContext, earlier_epochs: int, is_last: bool
    ) -> DrawnPlan:
        sizes = self.sizes
        members = Members(draw, self._bucket, len(sizes), epoch)
        # What waits in a bucket are the last members of earlier epochs, at places below 0.
        waiting = np.array([n * earlier_epochs % size for size, n in self._sizes_and_counts()])
        full, rests = np.divmod(waiting + members.counts, sizes)
        keeps_rests = is_last and self._keeps_rests
        first_runs = offsets_of(full + (rests > 0) if keeps_rests else full)
        played = playing_order(int(first_runs[-1]), epoch, shuffles=len(sizes) > 1)

        def segments(first: int, stop: int) -> Segments:
            runs = played[first:stop]
            bucket = np.searchsorted(first_runs, runs, "right") - 1
            starts = (runs - first_runs[bucket]) * sizes[bucket] - waiting[bucket]
            rows = np.minimum(sizes[bucket], members.counts[bucket] - starts)
            batch, row = expand_runs(rows)
            picks = members.in_groups(bucket[batch], starts[batch] + row)
            return draw.rows(picks, rows, partial(self._padded, bucket))

        def leftover() -> Leftover:
            bucket, place = expand_runs(np.zeros_like(rests) if keeps_rests else rests)
            return Leftover.whole(members.in_groups(bucket, members.counts[bucket] - 1 - place))

        return DrawnPlan(len(played), segments, leftover)

    def _padded(self, bucket: Array, shapes: Shapes) -> Shapes:
        """Enlarge the shapes of some batches, given the bucket of each."""
        if self._shapes is not None:
            shapes = self._shapes[bucket]
        return replace(shapes, rows=round_up(shapes.rows, self._rows_multiple))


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
