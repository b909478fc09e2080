"""The planned route's report: a count of what the gather really makes of an epoch's plan."""

from collections.abc import Sequence
from typing import Any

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

_FINAL_BATCH = "allow_smaller_final_batch"


def count_epoch(
    corpus: Corpus, planner: Planner, outputs: Sequence[Output], reason: str, epoch: int
) -> Report:
    """Walk through the epoch's blocks."""
    plan = planner.plan(epoch)
    measured = [column for column in corpus.columns.values() if column.lengths is not None]
    counts = {column.name: StepCounts() for column in measured}
    delivered = np.zeros(corpus.size, np.int64)
    costs = 8 * sum(padded_steps(plan.shapes, name) for name in (None, *counts))
    for first, stop in block_bounds(np.asarray(costs), plan.shapes).tolist():
        block = Block(plan, epoch, first, stop)
        lengths = [span.length for span in block.segments.spans.values()]
        np.add.at(delivered, block.segments.example, _weights(lengths))
        for column in measured:
            _count_steps(column, block, counts[column.name])
    sizes = [plan.shapes.rows, *plan.shapes.widths.values(), *plan.shapes.depths.values()]
    faults = {at: why for c in corpus.columns.values() for at, why in c.skipped.items()}
    return Report(
        route="planned",
        route_reason=reason,
        epoch=epoch,
        examples=corpus.size + corpus.join.strays,
        skipped=faults | corpus.join.skipped,
        unused_keys=dict(corpus.join.unused),
        batches=len(plan),
        shapes={output.key: output.full_shape for output in outputs},
        distinct_shapes=len(np.unique(np.column_stack(sizes), axis=0)),
        datasets=counts,
        dropped_frames=plan.dropped_frames,
        **_fates(corpus, planner, epoch, delivered),
    )


def _weights(lengths: Sequence[Array]) -> Any:
    """What a segment or an item adds to its example: the same in sum, however it is cut up."""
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


def _fates(corpus: Corpus, planner: Planner, epoch: int, delivered: Array) -> dict[str, Any]:
    """What became of each example, given how much of it was delivered."""
    items, order, is_kept = planner.items, planner.order(epoch), delivered > 0

    def examples_of(chosen: Array) -> Array:
        return np.bincount(items.example[chosen], minlength=corpus.size) > 0

    dropped: dict[str, Any] = dict(planner.dropped)
    dropped[MISMATCH] = dropped.get(MISMATCH, 0) + corpus.join.strays
    cut = {
        reason: mask for column in corpus.columns.values() for reason, mask in column.cut.items()
    }
    if planner.chunks:
        dropped["chunking"] = np.count_nonzero(planner.chunks.counts == 0)
        cut["chunking"] = np.isin(
            np.arange(corpus.size), planner.examples.example[planner.chunks.is_cut]
        )
    for reason, is_rejected in planner.batching.rejected.items():
        cut[reason], order = examples_of(order[is_rejected[order]]), order[~is_rejected[order]]
        dropped[reason] = np.count_nonzero(cut[reason] & ~examples_of(order))
    # Where frames decide the epoch, the order holds more than it; `dropped_frames` counts instead.
    if not planner.schedule.whole_sweeps:
        due = np.zeros(corpus.size, np.int64)
        np.add.at(
            due, items.example[order], _weights([own[order] for own in items.lengths.values()])
        )
        cut[_FINAL_BATCH], dropped[_FINAL_BATCH] = (
            delivered < due,
            np.count_nonzero((due > 0) & ~is_kept),
        )
    cut_counts = {reason: np.count_nonzero(mask & is_kept) for reason, mask in cut.items()}
    oversized, kept = planner.batching.oversized, int(is_kept.sum())
    return {
        "kept": kept,
        "dropped": {reason: int(count) for reason, count in dropped.items() if count},
        "cut": {reason: int(count) for reason, count in cut_counts.items() if count},
        "in_other_epochs": corpus.size + corpus.join.strays - kept - int(sum(dropped.values())),
        "oversized": 0 if oversized is None else int(examples_of(order[oversized[order]]).sum()),
    }
