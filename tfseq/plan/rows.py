"""Plans that give each item a row of its own."""

from collections.abc import Callable

import numpy as np

from tfseq.arrays import Array, expand_runs, run_maxima
from tfseq.plan.tables import Items, Plan, Segments, Shapes


class RowPlan(Plan):
    """Cuts `members` into runs at `bounds`, and plays the runs that `played` lists as batches.

    `adjust` may enlarge the runs' shapes.
    """

    def __init__(
        self,
        items: Items,
        members: Array,
        bounds: Array,
        played: Array,
        adjust: Callable[[Shapes], Shapes] = lambda shapes: shapes,
    ) -> None:
        self._adjust = adjust
        self._items, self._members, self._bounds, self._played = items, members, bounds, played

    def __len__(self) -> int:
        return len(self._played)

    def _shapes(self) -> Shapes:
        rows = np.diff(self._bounds)
        widths = {
            name: np.full(len(rows), self._items.fixed_widths[name])
            if name in self._items.fixed_widths
            else run_maxima(lengths[self._members], self._bounds)
            for name, lengths in self._items.lengths.items()
        }
        depths = {
            name: run_maxima(counts[self._members], self._bounds)
            for name, counts in self._items.depths.items()
        }
        return self._adjust(Shapes(rows, widths, depths=depths))[self._played]

    def segments(self, first: int, stop: int) -> Segments:
        runs = self._played[first:stop]
        firsts = self._bounds[runs]
        batch, row = expand_runs(self._bounds[runs + 1] - firsts)
        chosen = self._members[firsts[batch] + row]
        spans = {name: self._items.span(name, chosen) for name in self._items.lengths}
        example = self._items.example[chosen]
        return Segments(self.shapes[first:stop], example, batch, row, np.zeros_like(row), spans)
