"""RETURNN's `shuffle_frames_of_nseqs`: consecutive examples form pools and trade their frames."""

from dataclasses import replace

import numpy as np

from tfseq.arrays import Array, RunFinder, expand_runs, offsets_of
from tfseq.hparams.section import Section
from tfseq.plan.chunking import Chunking
from tfseq.plan.interfaces import POOL_KEY, Ordering
from tfseq.plan.randomness import EpochContext, Purpose, permuted
from tfseq.plan.segments import Plan, Segments, Shapes, Span


def read_pool_size(hparams: Section, ordering: Ordering, chunking: Chunking | None) -> int:
    """Return how many examples make a pool, or 0 if frames are not traded."""
    if size := hparams.integer(POOL_KEY, 0):
        hparams.refuse_set(["chunk_context"], f"'{POOL_KEY}'")
        if not ordering.is_permutation:
            raise hparams.error(POOL_KEY, "cannot be combined with 'seq_ordering' 'random_sample'")
        if chunking and not chunking.is_uniform:
            raise hparams.error(
                POOL_KEY, "cannot be combined with 'chunking' that differs by dataset"
            )
    return size


class PooledPlan(Plan):
    """Keeps the shapes of `inner`, but draws each step from the pool of the example it was from.

    `examples` lists the corpus's examples in the sweep's order, and each `size` of them are a pool.
    """

    def __init__(
        self, inner: Plan, examples: Array, lengths: Array, size: int, epoch: EpochContext
    ) -> None:
        self._inner, self._examples, self._size = inner, examples, size
        self._offsets = offsets_of(lengths)
        self._by_id = np.argsort(examples)
        self._keys = epoch.draws(Purpose.FRAMES).raw(-(-len(examples) // size))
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
        ranks = np.searchsorted(self._examples, inner.example, sorter=self._by_id)
        place = self._by_id[ranks][segment]  # of each step's example in the sweep
        pool = place // self._size
        low = self._offsets[pool * self._size]
        high = self._offsets[np.minimum((pool + 1) * self._size, len(self._examples))]
        # Frames are numbered through the whole sweep; a pool holds those from `low` up to `high`.
        frame = self._offsets[place] + span.start[segment] + step
        frame = low + permuted(frame - low, high - low, self._keys[pool])
        source = self._find(frame)
        drawn = Span(frame - self._offsets[source], np.ones_like(step), step)
        spans = dict.fromkeys(inner.spans, drawn)
        batch, row = inner.batch[segment], inner.row[segment]
        return Segments(self.shapes[first:stop], self._examples[source], batch, row, step, spans)
