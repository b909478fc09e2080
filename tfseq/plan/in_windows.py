"""A plan that holds only a few windows of its epoch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.plan.segments import Plan, Segments, Shapes, Span

# Takes a window's number and the items that wait for it. Returns the window's batches, and the
# items that it leaves waiting for the next.
PlanPart = Callable[[int, Array], tuple[Plan, Array]]


class WindowedPlan(Plan):
    """Plans every window once to learn the batches' shapes, and again when it is read."""

    def __init__(self, windows: int, plan_part: PlanPart, waiting: Array) -> None:
        waiting_for, shapes = [], []
        for number in range(windows):
            waiting_for.append(waiting)
            plan, waiting = plan_part(number, waiting)
            shapes.append(plan.shapes)
        self._all_shapes = _joined_shapes(shapes)
        self._first_batches = offsets_of(np.array([len(part) for part in shapes]))
        self._plans = lru_cache(2)(lambda number: plan_part(number, waiting_for[number])[0])

    def _shapes(self) -> Shapes:
        return self._all_shapes

    def segments(self, first: int, stop: int) -> Segments:
        return segments_across(self._plans, self._first_batches, first, stop)


def segments_across(
    plan_of: Callable[[int], Plan], first_batches: Array, first: int, stop: int
) -> Segments:
    """Return some batches of plans that follow each other. `first_batches` are their bounds."""
    bounds = np.clip(first_batches, first, stop)
    parts = []
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        low, high = (bounds[number : number + 2] - first_batches[number]).tolist()
        part = plan_of(number).segments(low, high)
        parts.append(replace(part, batch=part.batch + bounds[number] - first))
    example, batch, row, place = _joined(parts, "example", "batch", "row", "place")
    spans = {name: _joined_spans([part.spans[name] for part in parts]) for name in parts[0].spans}
    shapes = _joined_shapes([part.shapes for part in parts])
    return Segments(shapes, example, batch, row, place, spans)


def _joined_spans(parts: Sequence[Span]) -> Span:
    start, length, offset = _joined(parts, "start", "length", "offset")
    speed = None if parts[0].speed is None else _joined(parts, "speed")[0]
    return Span(start, length, offset, speed)


def _joined_shapes(parts: Sequence[Shapes]) -> Shapes:
    first = parts[0]
    widths = {name: np.concatenate([part.widths[name] for part in parts]) for name in first.widths}
    depths = {name: np.concatenate([part.depths[name] for part in parts]) for name in first.depths}
    places = None if first.places is None else _joined(parts, "places")[0]
    return Shapes(np.concatenate([part.rows for part in parts]), widths, places, depths)


def _joined(tables: Sequence[object], *fields: str) -> list[Array]:
    """Concatenate each of the named fields over all tables."""
    return [np.concatenate([getattr(table, name) for table in tables]) for name in fields]
