"""The batch keys of a column of bundles, such as lattices."""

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
    mean_length: int  # the plan knows nothing of the part's lengths

    def batch_bytes(self, shapes: Shapes) -> Array:
        return padded_steps(shapes, None) * 8 * self.mean_length * int(np.prod(self.trailing))


def bundle_outputs(column: BundleColumn, layout: Layout) -> Iterator[Output]:
    """Each part, padded, and each value; then each example's `slot`, and its `begin` in that."""
    key, shape = column.source.key, segment_shape(layout)
    for suffix, part in column.parts.items():
        yield _PartOutput(
            key(suffix),
            part.values.dtype.name,
            (*shape, None),
            partial(_padded, part),
            is_default=True,
            trailing=part.values.shape[1:],
            mean_length=int(part.lengths.sum()) // max(column.size, 1),
        )
    for suffix, values in column.values.items():
        yield Output(key(suffix), values.dtype.name, shape, partial(_values, values), True)
    yield Output(key("slot"), "int32", shape, _slots, is_default=True)
    yield Output(key("begin"), "int32", shape, _begins, is_default=True)


def _padded(part: Sequences, block: Block) -> Stacked:
    segments, shapes = block.segments, block.segments.shapes
    lengths, widths = part.lengths[segments.example], np.zeros(len(shapes), np.int64)
    np.maximum.at(widths, segments.batch, lengths)
    places = np.ones_like(widths) if shapes.places is None else shapes.places
    sizes = np.column_stack([shapes.rows, *[places] * (shapes.places is not None), widths])
    place = segments.row * places[segments.batch] + segments.place
    target = offsets_of(sizes.prod(axis=1))[segments.batch] + place * widths[segments.batch]
    return Runs(sizes, segments.example, np.zeros_like(target), lengths, target).read(part)


def _values(values: Array, block: Block) -> Stacked:
    return block.per_segment(values[block.segments.example])


def _slots(block: Block) -> Stacked:
    return block.per_segment(block.segments.row.astype(np.int32), -1)


def _begins(block: Block) -> Stacked:
    offsets = [span.offset for span in block.segments.spans.values()] or [block.segments.place]
    return block.per_segment(offsets[0].astype(np.int32))
