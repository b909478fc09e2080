"""Making an epoch's report, by counting what the gather would really make of its plan."""

from collections.abc import Sequence

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Column
from tfseq.corpus.join import MISMATCH, Corpus
from tfseq.corpus.text import TextColumn
from tfseq.engine.hours import hours_of
from tfseq.engine.report import Report, StepCounts
from tfseq.gather.block import Block, blocks_of, padded_steps
from tfseq.gather.corruption import Corrupter
from tfseq.gather.outputs import Output
from tfseq.gather.text import text_runs
from tfseq.plan.corruption import TARGET
from tfseq.plan.planner import Planner
from tfseq.plan.segments import Shapes
from tfseq.plan.varied import VariedBatching

_FINAL_BATCH = "allow_smaller_final_batch"


def count_epoch(
    corpus: Corpus,
    planner: Planner,
    outputs: Sequence[Output],
    route_reason: str,
    epoch: int,
    max_names: int | None = 0,
) -> Report:
    """The report of one epoch, with the shapes of `outputs` and `max_names` names a reason."""
    plan = planner.plan(epoch)
    step_counts, delivered = _walk_blocks(corpus, planner, epoch)
    fates = _Fates(corpus, planner, epoch, delivered, max_names)
    examples = len(corpus.members) + corpus.join.strays
    kept = int(np.count_nonzero(delivered))
    faults: dict[str, str] = {}
    converted: dict[str, int] = {}
    for column in corpus.columns.values():
        faults |= column.skipped
        converted |= column.metadata.get("converted", {})
    sizes = [plan.shapes.rows, *plan.shapes.widths.values(), *plan.shapes.depths.values()]
    return Report(
        route="planned",
        route_reason=route_reason,
        epoch=epoch,
        examples=examples,
        kept=kept,
        dropped=fates.dropped.counts,
        dropped_names=fates.dropped.names,
        cut=fates.cut.counts,
        cut_names=fates.cut.names,
        in_other_epochs=examples - kept - sum(fates.dropped.counts.values()),
        oversized=fates.oversized,
        dropped_frames=plan.dropped_frames,
        skipped=faults | corpus.join.skipped,
        converted=converted,
        unused_keys=dict(corpus.join.unused),
        batches=len(plan),
        shapes={output.key: output.full_shape for output in outputs},
        distinct_shapes=len(np.unique(np.column_stack(sizes), axis=0)),
        datasets=step_counts,
        hours_kept=hours_of(corpus, delivered > 0),
        hours_dropped=fates.dropped.hours,
    )


def _walk_blocks(
    corpus: Corpus, planner: Planner, epoch: int
) -> tuple[dict[str, StepCounts], Array]:
    """Each dataset's steps, and how much of each example the batches hold."""
    measured = [column for column in corpus.columns.values() if column.lengths is not None]
    counts = {column.name: StepCounts() for column in measured}
    plan, overlaps = planner.plan(epoch), planner.layout.overlaps
    # No count depends on where the spans fall, so any seed will do.
    corrupter = Corrupter.of(corpus, planner.options, lambda: 0, is_steady=True)
    if corrupter:
        counts[TARGET] = StepCounts()
    delivered = np.zeros(corpus.size, np.int64)

    def batch_bytes(shapes: Shapes) -> Array:
        return 8 * np.sum([padded_steps(shapes, name) for name in (None, *counts)], axis=0)

    for first, stop in blocks_of(plan, batch_bytes):
        block = Block(plan, epoch, first, stop)
        spans = block.segments.spans.values()
        lengths = [span.length for span in spans]
        if overlaps:  # the first step of an example's further row was in the row before, too
            lengths = [span.length - (span.start > 0) for span in spans]
        np.add.at(delivered, block.segments.example, _amounts(lengths))
        if corrupter:
            _count_corrupted(corrupter, block, counts)
            continue
        for column in measured:
            _count_steps(column, block, counts[column.name])
    return counts, delivered


def _count_corrupted(corrupter: Corrupter, block: Block, counts: dict[str, StepCounts]) -> None:
    """Words, and the unknown ones among them, are counted in the intact text."""
    pieces, text = corrupter.pieces(block), corrupter.column
    for name, side in counts.items():
        runs = pieces.block.runs(name)
        side.tokens += int(runs.length.sum())
        side.padded += int(runs.shapes.prod(axis=1).sum())
    counts[text.name].words += len(pieces.tokens)
    counts[text.name].unknown += int(np.count_nonzero(pieces.tokens == text.unknown_id))


