"""What becomes of each example in an epoch: it is kept, cut or dropped, and for which reason."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tfseq.arrays import Array, distinct_rows
from tfseq.corpus.join import MISMATCH
from tfseq.engine.hours import hours_in, hours_of
from tfseq.plan.drawing import Draw, Leftover, Picks
from tfseq.plan.histogram import ClassTable, Histogram
from tfseq.plan.histogram_planner import HistogramPlanner, SplitPlanner
from tfseq.plan.interfaces import REST_KEY
from tfseq.plan.planner import Planner
from tfseq.plan.segments import Segments
from tfseq.plan.varied import VariedBatching


class Tally:
    """Counts examples by reason, and names the first few."""

    def __init__(self, planner: Planner, max_names: int | None) -> None:
        self._corpus = planner.corpus
        self.max_names = max_names
        self.counts: dict[str, int] = {}
        self.names: dict[str, list[str]] = {}
        self.hours: dict[str, float] = {}

    def add(self, reason: str, examples: Array) -> None:
        """Count these examples, which are in rising order."""
        self.add_count(reason, len(examples), examples, hours_of(self._corpus, examples))

    def add_classes(self, reason: str, histogram: Histogram, classes: ClassTable) -> None:
        """Count all examples of some classes."""
        steps = {name: int(own.sum()) for name, own in classes.steps.items()}
        examples = histogram.listed(classes, self.max_names)
        self.add_count(reason, int(classes.counts.sum()), examples, hours_in(self._corpus, steps))

    def add_count(self, reason: str, count: int, examples: Array, hours: float | None) -> None:
        """Count so many examples. Those in `examples` are among them, and in rising order."""
        if count:
            self.counts[reason] = count
            self.names[reason] = self._corpus.names(examples[: self.max_names], reason)
            if hours is not None:
                self.hours[reason] = hours


class Fates:
    """Tallies what the filters drop. A subclass goes on through the planner's later steps."""

    kept: int
    hours_kept: float | None
    oversized = 0

    def __init__(self, planner: Planner, max_names: int | None) -> None:
        corpus = planner.corpus
        self.dropped = Tally(planner, max_names)
        self.cut = Tally(planner, max_names)
        if isinstance(planner, HistogramPlanner | SplitPlanner):
            classes = planner.histogram.classes
            for reason, is_dropped in classes.dropped.items():
                self.dropped.add_classes(reason, planner.histogram, classes[is_dropped])
        else:
            for reason, is_dropped in planner.options.selection.dropped(corpus):
                self.dropped.add(reason, np.flatnonzero(is_dropped))
        if corpus.join.strays:  # they are no examples of the corpus, so no mask holds them
            self.dropped.counts[MISMATCH] = len(corpus.join.skipped)
            self.dropped.names[MISMATCH] = list(corpus.join.skipped)[:max_names]


class Deliveries:
    """Adds up how much of each example the batches hold.

    Its arrays have an element for each of `examples`: all of a corpus that is in memory, and
    otherwise only the selected ones.
    """

    def __init__(self, planner: Planner) -> None:
        self._is_all = planner.corpus.is_loaded
        self._overlaps = planner.layout.overlaps
        self.examples = np.arange(planner.corpus.size) if self._is_all else planner.examples.example
        self.amounts = np.zeros(len(self.examples), np.int64)

    def add(self, segments: Segments) -> None:
        """Count the segments of some batches."""
        lengths = [span.length for span in segments.spans.values()]
        if self._overlaps:  # the first step of an example's further row was in the row before, too
            lengths = [span.length - (span.start > 0) for span in segments.spans.values()]
        np.add.at(self.amounts, self.places(segments.example), _amounts(lengths))

    def places(self, examples: Array) -> Array:
        """Return where some examples stand in the arrays."""
        return examples if self._is_all else np.searchsorted(self.examples, examples)

    def mask(self, examples: Array) -> Array:
        """Return a mask of some examples."""
        return np.bincount(self.places(examples), minlength=len(self.examples)) > 0


def _amounts(lengths: Sequence[Array]) -> Array | int:
    """How much of its example each piece is. The sum is the same however an example is cut up."""
    return np.maximum(sum(lengths), 1) if lengths else 1


