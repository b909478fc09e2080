"""How an iterator reads one of its datasets outside graph mode, and where that dataset stands.

A pass is one reading of a dataset, over all its `num_epochs`. A reader hands out new passes for
`for` loops, and keeps one pass for `get_next` to go on with.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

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

Data: TypeAlias = Builder | tf.data.Dataset


def make_reader(name: str, data: Data, shard: Shard, strategy: BatchingStrategy | None) -> Reader:
    """Return the reader for a builder or a dataset. It is resumable wherever it can be."""
    if isinstance(data, Builder):
        route = data.route if strategy is None else with_strategy(data.route, strategy)
        reader_class = ResumableReader if isinstance(route, Engine) else Reader
        return reader_class(name, data, route, route.checked_shard(shard))
    if shard != WHOLE:
        raise ValueError(f"A shard needs builders, but {quoted(name)} is a tf.data.Dataset")
    return Reader(name, data, None, shard)


class Reader:
    """Reads data that has no positions: a tf.data dataset, or a builder on the streamed route.

    `route` is None for a tf.data dataset. Otherwise it is the builder's own, or the one that a
    batching strategy made of that.
    """

    def __init__(self, name: str, data: Data, route: Route | None, shard: Shard) -> None:
        self._subject = f"Dataset {quoted(name)}"  # how errors begin
        self._data = data
        self._route = route
        self._shard = shard
        self._kept_pass: Pass | None = None
        self._dataset: tf.data.Dataset | None = None

    @property
    def dataset(self) -> tf.data.Dataset:
        """A dataset that gives a whole pass at every reading."""
        if self._route is None:
            return self._data
        if self._shard == WHOLE and self._route is self._data.route:
            return self._data.dataset
        if self._dataset is None:
            self._dataset = datasets_of(self._route).passes(self._shard)
        return self._dataset

    def new_pass(self) -> Pass:
        """Return a pass that only the caller holds."""
        return Pass(self._batches(is_kept=False))

    def kept_pass(self) -> Pass:
        """Return the same pass at every call until `restart`, even once it has ended."""
        self._kept_pass = self._kept_pass or Pass(self._batches(is_kept=True))
        return self._kept_pass

    def restart(self, keeps_restored: bool) -> None:
        """Give up the kept pass. With `keeps_restored`, a restored and unread position stays."""
        self._kept_pass = None

    def as_resumable(self) -> ResumableReader:
        """Return this reader, or raise an error that says why it has no position."""
        if self._route is None:
            raise ValueError(
                f"{self._subject} cannot be resumed: it is a tf.data.Dataset, which can only be "
                "read from its start. Pass the builder, or read it with another iterator."
            )
        resumable(self._route, self._subject)
        assert isinstance(self, ResumableReader)
        return self

    def _batches(self, is_kept: bool) -> Iterator[Batch]:
        return _batches_of(self.dataset)


class ResumableReader(Reader):
    """Reads an engine's batches and counts them.

    Several passes may be open at once. The position that is saved is that of the pass that gave
    the latest batch.
    """

    _route: Engine
    _latest: _Cursor | None = None  # None between passes
    _is_restored = False  # True if `_latest` was loaded, and the next pass is to go on with it
    _opening = Position.start_of(0)  # where the next reading of `_rest_of_pass` begins
    _rest_of_pass: tf.data.Dataset | None = None  # made once, since tracing it is slow

    def restart(self, keeps_restored: bool) -> None:
        super().restart(keeps_restored)
        can_go_on = self._is_restored and self._latest is not None and not self._latest.is_over
        if not (keeps_restored and can_go_on):
            self._latest = None
            self._is_restored = False

    def state(self) -> dict[str, Any]:
        """Return the position as plain data."""
        next_epoch = self._route.next_epochs.get(self._shard, 0)
        cursor = self._latest or _Cursor(Position.start_of(next_epoch))
        of_pass = {"at_end": cursor.is_at_end, "over": cursor.is_over, "next_pass": next_epoch}
        return State.of(self._route, cursor.position).todict(self._route) | of_pass

    def check_state(self, saved: Mapping[str, Any]) -> _CheckedState:
        """Check what `state` gave, and return it in the form that `restore` takes."""
        state = State.checked(saved, self._route, f"{self._subject}: the saved position")
        cursor = _Cursor(state.position, field(saved, "at_end", bool), field(saved, "over", bool))
        return _CheckedState(state, cursor, field(saved, "next_pass", int))

    def restore(self, saved: _CheckedState) -> None:
        """Make the next pass go on from a saved position."""
        saved.state.apply(self._route)
        self._route.next_epochs[self._shard] = saved.next_epoch
        # A position that was saved between passes lies in a pass that has not begun.
        self._is_restored = saved.cursor.position.first_epoch < saved.next_epoch
        self._latest = saved.cursor if self._is_restored else None
        self._kept_pass = None

    def _batches(self, is_kept: bool) -> Iterator[Batch]:
        return chain.from_iterable(self._attempts(is_kept))

    def _attempts(self, is_kept: bool) -> Iterator[Iterator[Batch]]:
        """Yield the readings that make up a pass: just one, unless an error breaks it off.

        An error ends a generator for good, so each further reading takes up where the last stopped.
        """
        cursor = self._latest if self._is_restored else None
        # The kept pass stays at a restored end until it is restarted. A new pass moves on.
        if cursor is None or (cursor.is_over and not is_kept):
            cursor = _Cursor(self._route.begin_pass(self._shard))
        self._latest = cursor
        self._is_restored = False
        while not cursor.is_at_end:
            yield self._read_from(cursor)
        cursor.is_over = True
        if self._latest is cursor and not is_kept:
            self._latest = None

    def _read_from(self, cursor: _Cursor) -> Iterator[Batch]:
        """Yield the rest of a pass, moving the cursor behind each batch that is handed out."""
        engine = self._route
        first_epoch, epoch, step = cursor.position
        count = engine.batches_in_pass(epoch, first_epoch)
        check_step(epoch, step, count)
        self._opening = cursor.position
        if self._rest_of_pass is None:
            datasets = EngineDatasets(engine)
            self._rest_of_pass = datasets.passes_from(lambda: self._opening, self._shard)
        for batch in _batches_of(self._rest_of_pass):
            while step == count:  # find this batch's epoch; some epochs may have no batch
                epoch, step = epoch + 1, 0
                count = engine.batches_in_pass(epoch, first_epoch)
            step += 1
            is_last_epoch = epoch + 1 - first_epoch == engine.delivery.num_epochs
            cursor.is_at_end = step == count and is_last_epoch
            cursor.position = Position(first_epoch, epoch, step)
            if step == count and not is_last_epoch:
                # The same place, named so that resuming need not plan the finished epoch.
                cursor.position = Position(first_epoch, epoch + 1, 0)
            if not self._is_restored:  # a pass that is still open must not undo a `restore`
                self._latest = cursor
            yield batch
        cursor.is_at_end = True


class Pass(Iterator[Batch]):
    """The iterator of batches that the user gets."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches

    def __next__(self) -> Batch:
        # A traced function would keep the dataset that it first saw, whatever is selected later.
        if tf.inside_function():
            raise RuntimeError(
                "Take the batch outside the tf.function, and pass it in as an argument"
            )
        return next(self._batches)

    def get_next(self) -> Batch:
        """Return the next batch, or raise `tf.errors.OutOfRangeError` at the end."""
        try:
            return next(self)
        except StopIteration:
            raise tf.errors.OutOfRangeError(None, None, "End of the dataset") from None


@dataclass
class _Cursor:
    """Where a pass stands."""

    position: Position
    is_at_end: bool = False  # True once its last batch is handed out; `position` is behind that
    is_over: bool = False  # True once the user has asked for more, and so has seen the end


class _CheckedState(NamedTuple):
    state: State
    cursor: _Cursor
    next_epoch: int  # where the pass after the cursor's begins


def _batches_of(dataset: tf.data.Dataset) -> Iterator[Batch]:
    """The dataset's elements, with each dict made a `Batch` and anything else left as it is."""
    specs = dataset.element_spec
    # Unlike a generator, a map can be read on after an error.
    return map(lambda e: Batch(e, specs) if isinstance(e, dict) else e, dataset)  # noqa: C417