def _amounts(lengths: Sequence[Array]) -> Array | int:
    """How much of its example each piece is. The sum is the same however an example is cut up."""
    return np.maximum(sum(lengths), 1) if lengths else 1


def _count_steps(column: Column, block: Block, counts: StepCounts) -> None:
    runs = text_runs(column, block) if isinstance(column, TextColumn) else block.runs(column.name)
    counts.tokens += int(runs.length.sum())
    counts.padded += int(runs.shapes.prod(axis=1).sum())
    if isinstance(column, TextColumn):
        ids = runs.read(column.ids).values
        counts.unknown += int(np.count_nonzero(ids == column.unknown_id))
        markers = runs.markers(column.ids, column.ids.lengths[runs.sequence])
        counts.words += int(runs.length.sum()) - sum(len(targets) for _, targets in markers)


class _Tally:
    """Counts examples by reason, and names the first few."""

    def __init__(self, corpus: Corpus, max_names: int | None) -> None:
        self._corpus = corpus
        self._max_names = max_names
        self.counts: dict[str, int] = {}
        self.names: dict[str, list[str]] = {}
        self.hours: dict[str, float] = {}

    def add(self, reason: str, mask: Array) -> None:
        """Count the examples of a mask."""
        if count := int(np.count_nonzero(mask)):
            self.counts[reason] = count
            self.names[reason] = self._corpus.names(np.flatnonzero(mask)[: self._max_names], reason)
            if (hours := hours_of(self._corpus, mask)) is not None:
                self.hours[reason] = hours


class _Fates:
    """Follows the examples through the planner's steps, and tallies those that each one loses."""

    def __init__(
        self, corpus: Corpus, planner: Planner, epoch: int, delivered: Array, max_names: int | None
    ) -> None:
        self._items = planner.items
        self._size = corpus.size
        self.dropped = _Tally(corpus, max_names)
        self.cut = _Tally(corpus, max_names)
        is_kept = delivered > 0

        for reason, is_dropped in planner.options.selection.dropped(corpus):
            self.dropped.add(reason, is_dropped)
        if corpus.join.strays:  # they are no examples of the corpus, so no mask holds them
            self.dropped.counts[MISMATCH] = len(corpus.join.skipped)
            self.dropped.names[MISMATCH] = list(corpus.join.skipped)[:max_names]
        for column in corpus.columns.values():
            for reason, is_cut in column.cut.items():
                self.cut.add(reason, is_cut & is_kept)

        if planner.chunks:
            selected = planner.examples.example
            self.dropped.add("chunking", self._mask(selected[planner.chunks.counts == 0]))
            self.cut.add("chunking", self._mask(selected[planner.chunks.is_cut]) & is_kept)

        if isinstance(planner.batching, VariedBatching):
            self._items, cut_items = planner.batching.drawn(planner.options.seed, epoch)
            for reason, is_cut in cut_items.items():
                self.cut.add(reason, self._examples_of(np.flatnonzero(is_cut)) & is_kept)

        order = planner.order(epoch)
        for reason, is_rejected in planner.batching.rejected.items():
            lost_an_item = self._examples_of(order[is_rejected[order]])
            order = order[~is_rejected[order]]
            self.dropped.add(reason, lost_an_item & ~self._examples_of(order))
            self.cut.add(reason, lost_an_item & is_kept)

        # Where a number of frames ends the epoch, the order holds more than the epoch does. The
        # report's `dropped_frames` then counts what short batches lose.
        if not planner.schedule.whole_sweeps:
            due = np.zeros(corpus.size, np.int64)
            lengths = [lengths[order] for lengths in self._items.lengths.values()]
            np.add.at(due, self._items.example[order], _amounts(lengths))
            self.dropped.add(_FINAL_BATCH, (due > 0) & ~is_kept)
            self.cut.add(_FINAL_BATCH, (delivered < due) & is_kept)

        self.oversized = 0
        if (is_oversized := planner.batching.oversized) is not None:
            self.oversized = int(self._examples_of(order[is_oversized[order]]).sum())

    def _examples_of(self, items: Array) -> Array:
        """A mask of the examples that these items are of."""
        return self._mask(self._items.example[items])

    def _mask(self, examples: Array) -> Array:
        return np.bincount(examples, minlength=self._size) > 0
