"""One worker's share of a plan. All workers get as many batches, with the same shapes."""

from dataclasses import dataclass, replace

from tfseq.plan.segments import Layout, Plan, Segments, Shapes

Shard = tuple[int, int]  # the worker's number, and the number of workers

WHOLE: Shard = (0, 1)


def sharded(plan: Plan, worker: int, workers: int) -> Plan:
    """Return the share of `worker`, who is counted from 0."""
    return plan if workers == 1 else ShardedPlan(plan, workers, worker)


def sharded_layout(layout: Layout, workers: int) -> Layout:
    """Return the layout of a share. It may have filler rows, so it needs `example_weight`."""
    if workers == 1:
        return layout
    rows = -(-layout.rows // workers) if layout.rows else layout.rows
    return replace(layout, rows=rows, needs=(*layout.needs, "example_weight"), workers=workers)


@dataclass(eq=False, repr=False)
class ShardedPlan(Plan):
    """An equal slice of the rows of every batch; filler rows make up what does not divide."""

    whole: Plan
    workers: int
    worker: int

    def __len__(self) -> int:
        return len(self.whole)

    def _shapes(self) -> Shapes:
        return self._share(self.whole.shapes)

    def outline(self, first: int, stop: int) -> Shapes:
        return self._share(self.whole.outline(first, stop))

    def segments(self, first: int, stop: int) -> Segments:
        whole = self.whole.segments(first, stop)
        shapes = self._share(whole.shapes)
        worker, row = divmod(whole.row, shapes.rows[whole.batch])
        return replace(whole, shapes=shapes, row=row)[worker == self.worker]

    def _share(self, shapes: Shapes) -> Shapes:
        return replace(shapes, rows=-(-shapes.rows // self.workers))
