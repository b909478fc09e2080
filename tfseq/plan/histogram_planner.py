"""Planning a portable corpus from its histogram, with nothing in memory for each example."""

from __future__ import annotations

from collections.abc import Iterator

from tfseq.arrays import Array
from tfseq.corpus.join import Corpus
from tfseq.plan.drawing import Draw, DrawnPlan, Leftover
from tfseq.plan.histogram import Histogram
from tfseq.plan.interfaces import Ordering
from tfseq.plan.order.blending import Blending
from tfseq.plan.order.shuffling import Shuffling
from tfseq.plan.planner import Planner, PlanOptions
from tfseq.plan.randomness import Draws, EpochContext, Purpose
from tfseq.plan.segments import Items, Plan
from tfseq.plan.strata import FINEST, Strata


def takes_whole_examples(options: PlanOptions) -> bool:
    """Return True if the batching takes histograms, and no step rewrites the examples before it."""
    rewrites = (
        options.chunking is not None
        or bool(options.context)
        or options.pooled_examples > 0
        or options.variation is not None
        or (options.corruption is not None and options.corruption.row_length is None)
        or options.schedule.repeats > 1
        or options.schedule.frames is not None
    )
    return options.batching.takes_histograms and not rewrites


def shuffles_globally(ordering: Ordering) -> bool:
    """Return True for `shuffle` without a buffer."""
    return isinstance(ordering, Shuffling) and ordering.shuffles and ordering.buffer_size is None


class SplitPlanner(Planner):
    """Lists a small split from the index, so that the other splits' lengths need not be loaded."""

    def __init__(self, corpus: Corpus, options: PlanOptions, histogram: Histogram) -> None:
        self.histogram = histogram
        super().__init__(corpus, options)

    def _select(self) -> Items:
        return self.histogram.examples.taken(self.histogram.listed(self.histogram.kept))


class HistogramPlanner(Planner):
    """Its `examples` and `items` are the histogram's classes, and an epoch's order is a `Draw`."""

    def __init__(self, corpus: Corpus, options: PlanOptions, histogram: Histogram) -> None:
        self.histogram = histogram
        super().__init__(corpus, options)

    def order(self, epoch: int) -> Array:
        raise NotImplementedError("A histogram has no list of its order; see `draw`")

    def draw(self, epoch: int) -> Draw:
        """Return the epoch's examples, with those that the batching rejects."""
        seed, ordering, counts = (
            self.options.seed,
            self.options.ordering,
            self.histogram.kept.counts,
        )
        if isinstance(ordering, Blending):
            return ordering.draw(self.histogram, seed, epoch)
        if self.schedule.parts == 1:
            return Draw(self.histogram, counts)
        first, stop = self.schedule.part_of(epoch, self.items.total())
        draws = Draws(seed, epoch // self.schedule.parts, Purpose.FRAMES)
        strata = Strata(counts, FINEST, draws)
        skipped = strata.first(first)
        return Draw(self.histogram, strata.first(stop) - skipped, draws.raw(len(counts)), skipped)

    def leftovers(self, epoch: int) -> Iterator[tuple[Draw, Leftover]]:
        """Yield what the epoch's final batches drop, with the draw that it is of."""
        draw = self.draw(epoch)
        yield draw, self._planned(draw, EpochContext(self.options.seed, epoch, True)).leftover()

    def most_batches(self) -> int:
        total = self.items.total()
        if (most := self.options.ordering.most_examples) is not None:
            return self.batching.most_batches(most, most)
        # A part ends between two strata, which may be a few examples late.
        part = -(-total // self.schedule.parts) + total // FINEST + len(self.items)
        return self.batching.most_batches(min(part, total), 1)

    def _select(self) -> Items:
        return self.histogram.items

    def _make_plan(self, epoch: int, first_epoch: int, ends_pass: bool) -> Plan:
        draw, context = self.draw(epoch), EpochContext(self.options.seed, epoch, is_shuffled=True)
        in_pass = (context, epoch - first_epoch, ends_pass)
        plan = self._planned(draw, *in_pass)
        plan.model = lambda: self._planned(draw.without_disk(), *in_pass)
        return self._finished(plan)

    def _planned(
        self, draw: Draw, epoch: EpochContext, earlier_epochs: int = 0, is_last: bool = True
    ) -> DrawnPlan:
        batched = draw.without(~self.is_batched())
        return self.batching.plan_drawn(batched, epoch, earlier_epochs, is_last)
