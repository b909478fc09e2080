"""Carrying stacked outputs into the graph, and cutting them into batches there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.records import Method
from tfseq.engine.route import Position, Run, Tuning
from tfseq.gather.arrays import SparseOutput
from tfseq.gather.block import Block, block_bounds
from tfseq.gather.outputs import Output, batch_bytes
from tfseq.gather.records import FeatureOutput
from tfseq.tf.graph import (
    call_python,
    exiting,
    inline_map,
    no_autograph,
    ordered_map,
    without_lookahead,
)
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


# The buffer has to outlast the filling of a block, or the reader waits at each new one.
_PREFETCH_BYTES, _PREFETCH_BATCHES = 32 << 20, 1024

_BLOCKS_AHEAD = 2


def planned_dataset(
    run: Run,
    outputs: Sequence[Output],
    tuning: Tuning,
    finish: Callable[[Any], Any] | None = None,
) -> Any:
    """Dicts of `outputs`, each passed through `finish` before it is prefetched."""
    feeds = _feeds_of(outputs)
    threads = tuning.threads or 1
    blocks = ordered_map(_requests(run, outputs), lambda r: _filled(run, feeds, r), threads)
    blocks = blocks.take_while(no_autograph(lambda is_live, parts: is_live))
    if tuning.prefetch != 0:
        blocks = blocks.prefetch(_BLOCKS_AHEAD)
    batches = blocks.flat_map(no_autograph(lambda _, parts: _batches(outputs, feeds, parts)))
    for feed in (feed for feed in feeds if feed.has_slow_part):
        batches = ordered_map(batches, feed.slow_part, tuning.busy_threads, inline=False)
    if finish is not None:
        batches = ordered_map(batches, finish, threads, inline=False)
    size = _tuned_prefetch(run, outputs) if tuning.prefetch is None else tuning.prefetch
    return prefetched(batches, run.length, size)


def prefetched(batches: Any, length: int | None, size: int) -> Any:
    """The last steps on the host. A `size` of 0 turns prefetching off."""
    if length is not None:
        batches = batches.apply(tf.data.experimental.assert_cardinality(length))
    return without_lookahead(batches.prefetch(size) if size else batches)


def _feeds_of(outputs: Sequence[Output]) -> list[Feed]:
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


def _tuned_prefetch(run: Run, outputs: Sequence[Output]) -> int:
    sizes = batch_bytes(outputs, run.typical.shapes)
    return int(np.clip(_PREFETCH_BYTES * len(sizes) // max(sizes.sum(), 1), 2, _PREFETCH_BATCHES))


def _requests(run: Run, outputs: Sequence[Output]) -> Any:
    """A vector for each block: its epoch, the run's first epoch, its first batch and its stop."""

    def list_blocks(position: Array) -> list[Array]:
        first_epoch, epoch, start = position.tolist()
        shapes = run.plan(epoch, first_epoch).shapes
        bounds = block_bounds(batch_bytes(outputs, shapes), shapes, start)
        return [np.column_stack([np.tile([epoch, first_epoch], (len(bounds), 1)), bounds])]

    def blocks_from(position: Any) -> Any:
        specs = [tf.TensorSpec((None, 4), tf.int64)]
        [table] = call_python(list_blocks, [position], specs, stateful=False)
        return tf.data.Dataset.from_tensor_slices(table)

    return epoch_positions(run.begin, run.epochs).flat_map(no_autograph(blocks_from))


def epoch_positions(begin: Any, epochs: int | None) -> Any:
    """A dataset of the position from which each epoch of a `Run` is read."""

    def asked(_: Array) -> list[Array]:
        given = begin()
        return [np.array(given if isinstance(given, tuple) else Position.start_of(given), np.int64)]

    def positions(trigger: Any) -> Any:
        position = begin
        if not tf.is_tensor(begin):
            # With an argument, the call cannot be folded into a constant.
            [position] = call_python(asked, [trigger], [tf.TensorSpec((3,), tf.int64)], False)
        first, epoch, step = tf.unstack(position)
        numbers = tf.data.Dataset.range(epoch, tf.int64.max if epochs is None else first + epochs)
        return inline_map(
            numbers, lambda n: tf.stack([first, n, step * tf.cast(tf.equal(n, epoch), tf.int64)])
        )

    return tf.data.Dataset.range(1).flat_map(no_autograph(positions))


def _filled(run: Run, feeds: Sequence[Feed], request: Any) -> tuple[Any, Any]:
    """Whether the process lives on, and for each feed its opened values and its operands."""

    def fill(request: Array) -> list[Any]:
        epoch, first_epoch, first, stop = request.tolist()
        block = Block(run.plan(epoch, first_epoch), epoch, first, stop)
        return [not exiting.is_set(), *(array for feed in feeds for array in feed.fill(block))]

    specs = [tf.TensorSpec((), tf.bool), *(spec for feed in feeds for spec in feed.specs)]
    tensors = iter(call_python(fill, [request], specs, stateful=False))
    is_live = next(tensors)
    parts = [
        (feed.open(next(tensors)), tuple(islice(tensors, len(feed.specs) - 1))) for feed in feeds
    ]
    return is_live, tuple(parts)


def _batches(outputs: Sequence[Output], feeds: Sequence[Feed], parts: Any) -> Any:
    opened, operands = zip(*parts, strict=True)

    def cut(*batch_operands: Any) -> dict[str, Any]:
        batch = {}
        for feed, values, own in zip(feeds, opened, batch_operands, strict=True):
            batch.update(feed.cut(values, own))
        for output in (output for output in outputs if isinstance(output, SparseOutput)):
            batch[output.key] = tf.SparseTensor(*(batch.pop(part.key) for part in output.parts))
            batch[output.key].set_shape(output.full_shape)
        return batch

    return inline_map(tf.data.Dataset.from_tensor_slices(operands), cut)
