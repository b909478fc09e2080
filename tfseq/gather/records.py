"""The batch keys of a record column. All share one array of serialised records."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfseq.arrays import Array
from tfseq.corpus.records import Feature, Method, RecordColumn
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import Output, Shape
from tfseq.plan.segments import Layout, Shapes


@dataclass(frozen=True, kw_only=True, eq=False)
class FeatureOutput(Output):
    """A feature that the graph parses out of what `fill` gives."""

    column: RecordColumn
    feature: Feature
    record_bytes: int  # its share of an average record

    @property
    def full_shape(self) -> Shape:
        if image := self.feature.image:
            return (*self.shape, *(image.size or (None, None)), None)
        steps = () if self.feature.method is Method.STACKED else (None,)
        return (*self.shape, *steps, *self.feature.shape)

    def batch_bytes(self, shapes: Shapes) -> Array:
        # A decoded image is some twenty times the size of its file.
        return shapes.rows * self.record_bytes * (20 if self.feature.image else 1)


def record_outputs(column: RecordColumn, layout: Layout) -> Iterator[Output]:
    """A key for each feature."""

    def serialised(block: Block) -> Stacked:
        examples = block.per_segment(block.segments.example, column.filler)
        return Stacked(column.records.read(examples.values), examples.shapes)

    sizes = column.records.sizes
    # A record is held serialised and parsed, and a parsed integer can be eight times as large.
    record_bytes = 4 * int(sizes.sum()) // max(len(sizes), 1) // len(column.features) + 16
    for feature in column.features:
        yield FeatureOutput(
            column.source.key(feature.name),
            feature.result,
            (layout.rows,),
            serialised,
            is_default=True,
            column=column,
            feature=feature,
            record_bytes=record_bytes,
        )
