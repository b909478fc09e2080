"""Reading one dataset pass by pass, and keeping count of the batches handed out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import tensorflow as tf

from tfseq.builders.base import Builder
from tfseq.compat.strategies import with_strategy
from tfseq.engine.base import Engine, Position, check_step
from tfseq.engine.positions import State, field, resumable
from tfseq.engine.route import Route
from tfseq.errors import quoted
from tfseq.plan.batching.strategy import BatchingStrategy
from tfseq.plan.sharding import WHOLE, Shard
from tfseq.tf.batch import Batch
from tfseq.tf.datasets import EngineDatasets, datasets_of


class Pass(Iterator[Any]):
    """One reading of a dataset."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches

    def __next__(self) -> Any:
        # A traced function would keep the dataset that it first saw, whatever is selected later.
        if tf.inside_function():
            raise RuntimeError(
                "Take the batch outside the tf.function, and pass it in as an argument"
            )
        return next(self._batches)

    def get_next(self) -> Any:
        """The next batch, or OutOfRangeError at the end."""
        try:
            return next(self)
        except StopIteration:
            raise tf.errors.OutOfRangeError(None, None, "End of the dataset") from None


class Reader:
    """Reads a builder or a tf.data dataset that has no positions."""

    def __init__(self, name: str, data: Any, route: Route | None, shard: Shard) -> None:
        self._route = route  # None for a tf.data dataset; a batching strategy replaces a builder's
        self._subject, self._data, self._shard = f"Dataset {quoted(name)}", data, shard
        self._kept: Pass | None = None
        self._share: Any = None

    @property
    def dataset(self) -> Any:
        """A whole pass at every reading."""
        if self._route is None:
            return self._data
        if self._shard == WHOLE and self._route is self._data.route:
            return self._data.dataset
        if self._share is None:
            self._share = datasets_of(self._route).passes(self._shard)
        return self._share

    def new_pass(self) -> Pass:
        """A pass of the caller's own."""
        return Pass(self._batches(is_kept=False))

    def kept_pass(self) -> Pass:
        """The same pass until `restart`, even once it has ended."""
        self._kept = self._kept or Pass(self._batches(is_kept=True))
        return self._kept

    def restart(self, keeps_restored: bool) -> None:
        """Leave the pass that is being read."""
        self._kept = None

    def check_resumable(self) -> None:
        """Say why there is no position."""
        if self._route is None:
            raise ValueError(
                f"{self._subject} cannot be resumed: it is a tf.data.Dataset, which can only be "
                "read from its start. Pass the builder, or read it with another iterator."
            )
        resumable(self._route, self._subject)

    def _batches(self, is_kept: bool) -> Iterator[Any]:
        return _elements(self.dataset)


@dataclass
class _Cursor:
    """Where a pass stands."""

    position: Position
    is_at_end: bool = False  # then `position` is behind the last batch
    is_over: bool = False  # whether the reader has been told so


class ResumableReader(Reader):
    """The position is that of the pass that gave the latest batch."""

    _route: Engine

    def __init__(self, name: str, data: Builder, engine: Engine, shard: Shard) -> None:
        super().__init__(name, data, engine, shard)
        self._latest: _Cursor | None = None
        self._is_restored = False  # whether the next pass goes on with `_latest`
        self._opening = Position.start_of(0)
        self._passes: Any = None

    def restart(self, keeps_restored: bool) -> None:
        super().restart(keeps_restored)
        if not (self._is_restored and keeps_restored and self._latest and not self._latest.is_over):
            self._latest, self._is_restored = None, False

    def state(self) -> dict[str, Any]:
        """The position as plain data."""
        next_epoch = self._route.next_epochs.get(self._shard, 0)
        cursor = self._latest or _Cursor(Position.start_of(next_epoch))
        own = {"at_end": cursor.is_at_end, "over": cursor.is_over, "next_pass": next_epoch}
        return State.of(self._route, cursor.position).todict(self._route) | own

    def checked(self, saved: Any) -> tuple[State, _Cursor, int]:
        """What `restore` takes, from what `state` gave."""
        state = State.checked(saved, self._route, f"{self._subject}: the saved position")
        cursor = _Cursor(state.position, field(saved, "at_end", bool), field(saved, "over", bool))
        return state, cursor, field(saved, "next_pass", int)

    def restore(self, saved: tuple[State, _Cursor, int]) -> None:
        """Go on from there with the next pass."""
        state, cursor, next_epoch = saved
        state.apply(self._route)
        self._route.next_epochs[self._shard] = next_epoch
        self._is_restored = cursor.position.first_epoch < next_epoch
        self._kept, self._latest = None, cursor if self._is_restored else None

    def _batches(self, is_kept: bool) -> Iterator[Any]:
        return chain.from_iterable(self._readings(is_kept))

    def _readings(self, is_kept: bool) -> Iterator[Iterator[Any]]:
        cursor = self._latest if self._is_restored else None
        if cursor is None or (cursor.is_over and not is_kept):
            cursor = _Cursor(self._route.begin_pass(self._shard))
        self._latest, self._is_restored = cursor, False
        while not cursor.is_at_end:  # a reading that an error broke off is opened again
            yield self._counted(cursor)
        cursor.is_over = True
        if self._latest is cursor and not is_kept:
            self._latest = None

    def _counted(self, cursor: _Cursor) -> Iterator[Any]:
        route, (first, epoch, step) = self._route, cursor.position
        count = route.batches_in_pass(epoch, first)
        check_step(epoch, step, count)
        self._opening = cursor.position
        if self._passes is None:
            self._passes = EngineDatasets(route).passes_from(lambda: self._opening, self._shard)
        for batch in _elements(self._passes):
            while step == count:
                epoch, step, count = epoch + 1, 0, route.batches_in_pass(epoch + 1, first)
            step += 1
            cursor.is_at_end = step == count and epoch + 1 - first == route.delivery.num_epochs
            # Resuming behind an epoch's last batch should not have to plan that epoch.
            rolls = step == count and not cursor.is_at_end
            cursor.position = Position(first, epoch + rolls, 0 if rolls else step)
            if not self._is_restored:
                self._latest = cursor
            yield batch
        cursor.is_at_end = True


def reader_of(name: str, data: Any, shard: Shard, strategy: BatchingStrategy | None) -> Reader:
    """The reader for a builder or a dataset."""
    if isinstance(data, Builder):
        route = data.route if strategy is None else with_strategy(data.route, strategy)
        if isinstance(route, Engine):
            return ResumableReader(name, data, route, route.checked_shard(shard))
        return Reader(name, data, route, route.checked_shard(shard))
    if shard != WHOLE:
        raise ValueError(f"A shard needs builders, but {quoted(name)} is a tf.data.Dataset")
    return Reader(name, data, None, shard)


def _elements(dataset: Any) -> Iterator[Any]:
    specs = dataset.element_spec
    return map(lambda e: Batch(e, specs) if isinstance(e, dict) else e, dataset)  # noqa: C417 (a generator would end at an error)
