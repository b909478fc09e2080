"""Records on the planned route: parsed a block at a time, then cut into batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.features import Method
from tfseq.gather.block import Block
from tfseq.gather.records import FeatureOutput
from tfseq.pipeline.feeds import Feed
from tfseq.pipeline.record_parsing import decode_images, parse_records


class RecordFeed(Feed):
    """The wanted features of one column."""

    def __init__(self, outputs: Sequence[FeatureOutput]) -> None:
        self._outputs, self._column = outputs, outputs[0].column
        self.has_slow_part = any(output.feature.image for output in outputs)
        self.specs = [tf.TensorSpec((None,), tf.string), *[tf.TensorSpec((None, 1), tf.int64)] * 3]

    def fill(self, block: Block) -> list[Array]:
        """The records, then each batch's first row, its rows and its planned width."""
        shapes = block.segments.shapes
        widths = shapes.widths.get(self._column.name, np.zeros_like(shapes.rows))
        operands = (offsets_of(shapes.rows)[:-1], shapes.rows, widths)
        return [self._outputs[0].fill(block).values, *(part[:, None] for part in operands)]

    def open(self, values: Any) -> Any:
        return parse_records(values, [output.feature for output in self._outputs])

    def cut(self, opened: Any, operands: Sequence[Any]) -> dict[str, Any]:
        first, rows, width = operands
        batch = {}
        for output in self._outputs:
            feature, parsed = output.feature, opened[output.feature.name]
            if feature.method is Method.STACKED:
                tensor = _rows_of(parsed, first, rows)
                tensor.set_shape((*output.shape, *feature.shape))
            else:
                splits = tf.slice(parsed.row_splits, first, rows + 1)
                splits.set_shape([None if output.shape[0] is None else output.shape[0] + 1])
                values = _rows_of(parsed.values, splits[:1], splits[-1:] - splits[:1])
                tensor = tf.RaggedTensor.from_row_splits(values, splits - splits[0], validate=False)
            if feature.method is Method.SPARSE:
                tensor = tensor.to_sparse()
            elif feature.method is Method.PADDED:
                # The plan knows the width only of a feature that alone gives the lengths.
                is_planned = self._column.source.measured == (feature.name,)
                shape = tf.stack([rows[0], width[0], *feature.shape]) if is_planned else None
                tensor = tensor.to_tensor(shape=shape)
                tensor.set_shape(output.full_shape)
            batch[output.key] = tensor
        return batch

    def slow_part(self, batch: dict[str, Any]) -> dict[str, Any]:
        images = [output for output in self._outputs if output.feature.image]
        return batch | {o.key: decode_images(batch[o.key], o.feature) for o in images}


def _rows_of(tensor: Any, first: Any, count: Any) -> Any:
    inner = tensor.shape[1:].as_list()
    if inner:
        first, count = tf.pad(first, [[0, len(inner)]]), tf.concat([count, inner], 0)
    rows = tf.slice(tensor, first, count)
    rows.set_shape((None, *inner))
    return rows
