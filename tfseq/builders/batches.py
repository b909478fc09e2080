"""One epoch as a sequence of NumPy batches."""

from __future__ import annotations

import operator
from collections.abc import Generator
from functools import cached_property
from typing import Protocol, SupportsIndex

from tfseq.engine.base import Engine
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.reading import (
    BlockFiller,
    CorpusReader,
    MixtureReader,
    NumpyBatch,
    prefetched,
    reader_of,
)
from tfseq.engine.route import Route
from tfseq.errors import HParamsError
from tfseq.gather.records import FeatureOutput
from tfseq.plan.sharding import Shard


class _Builder(Protocol):
    @property
    def route(self) -> Route: ...


class Batches:
    """What `Builder.batches` returns. It has a length, an index, and can be iterated again.

    It keeps the builder, and not just its engine, since a builder is what can be pickled.
    """

    def __init__(self, builder: _Builder, epoch: int, start: int, shard: Shard) -> None:
        self._builder = builder
        self._seed = builder.route.seed  # a restored position may give the builder another
        self._epoch = epoch
        self._start = start
        self._shard = shard
        engine = _engine_of(builder)
        engine.check_start(epoch, start)
        self._length = engine.num_batches(epoch) - start

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Generator[NumpyBatch, None, None]:
        blocks = self._reader.blocks(self._epoch, self._start)
        if self._builder.route.delivery.prefetch == 0:
            return (batch for block in blocks for batch in block)
        return prefetched(blocks)

    def __getitem__(self, index: SupportsIndex) -> NumpyBatch:
        number = operator.index(index)
        if not -self._length <= number < self._length:
            raise IndexError(f"There is no batch {number} among {self._length}")
        return self._reader.batch(self._epoch, self._start + number % self._length)

    def __repr__(self) -> str:
        return f"<{self._length} batches of epoch {self._epoch}>"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    @cached_property
    def _reader(self) -> CorpusReader | MixtureReader:
        engine = _engine_of(self._builder)
        snapshot = engine.copy()
        if snapshot.seed != self._seed:
            snapshot.reseed(self._seed)
        return reader_of(snapshot, self._shard, _filler_of)


def _engine_of(builder: _Builder) -> Engine:
    if not isinstance(builder.route, Engine):
        raise HParamsError(
            "batches needs the planned route, but this builder is on the streamed one, where "
            "TensorFlow makes the batches. Use data.epoch(n).as_numpy_iterator()."
        )
    return builder.route


def _filler_of(engine: CorpusEngine, keys: list[str] | None, shard: Shard) -> BlockFiller:
    """Only TensorFlow can parse records and run `batch_transformations`."""
    outputs = engine.outputs(keys, shard)
    if engine.transformations or any(isinstance(output, FeatureOutput) for output in outputs):
        from tfseq.tf.blocks import graph_filler

        return graph_filler(engine, keys, shard)
    return BlockFiller.with_numpy(outputs)
