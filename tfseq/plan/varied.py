"""Drawing each example's speed and crop, anew in each epoch.

The batching is given every example once for each speed, with the length that it has there. An
epoch's order then picks one of these versions, so budgets, buckets and shapes hold by themselves.
A draw is a hash of the seed, the epoch and the example, and depends on nothing else.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.join import Corpus
from tfseq.corpus.resampling import length_at_speed
from tfseq.errors import HParamsError
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.batching.tokens import TokenBudget
from tfseq.plan.interfaces import Batching, BatchingOptions
from tfseq.plan.randomness import EpochContext, mixed
from tfseq.plan.segments import Items, Plan, Segments, Shapes
from tfseq.plan.variation import Variation

_SPEED_STREAM, _CROP_STREAM = 1, 2


class VariedBatching(Batching):
    """The batching of `options`, over the versions that each epoch draws of the `items`.

    Version `speed * len(items) + item` is an item at the speed of that number.
    """

    def __init__(
        self, variation: Variation, corpus: Corpus, options: BatchingOptions, items: Items
    ) -> None:
        if not isinstance(options, Buckets | TokenBudget):
            raise HParamsError(f"Hparam '{variation.hparam}' needs 'examples' or 'tokens' batching")
        self._variation, self._items = variation, items
        self._columns = variation.columns(corpus)
        self._sources = [column.source for column in self._columns]
        self._names = [source.name for source in self._sources]
        self._own_lengths = replace(
            items, lengths={name: items.lengths[name] for name in self._names}
        ).equal_lengths(f"'{variation.hparam}'")

        # These tables are [speeds, items].
        self._speeds = self._allowed_speeds(options)
        self._at_speed = self._lengths_at(self._speeds)
        self._batching = options(self._versions(self._kept(self._at_speed)))

        inner = self._batching
        self.layout, self.takes_windows = inner.layout, inner.takes_windows
        self.ignores_order, self.spare_batches = inner.ignores_order, inner.spare_batches
        self.rejected = {why: self._in_any_version(mask) for why, mask in inner.rejected.items()}
        if inner.oversized is not None:
            self.oversized = self._in_any_version(inner.oversized)
        ignores_lengths = isinstance(options, Buckets) and not options.boundaries
        self.varies_by_epoch = len(self._speeds) > 1 and not ignores_lengths

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        return self.plan_part(order, epoch, is_last=True)[0]

    def plan_part(self, order: Array, epoch: EpochContext, is_last: bool) -> tuple[Plan, Array]:
        size = len(self._items)
        versions = self._drawn_speeds(order, epoch) * size + order
        plan, waiting = self._batching.plan_part(versions, epoch, is_last)
        return _VariedPlan(plan, self, epoch), waiting % max(size, 1)

    def most_batches(self, items: int, copies: int) -> int:
        of_any_versions = self._batching.most_batches(items, copies)
        shares = self._batching.batch_shares()
        if shares is None:
            return of_any_versions
        # An item comes at one speed. At worst the largest items come, each at its slowest.
        largest = np.sort(shares.reshape(self._speeds.shape).max(axis=0))[::-1]
        times = np.clip(items - copies * np.arange(len(largest)), 0, copies)
        return min(of_any_versions, int((largest * times).sum()) + self.spare_batches)

    def large_batch(self) -> tuple[int, Mapping[str, int]]:
        return self._batching.large_batch()

    def longest(self, name: str) -> Array:
        """Return the most steps that each item has in a column, in any epoch."""
        if name not in self._names:
            return self._items.lengths[name]
        return self._kept(self._at_speed).max(axis=0)

    def drawn(self, seed: int, epoch: int) -> tuple[Items, dict[str, Array]]:
        """Return the items with an epoch's lengths, and by hparam a mask of those that it cuts."""
        item = np.arange(len(self._items))
        whole = self._at_speed[self._drawn_speeds(item, EpochContext(seed, epoch, False)), item]
        lead, cut = self._sources[0], {}
        if self._variation.crop_length is not None:
            cut[lead.hparam_path("crop_length")] = whole > self._variation.crop_length
        for column in self._columns:
            if (limit := column.source.truncate_at) is not None:
                reason = column.source.hparam_path("max_seq_length")
                cut[reason] = (whole > limit) | column.cut[reason][self._items.example]
        lengths = dict.fromkeys(self._names, self._kept(whole))
        return replace(self._items, lengths={**self._items.lengths, **lengths}), cut

    def with_draws(self, segments: Segments, epoch: EpochContext) -> Segments:
        """Return the segments with their speeds, and the places at which their crops start."""
        item = np.searchsorted(self._items.example, segments.example)
        number = self._drawn_speeds(item, epoch)
        available = self._truncated(self._at_speed[number, item])
        spare = available - self._kept(available)
        start = _draws(segments.example, epoch, _CROP_STREAM, spare + 1)
        speed = self._speeds[number, item] if self._variation.speeds else None
        spans = {
            name: replace(span, start=start, speed=speed) if name in self._names else span
            for name, span in segments.spans.items()
        }
        return replace(segments, spans=spans)

    def _allowed_speeds(self, options: BatchingOptions) -> Array:
        """Each speed for each item, or 1 where it would break a length limit or the budget."""
        factors = np.array(self._variation.speeds or [1.0])
        speeds = np.repeat(factors[:, None], len(self._items), axis=1)
        whole = self._lengths_at(speeds)
        kept = self._kept(whole)
        is_barred = np.zeros(speeds.shape, bool)
        for source in self._sources:
            is_barred |= whole < (source.discard_under or 0)
            if source.discard_over is not None:
                is_barred |= kept > source.discard_over
        if self._variation.speeds and isinstance(options, TokenBudget):
            lenient = replace(options, oversized="alone", num_shapes=None)
            is_oversized = lenient(self._versions(kept)).oversized
            assert is_oversized is not None
            is_barred |= is_oversized.reshape(speeds.shape)
        return np.where(is_barred, 1.0, speeds)

    def _lengths_at(self, speeds: Array) -> Array:
        lengths = np.tile(self._own_lengths, (len(speeds), 1))
        for row, factor in enumerate(self._variation.speeds):
            is_changed = speeds[row] != 1
            lengths[row, is_changed] = length_at_speed(self._own_lengths[is_changed], factor)
        return lengths

    def _truncated(self, lengths: Array) -> Array:
        """Cut back what a lower speed has stretched past a `max_seq_length`."""
        for source in self._sources:
            if self._variation.speeds and source.truncate_at is not None:
                lengths = np.minimum(lengths, source.truncate_at)
        return lengths

    def _kept(self, lengths: Array) -> Array:
        """What a batch holds of these lengths."""
        lengths, crop_length = self._truncated(lengths), self._variation.crop_length
        return lengths if crop_length is None else np.minimum(lengths, crop_length)

    def _versions(self, lengths: Array) -> Items:
        """The items once for each row of `lengths`, which are those of the columns that vary."""
        items, copies = self._items, len(lengths)
        return replace(
            items,
            example=np.tile(items.example, copies),
            lengths={
                name: lengths.ravel() if name in self._names else np.tile(own, copies)
                for name, own in items.lengths.items()
            },
            depths={name: np.tile(own, copies) for name, own in items.depths.items()},
        )

    def _in_any_version(self, mask: Array) -> Array:
        return np.asarray(mask.reshape(self._speeds.shape).any(axis=0))

    def _drawn_speeds(self, item: Array, epoch: EpochContext) -> Array:
        return _draws(self._items.example[item], epoch, _SPEED_STREAM, len(self._speeds))


@dataclass(eq=False, repr=False)
class _VariedPlan(Plan):
    plan: Plan  # it has the versions' lengths, but neither their speeds nor their starts
    batching: VariedBatching
    epoch: EpochContext

    def __len__(self) -> int:
        return len(self.plan)

    def _shapes(self) -> Shapes:
        return self.plan.shapes

    def segments(self, first: int, stop: int) -> Segments:
        return self.batching.with_draws(self.plan.segments(first, stop), self.epoch)


def _draws(examples: Array, epoch: EpochContext, stream: int, limit: int | Array) -> Array:
    """For each example, a whole number from 0 to below `limit`."""
    state: Array = np.full(len(examples), epoch.seed, np.uint64)
    for part in (stream, epoch.number, examples):
        state = mixed(state) ^ np.asarray(part).astype(np.uint64)
    return (mixed(state) % np.asarray(limit).astype(np.uint64)).astype(np.int64)
