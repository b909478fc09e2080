"""What an epoch holds, and what it leaves out."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tfseq.corpus.aligned import Corpus
from tfseq.corpus.text import TextColumn
from tfseq.errors import printable
from tfseq.gather.block import Block, block_bounds, padded_steps
from tfseq.gather.outputs import Output
from tfseq.gather.text import text_ids, text_runs
from tfseq.plan.planner import Planner


@dataclass
class StepCounts:
    """One dataset's steps in an epoch. Markers count as tokens."""

    tokens: int = 0
    padded: int = 0  # tokens and padding together
    unknown: int = 0
    markers: int = 0

    @property
    def padding(self) -> float:
        """The share of steps that are padding."""
        return 1 - self.tokens / self.padded if self.padded else 0.0

    @property
    def unknown_rate(self) -> float:
        """The share of tokens, markers aside, that the vocabulary lacks."""
        return self.unknown / max(self.tokens - self.markers, 1)


@dataclass(frozen=True)
class Report:
    """One epoch in numbers. `print` it, read its fields, or call `todict`.

    `kept` and the counts in `dropped` add up to `examples`. The examples in `cut` are among the
    kept ones. A reason is the full path of the hparam behind it.
    """

    route: str
    route_reason: str
    epoch: int
    examples: int
    kept: int
    dropped: dict[str, int]
    cut: dict[str, int]
    batches: int
    shapes: dict[str, tuple[int | None, ...]]  # None where batches differ
    distinct_shapes: int
    datasets: dict[str, StepCounts]  # by `data_name`

    @property
    def padding(self) -> float:
        """The share of all datasets' steps that are padding."""
        return self._total().padding

    @property
    def unknown_rate(self) -> float:
        """The share of all tokens, markers aside, that the vocabularies lack."""
        return self._total().unknown_rate

    def todict(self) -> dict[str, Any]:
        """The fields and rates as plain data, ready for JSON."""
        fields: dict[str, Any] = asdict(self) | _rates(self._total())
        for name, counts in self.datasets.items():
            fields["datasets"][name] |= _rates(counts)
        return fields

    def __str__(self) -> str:
        lines = [
            f"Route: {self.route} ({self.route_reason})",
            f"Examples: {self.examples:,} read, {self.kept:,} kept",
            *(f"  {count:,} dropped by {reason}" for reason, count in self.dropped.items()),
            *(f"  {count:,} cut by {reason}" for reason, count in self.cut.items()),
            f"Epoch {self.epoch}: {self.batches:,} batches, {self.distinct_shapes:,} shapes",
            *(f"  {key}: {list(shape)}" for key, shape in self.shapes.items()),
            *(
                f"{name or 'Dataset'}: {counts.tokens:,} tokens, "
                f"{counts.unknown_rate:.1%} unknown, {counts.padding:.1%} padding"
                for name, counts in self.datasets.items()
            ),
        ]
        return "\n".join(map(printable, lines))

    def _total(self) -> StepCounts:
        parts = [asdict(counts).values() for counts in self.datasets.values()]
        return StepCounts(*map(sum, zip(*parts, strict=True)))


def _rates(counts: StepCounts) -> dict[str, float]:
    return {"padding": counts.padding, "unknown_rate": counts.unknown_rate}


def planned_report(
    corpus: Corpus, planner: Planner, outputs: Sequence[Output], reason: str, epoch: int
) -> Report:
    """Count what the gather really makes of an epoch's plan."""
    plan = planner.plan(epoch)
    measured = [column for column in corpus.columns.values() if column.lengths is not None]
    counts = {column.name: StepCounts() for column in measured}
    is_kept = np.zeros(corpus.size, bool)
    shapes: set[tuple[int, ...]] = set()
    steps = sum(padded_steps(plan.shapes, name) for name in (None, *counts))
    for first, stop in block_bounds(8 * np.asarray(steps)).tolist():
        block = Block(plan, epoch, first, stop)
        is_kept[block.segments.example] = True
        sizes = [block.segments.shapes.rows[:, None]]
        for column in measured:
            text = column if isinstance(column, TextColumn) else None
            runs = text_runs(text, block) if text else block.runs(column.name)
            own = counts[column.name]
            own.tokens += int(runs.length.sum())
            own.padded += int(runs.shapes.prod(axis=1).sum())
            sizes.append(runs.shapes)
            if text:
                ids = text_ids(text, block).values
                own.unknown += int(np.count_nonzero(ids == text.source.vocab.unk_token_id))
                markers = runs.markers(text.codes, text.codes.lengths[runs.sequence])
                own.markers += sum(len(targets) for _, targets in markers)
        shapes.update(map(tuple, np.hstack(sizes).tolist()))
    kept = int(is_kept.sum())
    dropped = planner.dropped | {planner.batching.drop_reason: len(planner.items) - kept}
    cut = {
        reason: int(np.count_nonzero(is_cut & is_kept))
        for column in corpus.columns.values()
        for reason, is_cut in column.cut.items()
    }
    return Report(
        route="planned",
        route_reason=reason,
        epoch=epoch,
        examples=corpus.size,
        kept=kept,
        dropped={reason: count for reason, count in dropped.items() if count},
        cut={reason: count for reason, count in cut.items() if count},
        batches=len(plan),
        shapes={output.key: output.full_shape for output in outputs},
        distinct_shapes=len(shapes),
        datasets=counts,
    )
