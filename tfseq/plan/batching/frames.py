"""The batching `frames`, which is CNTK's frame mode: every row is one frame.

Frames are numbered along the epoch's order, and shuffled by a permutation that is computed for
each number. So no table with an entry for each frame is ever made.
"""

from __future__ import annotations

from collections.abc import Mapping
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

# `permuted` is much faster within one window. From this size on, that is worth a call for each.
_LEAST_LONE_WINDOW = 8192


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
    """The options of `frames`. A shuffle mixes each `window` frames, or without one a sweep."""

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
    """Cuts the line of frames into batches.

    With an `epoch_size`, the order that it is given holds every sweep that the epoch touches.
    """

    ignores_order = True

    def __init__(self, frames: Frames, items: Items) -> None:
        self._frames, self._items = frames, items
        self._lengths = items.equal_lengths("'batching' of type 'frames'")
        self._total = int(self._lengths.sum())
        self.rejected = {"batching.type": self._lengths == 0}
        # A corpus of less than one batch is kept, or nothing would be left.
        self._keeps_rests = frames.keeps_rests or self._total < frames.rows
        rows = None if self._keeps_rests else frames.rows
        widths = dict.fromkeys(items.lengths, 1)
        mixed_frames = min(frames.window or self._total, self._total)
        self.layout = Layout(rows, widths, has_time_axis=False, mixed_frames=mixed_frames)
        self.epoch_frames = frames.epoch_size
        if self.epoch_frames and not self._keeps_rests:  # make up for what each sweep drops
            rest = self._total % frames.rows
            self.epoch_frames += rest * ((self.epoch_frames - 1) // (self._total - rest))

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        offsets = offsets_of(self._lengths[order])
        first, stop = 0, int(offsets[-1])  # the epoch's frames on the line
        sweep, sweep_frames = epoch.number, max(stop, 1)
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
            sweeps = range(sweep, sweep + len(bounds) - 1)
            keys = np.concatenate([Draws(epoch.seed, n, Purpose.FRAMES).raw(1) for n in sweeps])
            mixing = _Mixing(sweep_frames, self._frames.window or sweep_frames, keys)
        example = self._items.example[order]
        plan = _FramePlan(self.layout, example, offsets, starts[is_kept], rows[is_kept], mixing)
        plan.dropped_frames = int(rows[~is_kept].sum())
        return plan

    def large_batch(self) -> tuple[int, Mapping[str, int]]:
        return min(self._frames.rows, self._total), self.layout.widths

    def most_batches(self, items: int, copies: int) -> int:
        frames = min(items * int(self._lengths.max(initial=0)), copies * self._total)
        return (self.epoch_frames or frames) // self._frames.rows + copies


@dataclass(frozen=True, eq=False)
class _Mixing:
    """A shuffle of the frames within each window of each sweep."""

    sweep_frames: int
    window: int
    keys: Array  # one for each sweep

    def __call__(self, positions: Array) -> Array:
        """Return where the frames at these ascending positions come from."""
        if self.window < _LEAST_LONE_WINDOW:
            first, size, key = self._windows(positions)
            return first + permuted(positions - first, size, key)
        sources = np.empty_like(positions)
        done = 0
        while done < len(positions):
            first, size, key = self._windows(positions[done : done + 1])
            own = slice(done, np.searchsorted(positions, (first + size).item()))
            sources[own] = first + permuted(positions[own] - first, size, key)
            done = own.stop
        return sources

    def _windows(self, positions: Array) -> tuple[Array, Array, Array]:
        """Return the start, size and key of the window that holds each position."""
        sweep, inner = divmod(positions, self.sweep_frames)
        window, place = divmod(inner, self.window)
        sizes = np.minimum(self.sweep_frames - window * self.window, self.window)
        return positions - place, sizes, self.keys[sweep] + window.view(np.uint64)


@dataclass(eq=False, repr=False)
class _FramePlan(Plan):
    layout: Layout
    example: Array  # the examples along the line
    offsets: Array  # where each of them starts on the line
    starts: Array  # where each batch starts on the line
    rows: Array  # of each batch
    mixing: _Mixing | None

    def __post_init__(self) -> None:
        self._find = RunFinder(self.offsets)

    def _shapes(self) -> Shapes:
        widths = dict.fromkeys(self.layout.widths, np.broadcast_to(1, len(self.rows)))
        return Shapes(self.rows, widths)

    def segments(self, first: int, stop: int) -> Segments:
        batch, row = expand_runs(self.rows[first:stop])
        frames = self.starts[first:stop][batch] + row
        if self.mixing:
            frames = self.mixing(frames)
        chosen = self._find(frames)
        zeros = np.zeros_like(row)
        span = Span(frames - self.offsets[chosen], zeros + 1, zeros)
        spans = dict.fromkeys(self.layout.widths, span)
        return Segments(self.shapes[first:stop], self.example[chosen], batch, row, zeros, spans)