class ExampleFates(Fates):
    """Follows single examples, and compares what is due of them with what was delivered."""

    def __init__(
        self, planner: Planner, epoch: int, delivered: Deliveries, max_names: int | None
    ) -> None:
        super().__init__(planner, max_names)
        items, examples, is_kept = planner.items, delivered.examples, delivered.amounts > 0
        kept = examples[is_kept]
        self.kept, self.hours_kept = len(kept), hours_of(planner.corpus, kept)

        def mask_of(chosen_items: Array) -> Array:
            return delivered.mask(items.example[chosen_items])

        for column in planner.corpus.columns.values():
            for reason, is_cut in column.cut.items():
                self.cut.add(reason, kept[is_cut[kept]])

        if planner.chunks:
            selected = planner.examples.example
            self.dropped.add("chunking", selected[planner.chunks.counts == 0])
            is_cut = delivered.mask(selected[planner.chunks.is_cut])
            self.cut.add("chunking", examples[is_cut & is_kept])

        if isinstance(planner.batching, VariedBatching):
            items, cut_items = planner.batching.drawn(planner.options.seed, epoch)
            for reason, is_cut in cut_items.items():
                self.cut.add(reason, examples[mask_of(is_cut) & is_kept])

        order = planner.order(epoch)
        for reason, is_rejected in planner.batching.rejected.items():
            lost_an_item = mask_of(order[is_rejected[order]])
            order = order[~is_rejected[order]]
            self.dropped.add(reason, examples[lost_an_item & ~mask_of(order)])
            self.cut.add(reason, examples[lost_an_item & is_kept])

        # Where a number of frames ends the epoch, the order holds more than the epoch does. The
        # report's `dropped_frames` then counts what short batches lose.
        if not planner.schedule.whole_sweeps:
            due = np.zeros(len(examples), np.int64)
            lengths = [lengths[order] for lengths in items.lengths.values()]
            np.add.at(due, delivered.places(items.example[order]), _amounts(lengths))
            self.dropped.add(REST_KEY, examples[(due > 0) & ~is_kept])
            self.cut.add(REST_KEY, examples[(delivered.amounts < due) & is_kept])

        if (is_oversized := planner.batching.oversized) is not None:
            self.oversized = int(mask_of(order[is_oversized[order]]).sum())


def _lost_of(draw: Draw, leftover: Leftover) -> tuple[Array, Array, Array, Array]:
    """The examples in a leftover, their classes, how much of each it has, and whether that is all.

    A mixture may have drawn an example several times.
    """
    sizes, (classes, ranks) = draw.histogram.kept.counts, leftover.picks
    table, numbers = distinct_rows([classes, ranks % sizes[classes]])
    classes, ranks = table.T
    shares = np.bincount(numbers, leftover.shares, len(table))
    copies = -((ranks - draw.counts[classes]) // sizes[classes])
    return draw.examples(Picks(classes, ranks)), classes, shares, shares > copies - 1e-12


class ClassFates(Fates):
    """Follows a histogram's classes. Only the few examples of dropped final batches are listed.

    Attributes:
        steps: The steps that the batches hold, by dataset.
    """

    def __init__(self, planner: HistogramPlanner, epoch: int, max_names: int | None) -> None:
        super().__init__(planner, max_names)
        self._corpus, self._draw = planner.corpus, planner.draw(epoch)
        self._classes = classes = planner.histogram.kept
        is_batched = planner.is_batched()
        drawn = np.minimum(self._draw.counts, classes.counts)  # without a mixture's repetitions
        parts = [_lost_of(*part) for part in planner.leftovers(epoch)]
        examples, of_class, shares, is_lost = map(np.concatenate, zip(*parts, strict=True))
        self._lost = examples[is_lost]

        for reason, is_rejected in planner.batching.rejected.items():
            self._tally(self.dropped, reason, drawn * is_rejected)
        kept = drawn * is_batched - np.bincount(of_class[is_lost], minlength=len(classes))
        for reason, is_cut in classes.cut.items():
            self._tally(self.cut, reason, kept * is_cut)
        self.dropped.add(REST_KEY, np.sort(self._lost))
        self.cut.add(REST_KEY, np.sort(examples[~is_lost]))

        self.kept, self.hours_kept = int(kept.sum()), hours_in(self._corpus, self._steps_in(kept))
        if (is_oversized := planner.batching.oversized) is not None:
            self.oversized = int(drawn[is_oversized & is_batched].sum())
        lengths = planner.histogram.examples.taken(examples).lengths
        self.steps = {
            name: steps - round(float(shares @ lengths[name]))
            for name, steps in self._steps_in(self._draw.counts * is_batched).items()
        }

    def _tally(self, tally: Tally, reason: str, counts: Array) -> None:
        """Count so many of the drawn examples of each class."""
        most = None if tally.max_names is None else tally.max_names + len(self._lost)
        examples = np.setdiff1d(self._draw.without(counts == 0).listed(most), self._lost)
        hours = hours_in(self._corpus, self._steps_in(counts))
        tally.add_count(reason, int(counts.sum()), examples, hours)

    def _steps_in(self, counts: Array) -> Mapping[str, int]:
        """The steps of so many examples of each class. Part of a class has its mean length."""
        whole, part = np.divmod(counts, self._classes.counts)
        return {
            name: int(whole @ steps) + round(float(part @ (steps / self._classes.counts)))
            for name, steps in self._classes.steps.items()
        }
