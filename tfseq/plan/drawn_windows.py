"""A shuffle by windows of shards, planned from the shards' own histograms.

The windows are those of `shard_windows.py`. Their batches are counted from the index, and only the
examples of the windows that are being read are listed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import cast

import numpy as np

from tfseq.arrays import Array, LazyArray, offsets_of, stable_order, sums_by
from tfseq.corpus.portable import INDEX_FOLDER, PortableCorpus
from tfseq.plan.drawing import Draw, DrawnPlan, Leftover
from tfseq.plan.histogram import Histogram
from tfseq.plan.histogram_planner import HistogramPlanner
from tfseq.plan.in_windows import segments_across
from tfseq.plan.planner import PlanOptions
from tfseq.plan.randomness import EpochContext
from tfseq.plan.segments import Plan, Segments
from tfseq.plan.shard_windows import ShardWindows
from tfseq.store.length_index import CLASSES_FILE, SHARDS_FILE, LengthIndex, ShardHistograms

_WINDOWS_KEPT = 2  # a block may reach from one into the next


class DrawnWindowPlanner(HistogramPlanner):
    """Draws each window on its own, and tells a remote corpus's cache what will be needed."""

    corpus: PortableCorpus

    def __init__(self, corpus: PortableCorpus, options: PlanOptions) -> None:
        def path_of(name: str) -> Path:
            return corpus.shards.side_file(f"{INDEX_FOLDER}/{name}", name == CLASSES_FILE)

        assert corpus.window is not None
        self._windows_of = ShardWindows(corpus.shards.firsts, corpus.window, shuffles=True).shards
        self._by_shard = ShardHistograms.open(path_of(SHARDS_FILE))
        self._listed = lru_cache(_WINDOWS_KEPT)(self._list_examples)
        index = LengthIndex.on_demand(path_of, corpus.size)
        histogram = Histogram.of(corpus, index, options.selection, options.batching.distinctions)
        super().__init__(corpus, options, histogram)

    def leftovers(self, epoch: int) -> Iterator[tuple[Draw, Leftover]]:
        for number, shards in enumerate(self._windows_of(self.options.seed, epoch)):
            draw = self._draw_of(shards)
            yield draw, self._planned(draw, self._context(epoch, number)).leftover()

    def most_batches(self) -> int:
        return sum(self._batch_counts.values())

    @cached_property
    def _batch_counts(self) -> dict[int, int]:
        """By its first shard, each window's number of batches, which no seed or epoch changes."""
        return {
            int(shards[0]): len(self._planned(self._draw_of(shards), self._context(0, 0)))
            for shards in self._windows_of(0, 0)
        }

    def _forget_plans(self) -> None:
        super()._forget_plans()
        self._carry = None

    def _make_plan(self, epoch: int, first_epoch: int, ends_pass: bool) -> Plan:
        windows = self._windows_of(self.options.seed, epoch)
        first_batches = offsets_of(np.array([self._batch_counts[own[0]] for own in windows]))
        upcoming = [*windows, self._windows_of(self.options.seed, epoch + 1)[0]]

        @lru_cache(_WINDOWS_KEPT)
        def plan_of(number: int) -> DrawnPlan:
            return self._planned(self._draw_of(windows[number]), self._context(epoch, number))

        def announced(number: int) -> DrawnPlan:
            if (shard_cache := self.corpus.shards.cache) is not None:
                shard_cache.expect(np.concatenate(upcoming[number : number + 2]).tolist())
            return plan_of(number)

        def segments(first: int, stop: int) -> Segments:
            return segments_across(announced, first_batches, first, stop)

        largest = int(np.argmax(np.diff(first_batches)))

        def model() -> Plan:
            draw = self._draw_of(windows[largest]).without_disk()
            return self._planned(draw, self._context(epoch, 0))

        return self._finished(DrawnPlan(int(first_batches[-1]), segments, model=model))

    def _context(self, epoch: int, window: int) -> EpochContext:
        return EpochContext(self.options.seed, epoch, is_shuffled=True, window=window)

    def _draw_of(self, shards: Array) -> Draw:
        """Return all of a window, with a histogram of its own. No shard is read yet."""
        kept, counts = self.histogram.kept, np.zeros(len(self.items) + 1, np.int64)
        for shard in shards.tolist():
            starts, sizes = self._by_shard.classes_of(shard)
            counts += sums_by(self._kept_class_at(starts), sizes, len(counts))
        counts = counts[:-1]

        def ids_at(places: Array) -> Array:
            return self._listed(tuple(shards.tolist()))[places] if len(places) else places

        classes = replace(kept, counts=counts, starts=offsets_of(counts)[:-1])
        ids = cast(Array, LazyArray(int(counts.sum()), np.int64, ids_at))
        return Draw(Histogram(classes, ids, self.histogram.examples), counts)

    def _list_examples(self, shards: tuple[int, ...]) -> Array:
        """Return the examples of some shards, sorted by kept class. The others come last."""
        classes, examples = [], []
        for shard in shards:
            starts, numbers = self._by_shard.classify(shard, self.corpus.facts.of_shard(shard))
            of_class = self._kept_class_at(starts).astype(np.min_scalar_type(len(self.items)))
            classes.append(of_class[numbers])
            examples.append(self.corpus.shards.firsts[shard] + np.arange(len(numbers)))
        return np.concatenate(examples)[stable_order(np.concatenate(classes))]

    def _kept_class_at(self, starts: Array) -> Array:
        """Return the kept class at each place of the index, or for any other the number of them."""
        kept = self.histogram.kept
        classes = np.searchsorted(kept.starts + kept.counts, starts, "right")
        return np.where(np.append(kept.starts, 0)[classes] <= starts, classes, len(kept))
