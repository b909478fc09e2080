"""Carrying stacked outputs into the graph, and cutting them into batches there."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array, offsets_of
from tfseq.gather.block import Block
from tfseq.gather.outputs import Output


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
