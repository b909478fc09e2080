"""A plan that holds only a few windows of its epoch at a time."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.plan.segments import Plan, Segments, Shapes, Span

PlanPart = Callable[[int, Array], tuple[Plan, Array]]


def plan_in_windows(windows: int, plan_part: PlanPart, waiting: Array) -> Plan:
    """`plan_part` takes a window's number and the items held back, and gives those it holds."""
    return plan_part(0, waiting)[0] if windows == 1 else _WindowedPlan(windows, plan_part, waiting)


class _WindowedPlan(Plan):
    """One pass finds the batches' shapes. A window is planned again when it is read."""

    def __init__(self, windows: int, plan_part: PlanPart, waiting: Array) -> None:
        held, shapes = [waiting], []
        for number in range(windows):
            plan, waiting = plan_part(number, waiting)
            held.append(waiting)
            shapes.append(plan.shapes)
        self._all_shapes = _joined(shapes)
        self._firsts = offsets_of(np.array([len(own) for own in shapes]))
        self._plans = lru_cache(2)(lambda number: plan_part(number, held[number])[0])

    def __len__(self) -> int:
        return len(self._all_shapes)

    def _shapes(self) -> Shapes:
        return self._all_shapes

    def segments(self, first: int, stop: int) -> Segments:
        bounds, parts, batches = np.clip(self._firsts, first, stop), [], []
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            own = bounds[number : number + 2] - self._firsts[number]
            parts.append(self._plans(number).segments(*own.tolist()))
            batches.append(parts[-1].batch + bounds[number] - first)
        example, row, place = _columns(parts, "example", "row", "place")
        spans = {
            name: Span(*_columns([part.spans[name] for part in parts], "start", "length", "offset"))
            for name in parts[0].spans
        }
        batch = np.concatenate(batches)
        return Segments(self.shapes[first:stop], example, batch, row, place, spans)


def _columns(tables: Sequence[object], *names: str) -> list[Array]:
    return [np.concatenate([getattr(table, name) for table in tables]) for name in names]


def _joined(parts: Sequence[Shapes]) -> Shapes:
    return Shapes(
        _columns(parts, "rows")[0],
        {name: np.concatenate([p.widths[name] for p in parts]) for name in parts[0].widths},
        None if parts[0].places is None else _columns(parts, "places")[0],
        {name: np.concatenate([p.depths[name] for p in parts]) for name in parts[0].depths},
    )
