"""Feeds carry a block's outputs into the graph, and cut them into batches there.

A call from the graph into Python is costly, so NumPy hands over a whole block at once: its values,
and tables with a row for each batch. The rows are the ready operands of the ops that cut the
batch out, so the graph has next to nothing to compute.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.records import Method
from tfseq.gather.arrays import SparseOutput
from tfseq.gather.block import Block
from tfseq.gather.outputs import Output
from tfseq.gather.records import FeatureOutput
from tfseq.gather.stacking import PooledOutput
from tfseq.tf.records import decode_images, parse_records

# A block's values, ready to be cut.
Opened: TypeAlias = dict[str, tf.Tensor]
# Each has a row for each batch.
Tables: TypeAlias = tuple[tf.Tensor, ...]


def feeds_of(outputs: Sequence[Output]) -> list[Feed]:
    """Make a feed for each array. The features of one column of records share one."""
    parts: list[Output] = []
    for output in outputs:
        parts.extend(output.parts if isinstance(output, SparseOutput) else [output])
    features = [part for part in parts if isinstance(part, FeatureOutput)]
    feeds: list[Feed] = []
    for part in parts:
        if isinstance(part, FeatureOutput):
            of_column = [feature for feature in features if feature.column is part.column]
            if part is of_column[0]:
                feeds.append(RecordFeed(of_column))
        elif isinstance(part, PooledOutput):
            feeds.append(PoolFeed(part))
        else:
            feeds.append(ArrayFeed(part))
    return feeds


class Feed(ABC):
    """The way of some outputs from a block to its batches. The methods run in their order here."""

    # Those of what `fill` returns.
    value_specs: list[tf.TensorSpec]
    table_specs: list[tf.TensorSpec]
    has_slow_part = False

    @abstractmethod
    def fill(self, block: Block) -> list[Array]:
        """Gather the block's values, followed by the tables that say where each batch lies."""

    @abstractmethod
    def open(self, values: Sequence[tf.Tensor]) -> Opened:
        """Do the work on the values that is cheaper once a block than once a batch."""

    def widen(self, opened: Opened, tables: Tables) -> tuple[Opened, Tables]:
        """Make the values that are too large for a block, given the rows of a few batches."""
        return opened, tables

    @abstractmethod
    def cut(self, opened: Opened, operands: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Cut one batch's tensors out of the values, by the batch's row of each table."""

    def slow_part(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Do the work on a batch that is worth several threads."""
        return batch


class ArrayFeed(Feed):
    """Feeds one output that the gather has filled. Words travel as codes and are looked up here."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._needs_reshape = len(output.shape) != 1
        self._words = None
        if output.words is not None:
            self._words = tf.constant(output.words.to_numpy(zero_copy_only=False), tf.string)
        values = tf.TensorSpec((None, *output.trailing), output.carried_as or output.dtype)
        begins = sizes = _table_spec(values.shape.rank)
        self.value_specs, self.table_specs = [values], [begins, sizes]
        if self._needs_reshape:
            self.table_specs.append(_table_spec(len(output.shape) + len(output.trailing)))

    def fill(self, block: Block) -> list[Array]:
        """Return the values, then for each batch the operands of its slice and of its reshape."""
        stacked = self._output.fill(block)
        tables = _slice_tables(stacked.shapes, self._output.trailing)
        if self._needs_reshape:
            tables.append(_each_followed_by(stacked.shapes, self._output.trailing))
        return [stacked.values, *tables]

    def open(self, values: Sequence[tf.Tensor]) -> Opened:
        return {"values": values[0]}

    def cut(self, opened: Opened, operands: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        begin, size, *shape = operands
        tensor = tf.slice(opened["values"], begin, size)
        if shape:
            tensor = tf.reshape(tensor, shape[0])
        if self._words is not None:
            # For strings, `gather_nd` takes half the time of `gather`.
            tensor = tf.gather_nd(self._words, tf.expand_dims(tensor, -1))
        tensor = tf.cast(tensor, self._output.dtype)
        tensor.set_shape(self._output.full_shape)
        return {self._output.key: tensor}


class PoolFeed(Feed):
    """Feeds frames with their neighbours. The windows are copied out of the pool here."""

    def __init__(self, output: PooledOutput) -> None:
        self._output = output
        self._step_size = math.prod(output.trailing)
        pool = tf.TensorSpec((None, *output.frame_shape), output.dtype)
        self.value_specs = [pool, tf.TensorSpec((None, output.window), tf.int64)]
        self.table_specs = [_table_spec(1), _table_spec(1), _table_spec(len(output.full_shape))]

    def fill(self, block: Block) -> list[Array]:
        """Return the pool and the places, then each batch's first step, steps and shape."""
        stacked = self._output.fill(block)
        assert stacked.pool is not None
        shapes = _each_followed_by(stacked.shapes, self._output.trailing)
        return [stacked.pool, stacked.values, *_slice_tables(stacked.shapes, ()), shapes]

    def open(self, values: Sequence[tf.Tensor]) -> Opened:
        pool, places = values
        return {"pool": pool, "places": places}

    def widen(self, opened: Opened, tables: Tables) -> tuple[Opened, Tables]:
        first_steps, steps, shapes = tables
        first = first_steps[0]
        places = _rows_of(opened["places"], first, tf.reduce_sum(steps, axis=0))
        # A slice of flat values needs no copy if its batch, rather than each frame, is aligned.
        windows = tf.reshape(tf.gather(opened["pool"], places), [-1])
        begins, sizes = (first_steps - first) * self._step_size, steps * self._step_size
        return {"windows": windows}, (begins, sizes, shapes)

    def cut(self, opened: Opened, operands: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        begin, size, shape = operands
        tensor = tf.reshape(tf.slice(opened["windows"], begin, size), shape)
        tensor.set_shape(self._output.full_shape)
        return {self._output.key: tensor}


class RecordFeed(Feed):
    """Feeds the wanted features of one column of records, which are parsed a block at a time."""

    def __init__(self, outputs: Sequence[FeatureOutput]) -> None:
        self._outputs = outputs
        self._column = outputs[0].column
        self.has_slow_part = any(output.feature.image for output in outputs)
        self.value_specs = [tf.TensorSpec((None,), tf.string)]
        self.table_specs = [_table_spec(1)] * 3

    def fill(self, block: Block) -> list[Array]:
        """Return the records, then each batch's first row, its rows and its planned width."""
        shapes = block.segments.shapes
        widths = shapes.widths.get(self._column.name, np.zeros_like(shapes.rows))
        operands = (offsets_of(shapes.rows)[:-1], shapes.rows, widths)
        return [self._outputs[0].fill(block).values, *(part[:, None] for part in operands)]

    def open(self, values: Sequence[tf.Tensor]) -> Opened:
        return parse_records(values[0], [output.feature for output in self._outputs])

    def cut(self, opened: Opened, operands: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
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

    def slow_part(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        images = [output for output in self._outputs if output.feature.image]
        return batch | {o.key: decode_images(batch[o.key], o.feature) for o in images}


def _rows_of(tensor: tf.Tensor, first: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """`tensor[first : first + count]`, where both numbers are tensors of shape [1]."""
    inner_shape = tensor.shape[1:].as_list()
    if inner_shape:
        first = tf.pad(first, [[0, len(inner_shape)]])
        count = tf.concat([count, inner_shape], 0)
    rows = tf.slice(tensor, first, count)
    rows.set_shape((None, *inner_shape))
    return rows


def _slice_tables(shapes: Array, trailing: tuple[int, ...]) -> list[Array]:
    """The `begin` and `size` of each batch, in values whose steps have the shape `trailing`."""
    steps = shapes.prod(axis=1)
    begins = _each_followed_by(offsets_of(steps)[:-1], (0,) * len(trailing))
    return [begins, _each_followed_by(steps, trailing)]


def _each_followed_by(rows: Array, numbers: tuple[int, ...]) -> Array:
    return np.column_stack([rows, np.tile(np.array(numbers, np.int64), (len(rows), 1))])


def _table_spec(width: int) -> tf.TensorSpec:
    return tf.TensorSpec((None, width), tf.int64)
