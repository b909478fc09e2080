"""Split packing of a histogram: finding what lies at any step of a line that is never laid out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tfseq.arrays import Array, LazyArray, expand_runs, offsets_of, run_maxima
from tfseq.plan.drawing import Draw, DrawnPlan, Leftover, Members, Picks, playing_order
from tfseq.plan.randomness import EpochContext, Purpose
from tfseq.plan.segments import Segments, Shapes, Span
from tfseq.plan.strata import Strata

_PART_EXAMPLES = 1 << 15


@dataclass(frozen=True)
class SplitRows:
    """How a line is cut: into `filled` rows, of which the first `played` make batches."""

    filled: int
    played: int  # a multiple of `per_batch`; those beyond `filled` are filler
    per_batch: int
    stride: int
    overlap: int
    shuffles: bool


def plan_split(
    draw: Draw, lengths: Array, rows: SplitRows, widths: Mapping[str, int], epoch: EpochContext
) -> DrawnPlan:
    """Plan the rows of a line of the drawn examples. `lengths` are those of the classes."""
    line = (_SortedLine if rows.shuffles else _MixedLine)(draw, lengths, epoch)
    order = playing_order(rows.filled, epoch, rows.shuffles)
    plan = _SplitPlanner(draw, line, rows, widths, order)
    return DrawnPlan(rows.played // rows.per_batch, plan.segments, plan.leftover)


class _Pieces(NamedTuple):
    """The parts of examples that lie in some stretches of a line."""

    stretch: Array
    place: Array  # among the pieces of its stretch
    picks: Picks
    span: Span  # its offset counts from the start of the stretch


class _Line(ABC):
    """The drawn examples, laid end to end."""

    def __init__(self, draw: Draw, lengths: Array, epoch: EpochContext) -> None:
        self.lengths = lengths
        self.steps = int(draw.counts @ lengths)
        self._members = Members(draw, np.arange(len(lengths)), len(lengths), epoch)

    def pieces(self, lows: Array, highs: Array) -> _Pieces:
        """Return what lies from each step of `lows` up to that of `highs`, which is later."""
        stretch, place, classes, numbers, starts = self._examples(lows, highs)
        low = np.maximum(starts, lows[stretch])
        high = np.minimum(starts + self.lengths[classes], highs[stretch])
        span = Span(low - starts, high - low, low - lows[stretch])
        return _Pieces(stretch, place, self._members.in_groups(classes, numbers), span)

    @abstractmethod
    def _examples(self, lows: Array, highs: Array) -> tuple[Array, Array, Array, Array, Array]:
        """For each piece: its stretch, place, class, number in the class, and example's start."""


class _SortedLine(_Line):
    """One class after another, so that any row is found at once. It is for rows in random order."""

    def __init__(self, draw: Draw, lengths: Array, epoch: EpochContext) -> None:
        super().__init__(draw, lengths, epoch)
        self._classes = epoch.draws(Purpose.WINDOWS).permutation(len(lengths))
        self._first_examples = offsets_of(draw.counts[self._classes])
        self._first_steps = offsets_of((draw.counts * lengths)[self._classes])

    def _examples(self, lows: Array, highs: Array) -> tuple[Array, Array, Array, Array, Array]:
        firsts = self._example_at(lows)
        stretch, place = expand_runs(self._example_at(highs - 1) + 1 - firsts)
        examples = firsts[stretch] + place
        run = np.searchsorted(self._first_examples, examples, "right") - 1
        classes, numbers = self._classes[run], examples - self._first_examples[run]
        starts = self._first_steps[run] + numbers * self.lengths[classes]
        return stretch, place, classes, numbers, starts

    def _example_at(self, steps: Array) -> Array:
        run = np.searchsorted(self._first_steps, steps, "right") - 1
        earlier = (steps - self._first_steps[run]) // self.lengths[self._classes[run]]
        return self._first_examples[run] + earlier


class _MixedLine(_Line):
    """A random order, for rows that are read one after another.

    It is made of parts that each have their share of every class. So where a part starts follows
    from the histogram, and only the parts that are read are shuffled.
    """

    def __init__(self, draw: Draw, lengths: Array, epoch: EpochContext) -> None:
        super().__init__(draw, lengths, epoch)
        parts = int(draw.counts.sum()) // max(_PART_EXAMPLES, len(lengths)) + 1
        self._strata = Strata(draw.counts, parts, epoch.draws(Purpose.WINDOWS))
        self._epoch = epoch
        self._parts = lru_cache(2)(self._shuffled_part)

    def _examples(self, lows: Array, highs: Array) -> tuple[Array, Array, Array, Array, Array]:
        parts = [(np.zeros(0, np.int64),) * 3]
        if len(lows):
            ends = (int(lows.min()), int(highs.max()) - 1)
            first, last = (self._strata.part_at(step, self.lengths) for step in ends)
            parts += map(self._parts, range(first, last + 1))
        classes, numbers, starts = map(np.concatenate, zip(*parts, strict=True))
        firsts = np.searchsorted(starts, lows, "right") - 1
        stretch, place = expand_runs(np.searchsorted(starts, highs) - firsts)
        chosen = firsts[stretch] + place
        return stretch, place, classes[chosen], numbers[chosen], starts[chosen]

    def _shuffled_part(self, part: int) -> tuple[Array, Array, Array]:
        """Return each example's class, its number in that class, and the step where it starts."""
        before = self._strata.before(part)
        classes, place = expand_runs(self._strata.before(part + 1) - before)
        order = replace(self._epoch, window=part + 1).draws(Purpose.ORDER).permutation(len(place))
        classes = classes[order]
        starts = int(before @ self.lengths) + offsets_of(self.lengths[classes])[:-1]
        return classes, before[classes] + place[order], starts


@dataclass(frozen=True, eq=False)
class _SplitPlanner:
    draw: Draw
    line: _Line
    rows: SplitRows
    widths: Mapping[str, int]
    order: LazyArray  # of the filled rows

    def segments(self, first: int, stop: int) -> Segments:
        rows, size = self.rows, self.rows.per_batch
        lows = self.order[first * size : stop * size] * rows.stride
        highs = np.minimum(lows + rows.stride + rows.overlap, self.line.steps)
        pieces = self.line.pieces(lows, highs)
        batch, row = divmod(pieces.stretch, size)
        bounds = np.searchsorted(batch, np.arange(stop - first + 1))
        shapes = Shapes.constant(stop - first, size, self.widths, 0)
        shapes = replace(shapes, places=run_maxima(pieces.place + 1, bounds))
        spans = dict.fromkeys(self.widths, pieces.span)
        return Segments(shapes, self.draw.examples(pieces.picks), batch, row, pieces.place, spans)

    def leftover(self) -> Leftover:
        """The rows that fill no batch, and the end of the line, which fills no row."""
        rows, steps = self.rows, self.line.steps
        starts = np.append(self.order[rows.played :], rows.filled) * rows.stride
        highs = np.append(starts[:-1] + rows.stride + rows.overlap, steps)
        lows = np.where(starts > 0, starts + rows.overlap, 0)  # the row before has the overlap
        pieces = self.line.pieces(lows[lows < highs], highs[lows < highs])
        return Leftover(pieces.picks, pieces.span.length / self.line.lengths[pieces.picks.classes])
