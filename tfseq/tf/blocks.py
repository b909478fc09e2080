"""The tf.data adapter of one corpus: NumPy fills a block a call, and the graph cuts it up."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.engine.base import Position
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.reading import BlockFiller, NumpyBatch, SparseArray
from tfseq.engine.route import OUTPUTS_HPARAM, check_keys
from tfseq.gather.arrays import SparseOutput
from tfseq.gather.block import LISTED_BATCHES, Block, block_bounds
from tfseq.gather.outputs import SEEDS_KEY, Output, batch_bytes, block_bytes
from tfseq.gather.seeds import seeds_output, steady_seeds_output
from tfseq.gather.stacking import PooledOutput
from tfseq.plan.segments import Plan
from tfseq.plan.sharding import WHOLE, Shard
from tfseq.tf.feeds import Opened, Tables, feeds_of
from tfseq.tf.filler import SOURCE_ROWS, with_repeated_rows
from tfseq.tf.graph import (
    apply_user_function,
    call_python,
    eagerly,
    exiting,
    inline_map,
    no_autograph,
    ordered_map,
    refuse_forked_process,
    without_lookahead,
)
from tfseq.tf.keras_view import NEXT_EPOCH
from tfseq.tf.python_loops import for_python_loops
from tfseq.tf.transformations.rows import knowing_rows

# The buffer has to outlast the filling of a block, or the reader waits at each new one.
_PREFETCH_BYTES = 32 << 20
_MOST_PREFETCHED_BATCHES = 1024
_BLOCKS_AHEAD = 2
# Stacked frames are widened in pieces of this size. One small batch is not worth waking a thread.
_PIECE_BYTES = 8 << 20

Tensors: TypeAlias = dict[str, tf.Tensor]
# For each feed: the values of a whole block, and the tables that say where each batch lies.
_OpenedBlock: TypeAlias = tuple[tuple[Opened, Tables], ...]
_FIRST_POSITION = Position.start_of(0)


@dataclass(frozen=True)
class Reading:
    """Which of an engine's batches a dataset gives."""

    # Called when an iterator's first batch is asked for. In the dataset of a mixture's member,
    # which the mixture's graph opens, it is a tensor that holds the position.
    begin: Callable[[], Position] | tf.Tensor
    typical: Position = _FIRST_POSITION  # its epoch is planned at once, to size the buffers
    epochs: int | None = 1  # None is endless
    is_pass: bool = False  # True if a batch may span two epochs
    shard: Shard = WHOLE
    length: int | None = None  # the number of batches to declare, if it is known
    keys: list[str] | None = None  # None leaves them to the `outputs` hparam
    asker: str = OUTPUTS_HPARAM  # who asked for the keys, for errors
    marks_epoch_ends: bool = False  # True adds the key `NEXT_EPOCH`
    # Names a corpus's keys whose filler rows repeat examples, and so are not all padding.
    repeated_keys: Callable[[CorpusEngine], list[str]] | None = None

    @classmethod
    def of_epoch(cls, epoch: int, start: int = 0) -> Reading:
        """One epoch on its own, from batch `start` on."""
        position = Position.start_of(epoch, start)
        return cls(lambda: position, typical=position)


