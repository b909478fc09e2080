"""RETURNN's `shuffle_frames_of_nseqs`: examples trade frames within small groups."""

from dataclasses import replace

import numpy as np

from tfseq.arrays import Array, RunFinder, expand_runs, offsets_of
from tfseq.plan.randomness import EpochContext, Purpose, permuted
from tfseq.plan.segments import Layout, Plan, Segments, Shapes, Span


def pooled_layout(layout: Layout) -> Layout:
    """Every step is then a segment of its own."""
    return replace(layout, shares_rows=True)


class PooledPlan(Plan):
    """Keeps the shapes of `inner`, and draws each step from its pool of `size` examples."""

    def __init__(
        self, inner: Plan, examples: Array, lengths: Array, size: int, turn: EpochContext
    ) -> None:
        self._inner, self._examples, self._size = inner, examples, size
        self._offsets, self._by_id = offsets_of(lengths), np.argsort(examples)
        self._keys = turn.draws(Purpose.FRAMES).raw(-(-len(examples) // size))
        self._find = RunFinder(self._offsets)

    def __len__(self) -> int:
        return len(self._inner)

    def _shapes(self) -> Shapes:
        shapes = self._inner.shapes
        return replace(shapes, places=next(iter(shapes.widths.values())))

    def segments(self, first: int, stop: int) -> Segments:
        inner = self._inner.segments(first, stop)
        span = next(iter(inner.spans.values()))
        segment, step = expand_runs(span.length)
        place = self._by_id[np.searchsorted(self._examples, inner.example, sorter=self._by_id)][
            segment
        ]
        pool = place // self._size
        low = self._offsets[pool * self._size]
        high = self._offsets[np.minimum((pool + 1) * self._size, len(self._examples))]
        frame = self._offsets[place] + span.start[segment] + step
        frame = low + permuted(frame - low, high - low, self._keys[pool])
        source = self._find(frame)
        spans = dict.fromkeys(
            inner.spans, Span(frame - self._offsets[source], np.ones_like(step), step)
        )
        batch, row = inner.batch[segment], inner.row[segment]
        return Segments(self.shapes[first:stop], self._examples[source], batch, row, step, spans)
