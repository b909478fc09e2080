"""Making an epoch's report, by counting what the gather would really make of its plan."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Column
from tfseq.corpus.join import MISMATCH, Corpus
from tfseq.corpus.text import TextColumn
from tfseq.engine.report import Report, StepCounts
from tfseq.gather.block import Block, block_bounds, padded_steps
from tfseq.gather.outputs import Output
from tfseq.gather.text import text_runs
from tfseq.plan.planner import Planner
from tfseq.plan.segments import Plan

_FINAL_BATCH = "allow_smaller_final_batch"


def count_epoch(
    corpus: Corpus, planner: Planner, outputs: Sequence[Output], route_reason: str, epoch: int
) -> Report:
    """The report of one epoch, with the shapes of `outputs`."""
    plan = planner.plan(epoch)
    step_counts, delivered = _walk_blocks(corpus, plan, epoch)
    fates = _Fates(corpus, planner, epoch, delivered)
    examples = corpus.size + corpus.join.strays
    kept = int(np.count_nonzero(delivered))
    faults = {
        where: why for column in corpus.columns.values() for where, why in column.skipped.items()
    }
    sizes = [plan.shapes.rows, *plan.shapes.widths.values(), *plan.shapes.depths.values()]
    return Report(
        route="planned",
        route_reason=route_reason,
        epoch=epoch,
        examples=examples,
        kept=kept,
        dropped=_without_zeros(fates.dropped),
        cut=_without_zeros(fates.cut),
        in_other_epochs=examples - kept - sum(fates.dropped.values()),
        oversized=fates.oversized,
        dropped_frames=plan.dropped_frames,
        skipped=faults | corpus.join.skipped,
        unused_keys=dict(corpus.join.unused),
        batches=len(plan),
        shapes={output.key: output.full_shape for output in outputs},
        distinct_shapes=len(np.unique(np.column_stack(sizes), axis=0)),
        datasets=step_counts,
    )


def _walk_blocks(corpus: Corpus, plan: Plan, epoch: int) -> tuple[dict[str, StepCounts], Array]:
    """Each dataset's steps, and how much of each example the batches hold."""
    measured = [column for column in corpus.columns.values() if column.lengths is not None]
    counts = {column.name: StepCounts() for column in measured}
    delivered = np.zeros(corpus.size, np.int64)
    batch_bytes = 8 * sum(padded_steps(plan.shapes, name) for name in (None, *counts))
    for first, stop in block_bounds(np.asarray(batch_bytes), plan.shapes).tolist():
        block = Block(plan, epoch, first, stop)
        lengths = [span.length for span in block.segments.spans.values()]
        np.add.at(delivered, block.segments.example, _amounts(lengths))
        for column in measured:
            _count_steps(column, block, counts[column.name])
    return counts, delivered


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


class _Fates:
    """Follows the examples through the planner's steps, and counts those that each one loses."""

    def __init__(self, corpus: Corpus, planner: Planner, epoch: int, delivered: Array) -> None:
        self._items = planner.items
        self._size = corpus.size
        self._is_kept = delivered > 0
        self.dropped = dict(planner.dropped)
        self.dropped[MISMATCH] = self.dropped.get(MISMATCH, 0) + corpus.join.strays
        self.cut: dict[str, int] = {}
        for column in corpus.columns.values():
            for reason, is_cut in column.cut.items():
                self._note(reason, is_cut=is_cut)

        if planner.chunks:
            self.dropped["chunking"] = int(np.count_nonzero(planner.chunks.counts == 0))
            missing_steps = planner.examples.example[planner.chunks.is_cut]
            self._note("chunking", is_cut=np.isin(np.arange(corpus.size), missing_steps))

        order = planner.order(epoch)
        for reason, is_rejected in planner.batching.rejected.items():
            lost_an_item = self._examples_of(order[is_rejected[order]])
            order = order[~is_rejected[order]]
            self._note(reason, lost_an_item, is_dropped=lost_an_item & ~self._examples_of(order))

        # Where a number of frames ends the epoch, the order holds more than the epoch does. The
        # report's `dropped_frames` then counts what short batches lose.
        if not planner.schedule.whole_sweeps:
            due = np.zeros(corpus.size, np.int64)
            lengths = [lengths[order] for lengths in self._items.lengths.values()]
            np.add.at(due, self._items.example[order], _amounts(lengths))
            self._note(_FINAL_BATCH, is_cut=delivered < due, is_dropped=(due > 0) & ~self._is_kept)

        self.oversized = 0
        if (is_oversized := planner.batching.oversized) is not None:
            self.oversized = int(self._examples_of(order[is_oversized[order]]).sum())

    def _note(self, reason: str, is_cut: Array, is_dropped: Array | None = None) -> None:
        self.cut[reason] = int(np.count_nonzero(is_cut & self._is_kept))
        if is_dropped is not None:
            self.dropped[reason] = int(np.count_nonzero(is_dropped))

    def _examples_of(self, items: Array) -> Array:
        """A mask of the examples that these items are of."""
        return np.bincount(self._items.example[items], minlength=self._size) > 0


def _without_zeros(counts: Mapping[str, int]) -> dict[str, int]:
    return {reason: count for reason, count in counts.items() if count}