def corpus_dataset(
    engine: CorpusEngine, reading: Reading, outputs: Sequence[Output] | None = None
) -> tf.data.Dataset:
    """Prefetched dict batches on the host. Given `outputs`, it gives those, untransformed."""

    # The engine is asked each time, since a restored position may give it another seed.
    def plan_of(epoch: int, first_epoch: int) -> Plan:
        return engine.plan(epoch, reading.shard, first_epoch if reading.is_pass else None)

    graph = _BlockGraph(engine, reading, outputs)
    typical = plan_of(reading.typical.epoch, reading.typical.first_epoch)
    # Even an endless pass has to end if it will never find a batch.
    is_empty = reading.is_pass and not len(typical) and engine.planner.is_empty()
    positions = epoch_positions(reading.begin, 0 if is_empty else reading.epochs)

    bytes_in_block = partial(block_bytes, graph.outputs)

    def count_batches(position: Array) -> list[Array]:
        first_epoch, epoch, _ = position.tolist()
        engine.corpus.check_files()
        return [np.array(len(plan_of(epoch, first_epoch)), np.int64)]

    def list_blocks(position: Array, start: Array) -> list[Array]:
        """A row for each of an epoch's next blocks: epoch, first epoch, first batch and stop."""
        first_epoch, epoch, _ = position.tolist()
        bounds = block_bounds(plan_of(epoch, first_epoch), bytes_in_block, int(start))
        return [np.column_stack([np.tile([epoch, first_epoch], (len(bounds), 1)), bounds])]

    def requests_from(position: tf.Tensor) -> tf.data.Dataset:
        def listed(start: tf.Tensor) -> tf.data.Dataset:
            specs = [tf.TensorSpec((None, 4), tf.int64)]
            [table] = call_python(list_blocks, [position, start], specs, stateful=False)
            return tf.data.Dataset.from_tensor_slices(table)

        specs = [tf.TensorSpec((), tf.int64)]
        [count] = call_python(count_batches, [position], specs, stateful=False)
        starts = tf.data.Dataset.range(position[2], count, LISTED_BATCHES)
        return starts.flat_map(no_autograph(listed))

    def fill(request: Array) -> list[bool | Array]:
        epoch, first_epoch, first, stop = request.tolist()
        block = Block(plan_of(epoch, first_epoch), epoch, first, stop)
        return [not exiting.is_set(), *graph.fill(block)]

    def fetch(request: tf.Tensor) -> tuple[tf.Tensor, _OpenedBlock]:
        specs = [tf.TensorSpec((), tf.bool), *graph.specs]
        process_lives_on, *arrays = call_python(fill, [request], specs, stateful=False)
        return process_lives_on, graph.open(arrays)

    delivery = engine.delivery
    requests = positions.flat_map(no_autograph(requests_from))
    blocks = ordered_map(requests, fetch, delivery.threads or 1)
    blocks = blocks.take_while(no_autograph(lambda process_lives_on, _: process_lives_on))
    if delivery.prefetch != 0:
        blocks = blocks.prefetch(_BLOCKS_AHEAD)
    batch_sizes = batch_bytes(graph.outputs, typical.outline(0, min(len(typical), LISTED_BATCHES)))
    if any(isinstance(output, PooledOutput) for output in graph.outputs):
        # Padded batches are large, and cutting them apart would often copy them once more.
        room = 0 if engine.planner.layout.has_time_axis else _PIECE_BYTES
        batches = graph.cut_in_pieces(blocks, max(_batches_that_fit(room, batch_sizes), 1))
    else:
        batches = blocks.flat_map(no_autograph(lambda _, block: graph.cut(block)))
    size = _tuned_prefetch(batch_sizes) if delivery.prefetch is None else delivery.prefetch
    return prefetched(graph.finish(batches), 0 if is_empty else reading.length, size)


def graph_filler(engine: CorpusEngine, keys: list[str] | None, shard: Shard) -> BlockFiller:
    """For `data.batches`: the steps of `corpus_dataset`, run on one block, back in NumPy."""
    refuse_forked_process()
    graph = _BlockGraph(engine, Reading(lambda: _FIRST_POSITION, shard=shard, keys=keys))

    @tf.function(input_signature=graph.specs, autograph=False)
    def batches_of(*arrays: tf.Tensor) -> tf.data.Dataset:
        block = graph.widen(graph.open(arrays))
        return without_lookahead(graph.finish(graph.cut(block)))

    def fill(block: Block) -> list[NumpyBatch]:
        refuse_forked_process()
        with eagerly():
            return [
                {key: _to_numpy(tensor) for key, tensor in batch.items()}
                for batch in for_python_loops(batches_of(*graph.fill(block)))
            ]

    return BlockFiller(fill, partial(batch_bytes, graph.outputs))


