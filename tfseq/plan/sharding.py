"""One worker's share of a plan."""

from dataclasses import replace

from tfseq.plan.segments import Layout, Plan, Segments, Shapes

Shard = tuple[int, int]  # which worker, and of how many

WHOLE: Shard = (0, 1)


def sharded(plan: Plan, worker: int, workers: int) -> Plan:
    """The share of `worker`, counted from 0."""
    return plan if workers == 1 else ShardedPlan(plan, worker, workers)


def sharded_layout(layout: Layout, workers: int) -> Layout:
    """The layout of a share. Its filler rows call for weights."""
    if workers == 1:
        return layout
    rows = layout.rows and -(-layout.rows // workers)
    return replace(layout, rows=rows, needs=(*layout.needs, "example_weight"))


class ShardedPlan(Plan):
    """An equal slice of the rows of every batch; filler rows make up what does not divide."""

    def __init__(self, whole: Plan, worker: int, workers: int) -> None:
        self._whole, self.worker, self._workers = whole, worker, workers

    def __len__(self) -> int:
        return len(self._whole)

    def _shapes(self) -> Shapes:
        return self._share(self._whole.shapes)

    def segments(self, first: int, stop: int) -> Segments:
        whole = self._whole.segments(first, stop)
        shapes = self._share(whole.shapes)
        worker, row = divmod(whole.row, shapes.rows[whole.batch])
        return replace(whole, shapes=shapes, row=row)[worker == self.worker]

    def _share(self, shapes: Shapes) -> Shapes:
        return replace(shapes, rows=-(-shapes.rows // self._workers))
