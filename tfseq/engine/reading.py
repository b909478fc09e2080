"""Reading an engine's batches as NumPy arrays, a block at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.engine.base import Engine, Position
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.mixture import BUILDER_ID, Mixture, member_keys
from tfseq.gather.arrays import SparseOutput
from tfseq.gather.block import BatchBytes, Block, blocks_of
from tfseq.gather.outputs import Output, block_bytes
from tfseq.plan.mixing import Turns
from tfseq.plan.sharding import Shard

_MIXED_BATCHES_AT_ONCE = 16


class SparseArray(NamedTuple):
    """A sparse array, with the fields of a `tf.SparseTensor`."""

    indices: Array
    values: Array
    dense_shape: Array


NumpyBatch: TypeAlias = dict[str, Array | SparseArray]


@dataclass(frozen=True)
class BlockFiller:
    """The function that makes a block's batches, and the memory that each takes until it is read.

    `fill` gathers at once. Its batches can be gone through only once.
    """

    fill: Callable[[Block], Iterable[NumpyBatch]]
    batch_bytes: BatchBytes

    @classmethod
    def with_numpy(cls, outputs: Sequence[Output]) -> BlockFiller:
        """The filler of outputs that need no parsing and no transformation."""

        def fill(block: Block) -> Iterable[NumpyBatch]:
            keys = [output.key for output in outputs]
            by_output = [_by_batch(output, block) for output in outputs]
            return (dict(zip(keys, parts, strict=True)) for parts in zip(*by_output, strict=True))

        return cls(fill, partial(block_bytes, outputs))


# Picks the filler for some keys of one corpus. The caller decides, since it may need TensorFlow.
FillerOf: TypeAlias = Callable[[CorpusEngine, list[str] | None, Shard], BlockFiller]


class CorpusReader:
    """Reads one worker's share of a corpus."""

    def __init__(self, engine: CorpusEngine, shard: Shard, filler: BlockFiller) -> None:
        self._engine = engine
        self._shard = shard
        self._filler = filler
        self._checked_epoch: int | None = None

    def blocks(self, epoch: int, start: int) -> Iterator[Iterable[NumpyBatch]]:
        """The batches of an epoch from `start` on, block by block."""
        self._engine.corpus.check_files()
        plan = self._engine.plan(epoch, self._shard)
        for first, stop in blocks_of(plan, self._filler.batch_bytes, start):
            yield self._filler.fill(Block(plan, epoch, first, stop))

    def batch(self, epoch: int, step: int) -> NumpyBatch:
        """One batch, for which no other is gathered."""
        if epoch != self._checked_epoch:
            self._engine.corpus.check_files()
            self._checked_epoch = epoch
        plan = self._engine.plan(epoch, self._shard)
        [batch] = self._filler.fill(Block(plan, epoch, step, step + 1))
        return batch


class MixtureReader:
    """Reads one worker's share of a mixture, through a reader for each member."""

    def __init__(self, mixture: Mixture, shard: Shard, filler_of: FillerOf) -> None:
        self._mixture = mixture
        keys = member_keys(mixture.delivery.keys)
        self._readers = [
            CorpusReader(member, shard, filler_of(member, keys, shard))
            for member in mixture.members
        ]
        self._batch_counts = [cache(member.num_batches) for member in mixture.members]
        self._schedule = cache(self._make_schedule)

    def blocks(self, epoch: int, start: int) -> Iterator[Iterable[NumpyBatch]]:
        """The batches of an epoch from `start` on, in short lists."""
        positions = self._mixture.member_positions(Position.start_of(epoch, start))
        members = list(map(_epoch_after_epoch, self._readers, positions))
        turns = self._mixture.turns(epoch).starting_at(start)
        while indices := list(itertools.islice(turns, _MIXED_BATCHES_AT_ONCE)):
            yield [self._labelled(next(members[index]), index) for index in indices]

    def batch(self, epoch: int, step: int) -> NumpyBatch:
        """One batch, for which no other is gathered."""
        turns, starts = self._schedule(epoch)
        index, earlier_turns = turns.at(step)
        member_epoch = starts[index].epoch
        member_step = starts[index].step + earlier_turns
        if steady_count := self._mixture.members[index].steady_count():
            epochs_on, member_step = divmod(member_step, steady_count)
            member_epoch += epochs_on
        while member_step >= (count := self._batch_counts[index](member_epoch)):
            member_epoch, member_step = member_epoch + 1, member_step - count
        return self._labelled(self._readers[index].batch(member_epoch, member_step), index)

    def _make_schedule(self, epoch: int) -> tuple[Turns, list[Position]]:
        """The epoch's turns, and where each member starts."""
        return self._mixture.turns(epoch), self._mixture.member_positions(Position.start_of(epoch))

    def _labelled(self, batch: NumpyBatch, index: int) -> NumpyBatch:
        batch[BUILDER_ID] = np.full(_count_rows(batch), index, np.int32)
        return {key: batch[key] for key in self._mixture.delivery.keys or batch}


def reader_of(engine: Engine, shard: Shard, filler_of: FillerOf) -> CorpusReader | MixtureReader:
    """The reader of the keys that an engine's `outputs` hparam asks for."""
    if isinstance(engine, Mixture):
        return MixtureReader(engine, shard, filler_of)
    assert isinstance(engine, CorpusEngine)
    return CorpusReader(engine, shard, filler_of(engine, None, shard))


def prefetched(blocks: Iterator[Iterable[NumpyBatch]]) -> Generator[NumpyBatch, None, None]:
    """The batches of `blocks`, while a thread fills the next block.

    The thread ends when the generator is exhausted or closed, as leaving a `for` loop closes it.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="tfseq-prefetch") as thread:
        upcoming = thread.submit(next, blocks, None)
        while (block := upcoming.result()) is not None:
            upcoming = thread.submit(next, blocks, None)
            yield from block


def _by_batch(output: Output, block: Block) -> Iterator[Array | SparseArray]:
    """An output's value in each batch of a block."""
    if not isinstance(output, SparseOutput):
        return _dense_by_batch(output, block)
    return map(SparseArray, *(_dense_by_batch(part, block) for part in output.parts))


def _dense_by_batch(output: Output, block: Block) -> Iterator[Array]:
    """Gather now, but widen each batch only when it is taken, in the processor's cache."""
    stacked = output.fill(block)
    dtype = np.dtype(object if output.dtype == "string" else output.dtype)
    values, pool = stacked.values, stacked.pool
    # Strings are `bytes` objects, as TensorFlow gives them.
    words = None if output.words is None else output.words.view(pa.large_binary())

    def widened(part: Array) -> Array:
        if words is not None:
            return np.asarray(words.take(part).to_numpy(zero_copy_only=False))
        return part.astype(dtype, copy=False) if pool is None else pool.take(part, axis=0)

    bounds = itertools.pairwise(offsets_of(stacked.shapes.prod(axis=1)).tolist())
    return (
        widened(values[start:stop]).reshape(*shape, *output.trailing)
        for (start, stop), shape in zip(bounds, stacked.shapes.tolist(), strict=True)
    )


def _epoch_after_epoch(reader: CorpusReader, position: Position) -> Iterator[NumpyBatch]:
    for epoch in itertools.count(position.epoch):
        start = position.step if epoch == position.epoch else 0
        for block in reader.blocks(epoch, start):
            yield from block


def _count_rows(batch: NumpyBatch) -> int:
    """A transformation may have added single numbers, which have no rows."""
    shapes = (
        value.dense_shape if isinstance(value, SparseArray) else value.shape
        for value in batch.values()
    )
    return int(next(shape[0] for shape in shapes if len(shape)))