def epoch_positions(
    begin: Callable[[], Position] | tf.Tensor, epochs: int | None
) -> tf.data.Dataset:
    """A dataset of the position from which each epoch of a `Reading` is read."""

    def ask(_: Array) -> list[Array]:
        return [np.array(begin(), np.int64)]

    def positions(trigger: tf.Tensor) -> tf.data.Dataset:
        position = begin
        if not tf.is_tensor(begin):
            # With an argument, the call cannot be folded into a constant.
            [position] = call_python(ask, [trigger], [tf.TensorSpec((3,), tf.int64)], False)
        first_epoch, epoch, step = tf.unstack(position)
        stop = tf.int64.max if epochs is None else first_epoch + epochs

        def position_in(number: tf.Tensor) -> tf.Tensor:
            start = tf.where(tf.equal(number, epoch), step, tf.zeros_like(step))
            return tf.stack([first_epoch, number, start])

        return inline_map(tf.data.Dataset.range(epoch, stop), position_in)

    return tf.data.Dataset.range(1).flat_map(no_autograph(positions))


def prefetched(batches: tf.data.Dataset, length: int | None, size: int) -> tf.data.Dataset:
    """Add the last steps on the host: declare the length, and prefetch unless `size` is 0."""
    if length is not None:
        batches = batches.apply(tf.data.experimental.assert_cardinality(length))
    return without_lookahead(batches.prefetch(size) if size else batches)


