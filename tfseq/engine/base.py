"""An engine is a route that knows every batch beforehand, and so can begin anywhere."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tfseq.corpus.columns import Source
from tfseq.engine.fingerprint import Fingerprint
from tfseq.engine.route import Route
from tfseq.hparams.section import Section
from tfseq.plan.sharding import Shard

_SomeEngine = TypeVar("_SomeEngine", bound="Engine")


class Position(NamedTuple):
    """The place before batch `step` of `epoch`, in a pass that began with `first_epoch`."""

    first_epoch: int
    epoch: int
    step: int

    @classmethod
    def start_of(cls, epoch: int, step: int = 0) -> Position:
        """A place in the first epoch of a pass."""
        return cls(epoch, epoch, step)


class Engine(Route):
    """The batches of one corpus (`CorpusEngine`) or of several (`Mixture`).

    A pass is one reading of `data.dataset`. It holds `num_epochs` epochs, and the next pass goes
    on with the epochs after those.
    """

    def __init__(self, hparams: Section, sources: Sequence[Source]) -> None:
        super().__init__(hparams, sources)
        self.next_epochs: dict[Shard, int] = {}  # where each worker's next pass begins

    def copy(self: _SomeEngine) -> _SomeEngine:
        """An engine over the same data, whose seed can change without changing this one's."""
        return copy.copy(self)

    @abstractmethod
    def in_file_order(self) -> Engine:
        """An engine that gives every kept example once, in file order and in a row of its own."""

    @property
    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """What a saved position must match: the data, and the hparams that shape its batches."""

    def check_start(self, epoch: int, start: int) -> None:
        """Refuse to read an epoch from beyond its end. Its very end is allowed."""
        check_step(epoch, start, self.num_batches(epoch))

    def begin_pass(self, shard: Shard) -> Position:
        """Use up a worker's next pass, and return where it starts."""
        first_epoch = self.next_epochs.get(shard, 0)
        self.next_epochs[shard] = first_epoch + (self.delivery.num_epochs or 1)
        return Position.start_of(first_epoch)

    # The methods below suit epochs that all have one length. A `CorpusEngine` overrides them.

    def steady_count(self) -> int | None:
        """The number of batches in an epoch, or None if it varies."""
        return self.num_batches(0)

    def most_batches(self) -> int:
        """A number of batches that no epoch exceeds."""
        return self.num_batches(0)

    def next_with_batches(self, epoch: int) -> int:
        """The first epoch from `epoch` on that is not empty."""
        return epoch

    def batches_in_pass(self, epoch: int, first_epoch: int) -> int:
        """The number of batches that `epoch` completes in a pass that began with `first_epoch`."""
        return self.num_batches(epoch)

    def pass_length(self, epochs: int) -> int | None:
        """The number of batches in a pass of so many epochs, or None if passes differ."""
        return epochs * self.num_batches(0)

    # Only a `Mixture` has anything to save here.

    def shortcut_to(self, position: Position) -> list[list[int]]:
        """Numbers to save with a position, so that resuming need not plan the earlier epochs."""
        return []

    def take_shortcut(self, position: Position, shortcut: list[list[int]]) -> None:
        """Take over what `shortcut_to` gave."""


def check_step(epoch: int, step: int, count: int) -> None:
    """Refuse a step beyond the end of an epoch of `count` batches."""
    if step > count:
        raise ValueError(f"start is {step}, but epoch {epoch} has only {count} batches")
