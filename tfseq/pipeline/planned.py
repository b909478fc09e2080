"""The planned route's dataset: NumPy fills a block of batches a call, and the graph slices it."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.gather.block import Block, block_bounds
from tfseq.gather.outputs import Output, batch_bytes
from tfseq.gather.records import FeatureOutput
from tfseq.gather.sparse import SparseOutput
from tfseq.pipeline.feeds import ArrayFeed, Feed
from tfseq.pipeline.graph import call_python, inline_map, ordered_map, plain, without_lookahead
from tfseq.pipeline.record_feed import RecordFeed
from tfseq.pipeline.run import Position, Run, Tuning
from tfseq.pipeline.shutdown import exiting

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
    blocks = blocks.take_while(plain(lambda is_live, parts: is_live))
    if tuning.prefetch != 0:
        blocks = blocks.prefetch(_BLOCKS_AHEAD)
    batches = blocks.flat_map(plain(lambda _, parts: _batches(outputs, feeds, parts)))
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

    return epoch_positions(run.begin, run.epochs).flat_map(plain(blocks_from))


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

    return tf.data.Dataset.range(1).flat_map(plain(positions))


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