class _BlockGraph:
    """The steps from a block to its batches: `fill` in NumPy, and the others in the graph."""

    def __init__(
        self, engine: CorpusEngine, reading: Reading, outputs: Sequence[Output] | None = None
    ) -> None:
        self._engine = engine
        self._reading = reading
        self._transformations = engine.transformations if outputs is None else ()
        self.outputs = list(outputs or engine.outputs(reading.keys, reading.shard, reading.asker))
        if reading.marks_epoch_ends:
            self.outputs.append(NEXT_EPOCH)
        if self._transformations:
            seeds = seeds_output if engine.hparams["training"] else steady_seeds_output
            self.outputs.append(seeds(lambda: engine.seed))
        self._repeated_keys = reading.repeated_keys(engine) if reading.repeated_keys else []
        if self._repeated_keys:
            self.outputs.append(SOURCE_ROWS)
        self._feeds = feeds_of(self.outputs)
        self.specs = [s for feed in self._feeds for s in (*feed.value_specs, *feed.table_specs)]

    def fill(self, block: Block) -> list[Array]:
        """Gather a block into arrays of `specs`."""
        return [array for feed in self._feeds for array in feed.fill(block)]

    def open(self, arrays: Sequence[tf.Tensor]) -> _OpenedBlock:
        """Give each feed its arrays, and let it do its work for the whole block."""
        remaining = iter(arrays)
        opened = []
        for feed in self._feeds:
            values = feed.open(list(islice(remaining, len(feed.value_specs))))
            opened.append((values, tuple(islice(remaining, len(feed.table_specs)))))
        return tuple(opened)

    def widen(self, piece: _OpenedBlock) -> _OpenedBlock:
        """Copy out the windows of stacked frames, for all batches of a piece of a block."""
        return tuple(feed.widen(*own) for feed, own in zip(self._feeds, piece, strict=True))

    def cut(self, block: _OpenedBlock) -> tf.data.Dataset:
        """A dataset of the block's batches."""
        values, tables = zip(*block, strict=True)
        table_rows = tf.data.Dataset.from_tensor_slices(tables)
        return inline_map(table_rows, lambda *rows: self._batch_at(values, rows))

    def cut_in_pieces(self, blocks: tf.data.Dataset, size: int) -> tf.data.Dataset:
        """The batches of all blocks, which several threads widen, `size` batches at a time."""

        def pieces_of(_: tf.Tensor, block: _OpenedBlock) -> tf.data.Dataset:
            values, tables = zip(*block, strict=True)
            table_parts = tf.data.Dataset.from_tensor_slices(tables).batch(size)
            return inline_map(table_parts, lambda *parts: tuple(zip(values, parts, strict=True)))

        def only_batch(*piece: tuple[Opened, Tables]) -> Tensors:
            values, tables = zip(*self.widen(piece), strict=True)
            rows = tf.nest.map_structure(partial(tf.squeeze, axis=0), tables)
            return self._batch_at(values, rows)

        pieces = blocks.flat_map(no_autograph(pieces_of))
        threads = self._engine.delivery.busy_threads
        if size == 1:  # it is not worth a dataset of its own
            return ordered_map(pieces, only_batch, threads, inline=False)
        widened = ordered_map(pieces, lambda *piece: self.widen(piece), threads, inline=False)
        return widened.flat_map(no_autograph(lambda *piece: self.cut(piece)))

    def finish(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Do the feeds' slow parts, run the `batch_transformations`, and fill filler rows."""
        delivery = self._engine.delivery
        for feed in self._feeds:
            if feed.has_slow_part:
                batches = ordered_map(batches, feed.slow_part, delivery.busy_threads, inline=False)
        if self._transformations:
            batches = ordered_map(batches, self._transform, delivery.threads or 1, inline=False)
        if self._repeated_keys:  # this comes last, so that no transformation weights the copies
            batches = inline_map(batches, partial(with_repeated_rows, keys=self._repeated_keys))
        return batches

    def _batch_at(self, values: Sequence[Opened], table_rows: Sequence[Tables]) -> Tensors:
        batch = {}
        for feed, feed_values, rows in zip(self._feeds, values, table_rows, strict=True):
            batch.update(feed.cut(feed_values, rows))
        for output in self.outputs:
            if isinstance(output, SparseOutput):
                parts = [batch.pop(part.key) for part in output.parts]
                batch[output.key] = tf.SparseTensor(*parts)
                batch[output.key].set_shape(output.full_shape)
        return batch

    def _transform(self, gathered: Mapping[str, tf.Tensor]) -> Tensors:
        hidden = {key: value for key, value in gathered.items() if key.startswith("@")}
        batch = {key: value for key, value in gathered.items() if key not in hidden}
        seeds = hidden.pop(SEEDS_KEY)
        with knowing_rows(are_shared=self._engine.planner.layout.shares_rows):
            for each in self._transformations:
                batch = apply_user_function(each.function, each.hparam, batch, seeds)
        delivery = self._engine.delivery
        keys = self._reading.keys or delivery.keys or list(batch)
        check_keys(keys, batch, self._reading.asker)
        delivery.check_device_takes([key for key in keys if batch[key].dtype == tf.string])
        return {key: batch[key] for key in keys} | hidden


def _batches_that_fit(room: int, batch_sizes: Array) -> int:
    """How many batches of such sizes fit into `room` bytes, on average."""
    return int(room * len(batch_sizes) // max(batch_sizes.sum(), 1))


def _tuned_prefetch(batch_sizes: Array) -> int:
    """How many batches of such sizes, in bytes, fill the buffer."""
    fitting = _batches_that_fit(_PREFETCH_BYTES, batch_sizes)
    # A block ends with its epoch, so a tiny corpus would have hundreds of epochs planned ahead.
    fitting = min(fitting, _BLOCKS_AHEAD * len(batch_sizes))
    return int(np.clip(fitting, 2, _MOST_PREFETCHED_BATCHES))


def _to_numpy(tensor: tf.Tensor | tf.SparseTensor | tf.RaggedTensor) -> Array | SparseArray:
    if isinstance(tensor, tf.SparseTensor):
        parts = (tensor.indices, tensor.values, tensor.dense_shape)
        return SparseArray(*(part.numpy() for part in parts))
    if not isinstance(tensor, tf.RaggedTensor):
        return np.asarray(tensor.numpy())
    # `RaggedTensor.numpy` would give a plain matrix whenever the rows happen to be equally long.
    rows = np.empty(int(tensor.nrows()), object)
    for index, row in enumerate(tensor.numpy()):
        rows[index] = row
    return rows
