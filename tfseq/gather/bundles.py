"""The outputs of a column of bundles, such as lattices, whose parts are never cut."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import BundleColumn, Sequences
from tfseq.gather.block import Block, Runs, Stacked, padded_steps
from tfseq.gather.outputs import Output, segment_shape
from tfseq.plan.segments import Layout, Shapes


@dataclass(frozen=True, kw_only=True, eq=False)
class _PartOutput(Output):
    """One part of the bundles. The plan does not know its lengths, so its memory is estimated."""

    mean_length: int

    def batch_bytes(self, shapes: Shapes) -> Array:
        return padded_steps(shapes, None) * 8 * self.mean_length * int(np.prod(self.trailing))


def bundle_outputs(column: BundleColumn, layout: Layout) -> Iterator[Output]:
    """Each part and each value, then each example's row (`slot`) and offset in it (`begin`)."""
    key, shape = column.source.key, segment_shape(layout)
    for suffix, part in column.parts.items():
        yield _PartOutput(
            key(suffix),
            part.values.dtype.name,
            (*shape, None),
            partial(_padded_part, part),
            is_default=True,
            trailing=part.values.shape[1:],
            mean_length=int(part.lengths.sum()) // max(column.size, 1),
        )
    for suffix, values in column.values.items():
        fill = partial(_values, values)
        yield Output(key(suffix), values.dtype.name, shape, fill, is_default=True)
    yield Output(key("slot"), "int32", shape, _slots, is_default=True)
    yield Output(key("begin"), "int32", shape, _begins, is_default=True)


def _padded_part(part: Sequences, block: Block) -> Stacked:
    """Each example's whole part, padded to the longest in its batch."""
    segments, batch = block.segments, block.segments.batch
    rows, places = segments.shapes.rows, segments.shapes.places
    lengths = part.lengths[segments.example]
    widths = np.zeros(len(rows), np.int64)
    np.maximum.at(widths, batch, lengths)
    if places is None:
        shapes = np.column_stack([rows, widths])
        place_in_batch = segments.row
    else:
        shapes = np.column_stack([rows, places, widths])
        place_in_batch = segments.row * places[batch] + segments.place
    target = offsets_of(shapes.prod(axis=1))[batch] + place_in_batch * widths[batch]
    return Runs(shapes, segments.example, np.zeros_like(target), lengths, target).read(part)


def _values(values: Array, block: Block) -> Stacked:
    return block.per_segment(values[block.segments.example])


def _slots(block: Block) -> Stacked:
    return block.per_segment(block.segments.row.astype(np.int32), -1)


def _begins(block: Block) -> Stacked:
    """Where each example starts in its row: in the first dataset with steps, if there is one."""
    spans = list(block.segments.spans.values())
    begins = spans[0].offset if spans else block.segments.place
    return block.per_segment(begins.astype(np.int32))
