"""CNTK's frame mode: every row is one frame. No table with an entry for each frame is ever made."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array, RunFinder, expand_runs, offsets_of
from tfseq.plan.interfaces import (
    BUCKET_KEYS,
    CHUNK_KEYS,
    CNTK_DEFAULTS,
    POOL_KEY,
    Batching,
    BatchingOptions,
    BatchingType,
    Handling,
    PlanRequest,
)
from tfseq.plan.randomness import Draws, EpochContext, Purpose, permuted
from tfseq.plan.segments import (
    Items,
    Layout,
    Plan,
    Segments,
    Shapes,
    Span,
)


def _read(request: PlanRequest) -> Frames:
    rows = request.batch_size
    epoch_size = request.batching.optional_integer("epoch_size", 1)
    window = request.batching.optional_integer("randomization_window", 1)
    return Frames(rows, request.keeps_rests, epoch_size, window)


FRAMES = BatchingType(
    _read, CNTK_DEFAULTS, (*BUCKET_KEYS, *CHUNK_KEYS, POOL_KEY), Handling.CUTS, rows_are_frames=True
)


@dataclass(frozen=True)
class Frames(BatchingOptions):
    """`rows` frames a batch. A shuffle mixes each `window` frames, or for None the whole sweep."""

    rows: int
    keeps_rests: bool
    epoch_size: int | None = None
    window: int | None = None

    def __call__(self, items: Items) -> Batching:
        return FrameBatching(self, items)

    def in_file_order(self) -> Frames:
        return self.keeping_all()

    def keeping_all(self) -> Frames:
        return replace(self, keeps_rests=True, epoch_size=None)


class FrameBatching(Batching):
    """With an `epoch_size`, the order holds every sweep that the epoch touches."""

    ignores_order = True

    def __init__(self, frames: Frames, items: Items) -> None:
        self._frames, self._items = frames, items
        self._lengths = items.equal_lengths("'batching' of type 'frames'")
        self._total = int(self._lengths.sum())
        self.rejected = {"batching.type": self._lengths == 0}
        # A corpus of less than one batch is kept, or nothing would be left.
        self._keeps_rests = frames.keeps_rests or self._total < frames.rows
        rows = None if self._keeps_rests else frames.rows
        self.layout = Layout(rows, dict.fromkeys(items.lengths, 1), has_time_axis=False)
        self.epoch_frames = frames.epoch_size
        if self.epoch_frames and not self._keeps_rests:  # make up for what each sweep drops
            rest = self._total % frames.rows
            self.epoch_frames += rest * ((self.epoch_frames - 1) // (self._total - rest))

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        offsets = offsets_of(self._lengths[order])
        sweep_frames, sweep, first, stop = (
            max(int(offsets[-1]), 1),
            epoch.number,
            0,
            int(offsets[-1]),
        )
        if self.epoch_frames and self._total:
            sweep_frames = self._total
            sweep, first = divmod(epoch.number * self.epoch_frames, sweep_frames)
            stop = first + self.epoch_frames
        # A batch stops at the end of a sweep.
        bounds = np.array([first, *range(sweep_frames, stop, sweep_frames), stop])
        piece, number = expand_runs(-(-np.diff(bounds) // self._frames.rows))
        starts = bounds[piece] + number * self._frames.rows
        rows = np.minimum(bounds[piece + 1] - starts, self._frames.rows)
        is_kept = self._keeps_rests | (rows == self._frames.rows)
        mixing = None
        if epoch.is_shuffled:
            keys = [
                Draws(epoch.seed, sweep + i, Purpose.FRAMES).raw(1) for i in range(len(bounds) - 1)
            ]
            mixing = _Mixing(
                sweep_frames, self._frames.window or sweep_frames, np.concatenate(keys)
            )
        example = self._items.example[order]
        plan = _FramePlan(self.layout, example, offsets, starts[is_kept], rows[is_kept], mixing)
        plan.dropped_frames = int(rows[~is_kept].sum())
        return plan

    def most_batches(self, items: int, copies: int) -> int:
        frames = min(items * int(self._lengths.max(initial=0)), copies * self._total)
        return (self.epoch_frames or frames) // self._frames.rows + copies


@dataclass(frozen=True, eq=False)
class _Mixing:
    sweep_frames: int
    window: int
    keys: Array  # one for each sweep

    def __call__(self, positions: Array) -> Array:
        """Where the frames at these ascending positions come from."""
        first, size, key = self._windows(positions[:1])
        if (positions[-1:] >= first + size).any():
            first, size, key = self._windows(positions)
        return first + permuted(positions - first, size, key)

    def _windows(self, positions: Array) -> tuple[Array, Array, Array]:
        sweep, inner = divmod(positions, self.sweep_frames)
        window, place = divmod(inner, self.window)
        sizes = np.minimum(self.sweep_frames - window * self.window, self.window)
        return positions - place, sizes, self.keys[sweep] + window.view(np.uint64)


class _FramePlan(Plan):
    def __init__(
        self,
        layout: Layout,
        example: Array,
        offsets: Array,
        starts: Array,
        rows: Array,
        mixing: _Mixing | None,
    ) -> None:
        self._names, self._example, self._offsets = list(layout.widths), example, offsets
        self._starts, self._rows, self._mixing = starts, rows, mixing
        self._find = RunFinder(offsets)

    def __len__(self) -> int:
        return len(self._rows)

    def _shapes(self) -> Shapes:
        return Shapes(self._rows, dict.fromkeys(self._names, np.broadcast_to(1, len(self))))

    def segments(self, first: int, stop: int) -> Segments:
        batch, row = expand_runs(self._rows[first:stop])
        frames = self._starts[first:stop][batch] + row
        if self._mixing:
            frames = self._mixing(frames)
        chosen, zeros = self._find(frames), np.zeros_like(row)
        spans = dict.fromkeys(self._names, Span(frames - self._offsets[chosen], zeros + 1, zeros))
        return Segments(self.shapes[first:stop], self._example[chosen], batch, row, zeros, spans)
