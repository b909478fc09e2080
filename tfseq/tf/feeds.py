"""Carrying stacked outputs into the graph, and cutting them into batches there."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.records import Method
from tfseq.gather.arrays import SparseOutput
from tfseq.gather.block import Block
from tfseq.gather.outputs import Output
from tfseq.gather.records import FeatureOutput
from tfseq.tf.records import decode_images, parse_records


class Feed(ABC):
    """One array a block, and tables with a row for each batch that say where it lies in it."""

    specs: list[Any]  # of what `fill` returns
    has_slow_part = False

    @abstractmethod
    def fill(self, block: Block) -> list[Array]:
        """The array, then the tables."""

    def open(self, values: Any) -> Any:
        """Work that is cheaper once a block than once a batch."""
        return values

    @abstractmethod
    def cut(self, opened: Any, operands: Sequence[Any]) -> dict[str, Any]:
        """One batch's tensors by key, from its row of each table."""

    def slow_part(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Work on a batch that is worth several threads."""
        return batch


class ArrayFeed(Feed):
    """One output that the gather has filled."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._rank = len(output.shape)
        self._words = None
        if output.words is not None:
            self._words = tf.constant(output.words.to_numpy(zero_copy_only=False), tf.string)
        trailing = output.trailing
        values = tf.TensorSpec((None, *trailing), output.carried_as or output.dtype)
        widths = [1 + len(trailing)] * 2 + [self._rank + len(trailing)] * (self._rank != 1)
        self.specs = [values, *(tf.TensorSpec((None, width), tf.int64) for width in widths)]

    def fill(self, block: Block) -> list[Array]:
        """The values, then for each batch the operands of its slice and of its reshape."""
        stacked = self._output.fill(block)
        sizes = stacked.shapes.prod(axis=1)
        trailing = np.tile(np.array(self._output.trailing, np.int64), (len(sizes), 1))
        begins = np.column_stack([offsets_of(sizes)[:-1], np.zeros_like(trailing)])
        operands = [begins, np.column_stack([sizes, trailing])]
        if self._rank != 1:
            operands.append(np.column_stack([stacked.shapes, trailing]))
        return [stacked.values, *operands]

    def cut(self, opened: Any, operands: Sequence[Any]) -> dict[str, Any]:
        begin, size, *shape = operands
        tensor = tf.slice(opened, begin, size)
        if shape:
            tensor = tf.reshape(tensor, shape[0])
        if self._words is not None:
            tensor = tf.gather(self._words, tensor)
        tensor = tf.cast(tensor, self._output.dtype)
        tensor.set_shape(self._output.full_shape)
        return {self._output.key: tensor}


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
                is_planned = self._column.measured == (feature.name,)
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


def feeds_of(outputs: Sequence[Output]) -> list[Feed]:
    """A feed for each array. The features of one column of records share one."""
    groups: dict[object, list[Any]] = {}
    for output in outputs:
        for part in output.parts if isinstance(output, SparseOutput) else [output]:
            groups.setdefault(part.fill if isinstance(part, FeatureOutput) else part, []).append(
                part
            )
    return [
        RecordFeed(group) if isinstance(group[0], FeatureOutput) else ArrayFeed(*group)
        for group in groups.values()
    ]
