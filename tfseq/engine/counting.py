"""Making an epoch's report, by counting what the gather would really make of its plan."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Column
from tfseq.corpus.join import Corpus
from tfseq.corpus.text import TextColumn
from tfseq.engine.fates import ClassFates, Deliveries, ExampleFates, Fates
from tfseq.engine.report import Report, StepCounts
from tfseq.gather.block import Block, blocks_of, padded_steps
from tfseq.gather.corruption import Corrupter
from tfseq.gather.outputs import Output
from tfseq.gather.text import text_runs
from tfseq.plan.corruption import TARGET
from tfseq.plan.histogram_planner import HistogramPlanner
from tfseq.plan.planner import Planner
from tfseq.plan.segments import Shapes

# An epoch that is planned from a histogram is read only until it has given this much.
_SAMPLED_SEGMENTS = 100_000
_SAMPLED_STEPS = 50_000_000


def count_epoch(
    corpus: Corpus,
    planner: Planner,
    outputs: Sequence[Output],
    route_reason: str,
    epoch: int,
    max_names: int | None = 0,
) -> Report:
    """The report of one epoch, with the shapes of `outputs` and `max_names` names a reason."""
    plan, walk = planner.plan(epoch), _Walk(planner, epoch)
    fates: Fates
    if isinstance(planner, HistogramPlanner):
        fates = ClassFates(planner, epoch, max_names)
        walk.read_sample(fates.steps)
    else:
        fates = ExampleFates(planner, epoch, walk.read_all(), max_names)
    examples = corpus.member_count + corpus.join.strays
    faults: dict[str, str] = {}
    converted: dict[str, int] = {}
    for column in corpus.columns.values():
        faults |= column.skipped
        converted |= column.metadata.get("converted", {})
    return Report(
        route="planned",
        route_reason=route_reason,
        epoch=epoch,
        examples=examples,
        kept=fates.kept,
        dropped=fates.dropped.counts,
        dropped_names=fates.dropped.names,
        cut=fates.cut.counts,
        cut_names=fates.cut.names,
        in_other_epochs=examples - fates.kept - sum(fates.dropped.counts.values()),
        oversized=fates.oversized,
        dropped_frames=plan.dropped_frames,
        skipped=faults | corpus.join.skipped,
        converted=converted,
        unused_keys=dict(corpus.join.unused),
        batches=len(plan),
        shapes={output.key: output.full_shape for output in outputs},
        distinct_shapes=len(walk.shapes),
        datasets=walk.counts,
        sampled_batches=walk.batches if walk.batches < len(plan) else 0,
        hours_kept=fates.hours_kept,
        hours_dropped=fates.dropped.hours,
    )


class _Walk:
    """Goes through an epoch's blocks, and counts each dataset's steps and the batches' shapes."""

    def __init__(self, planner: Planner, epoch: int) -> None:
        self._planner, self._epoch, self._plan = planner, epoch, planner.plan(epoch)
        self._columns = [c for c in planner.corpus.columns.values() if c.lengths is not None]
        self.counts = {column.name: StepCounts() for column in self._columns}
        self.shapes: set[tuple[int, ...]] = set()
        self.batches = 0
        # No count depends on where the spans fall, so any seed will do.
        self._corrupter = Corrupter.of(planner.corpus, planner.options, lambda: 0, is_steady=True)
        if self._corrupter:
            self.counts[TARGET] = StepCounts()

    def read_all(self) -> Deliveries:
        """Read every batch, and return how much of each example they hold."""
        delivered = Deliveries(self._planner)
        for first, stop in blocks_of(self._plan, self._batch_bytes):
            delivered.add(self._read(first, stop).segments)
        return delivered

    def read_sample(self, steps: Mapping[str, int]) -> None:
        """Read the start of a shuffled epoch of so many `steps`, and scale the counts up."""
        segments = 0
        for first, stop in blocks_of(self._plan, self._batch_bytes):
            padded = sum(counts.padded for counts in self.counts.values())
            if segments >= _SAMPLED_SEGMENTS or padded >= _SAMPLED_STEPS:
                self.counts = {name: self._scaled(name, steps) for name in self.counts}
                return
            segments += len(self._read(first, stop).segments.example)

    def _scaled(self, name: str, steps: Mapping[str, int]) -> StepCounts:
        layout, sample = self._planner.layout, self.counts[name]
        factor = len(self._plan) / self.batches
        if sample.tokens and not (self._corrupter or layout.overlaps):  # these change the steps
            factor = steps[name] / sample.tokens
        whole = StepCounts(*(round(count * factor) for count in astuple(sample)))
        if layout.rows and name in layout.widths:
            whole.padded = len(self._plan) * layout.rows * layout.widths[name]
            whole.tokens = min(whole.tokens, whole.padded)
        return whole

    def _batch_bytes(self, shapes: Shapes) -> Array:
        return 8 * np.sum([padded_steps(shapes, name) for name in (None, *self.counts)], axis=0)

    def _read(self, first: int, stop: int) -> Block:
        block = Block(self._plan, self._epoch, first, stop)
        shapes = block.segments.shapes
        sizes = [shapes.rows, *shapes.widths.values(), *shapes.depths.values()]
        self.shapes.update(zip(*(each.tolist() for each in sizes), strict=True))
        self.batches += stop - first
        if self._corrupter:
            _count_corrupted(self._corrupter, block, self.counts)
        else:
            for column in self._columns:
                _count_steps(column, block, self.counts[column.name])
        return block


def _count_corrupted(corrupter: Corrupter, block: Block, counts: dict[str, StepCounts]) -> None:
    """Words, and the unknown ones among them, are counted in the intact text."""
    pieces, text = corrupter.pieces(block), corrupter.column
    for name, side in counts.items():
        runs = pieces.block.runs(name)
        side.tokens += int(runs.length.sum())
        side.padded += int(runs.shapes.prod(axis=1).sum())
    counts[text.name].words += len(pieces.tokens)
    counts[text.name].unknown += int(np.count_nonzero(pieces.tokens == text.unknown_id))


def _count_steps(column: Column, block: Block, counts: StepCounts) -> None:
    runs = text_runs(column, block) if isinstance(column, TextColumn) else block.runs(column.name)
    counts.tokens += int(runs.length.sum())
    counts.padded += int(runs.shapes.prod(axis=1).sum())
    if isinstance(column, TextColumn):
        ids = runs.read(column.ids).values
        counts.unknown += int(np.count_nonzero(ids == column.unknown_id))
        markers = runs.markers(column.ids, column.ids.lengths[runs.sequence])
        counts.words += int(runs.length.sum()) - sum(len(targets) for _, targets in markers)
