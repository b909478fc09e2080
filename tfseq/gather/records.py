"""The outputs of a column of records.

Only TensorFlow can parse records, so the gather gives them serialised, once for all features.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tfseq.arrays import Array
from tfseq.corpus.records import Feature, Method, RecordColumn
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import Output, Shape
from tfseq.plan.segments import Layout, Shapes

# A record is held both serialised and parsed, and a parsed integer can be eight times as large.
_PARSED_GROWTH = 4

# A decoded image is some twenty times the size of its file.
_IMAGE_GROWTH = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class FeatureOutput(Output):
    """A feature, which TensorFlow parses out of the serialised records that `fill` gives."""

    column: RecordColumn
    feature: Feature
    bytes_per_row: int  # this feature's share of the memory that an average record takes

    @property
    def full_shape(self) -> Shape:
        if image := self.feature.image:
            return (*self.shape, *(image.size or (None, None)), None)
        steps = () if self.feature.method is Method.STACKED else (None,)
        return (*self.shape, *steps, *self.feature.shape)

    def batch_bytes(self, shapes: Shapes) -> Array:
        return shapes.rows * self.bytes_per_row * (_IMAGE_GROWTH if self.feature.image else 1)


def record_outputs(column: RecordColumn, layout: Layout) -> Iterator[Output]:
    """An output for each feature. All have the same `fill`, by which readers group them."""

    def serialised(block: Block) -> Stacked:
        examples = block.per_segment(block.segments.example, column.filler)
        return Stacked(column.records.read(examples.values), examples.shapes)

    sizes = column.records.sizes
    record_bytes = _PARSED_GROWTH * int(sizes.sum()) // max(len(sizes), 1)
    for feature in column.features:
        yield FeatureOutput(
            column.source.key(feature.name),
            feature.result,
            (layout.rows,),
            serialised,
            is_default=True,
            column=column,
            feature=feature,
            bytes_per_row=record_bytes // len(column.features) + 16,
        )
