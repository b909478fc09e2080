"""Routes that know every batch beforehand, and so can begin anywhere."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from tfseq.builders.fingerprint import Fingerprint
from tfseq.builders.route import Route, Shard
from tfseq.pipeline.run import Position


class ResumableRoute(Route):
    """A pass is `epochs` epochs, or endless for None. The next takes the epochs after it."""

    def __init__(self, epochs: int | None, has_own_seed: bool) -> None:
        self.epochs, self.has_own_seed = epochs, has_own_seed
        self.next_epochs: dict[Shard, int] = {}  # where each worker's next pass begins

    @property
    @abstractmethod
    def seed(self) -> int:
        """The hparam, or else one that was drawn or restored."""

    @abstractmethod
    def reseed(self, seed: int) -> None:
        """Go on with another seed."""

    @property
    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """Of the data and the hparams."""

    @abstractmethod
    def passes_from(self, begin: Callable[[], Position], shard: Shard) -> Any:
        """A dataset of the rest of a pass. `begin` is asked now, and at each first batch."""

    @abstractmethod
    def batches_in_pass(self, epoch: int, first_epoch: int) -> int:
        """The batches that `epoch` completes in a pass that began with `first_epoch`."""

    def begin_pass(self, shard: Shard) -> Position:
        """The start of the next pass, which is then used up."""
        first = self.next_epochs.get(shard, 0)
        self.next_epochs[shard] = first + (self.epochs or 1)
        return Position.start_of(first)

    def shortcut_to(self, position: Position) -> list[list[int]]:
        """What would take planning earlier epochs to find out again."""
        return []

    def take_shortcut(self, position: Position, shortcut: list[list[int]]) -> None:
        """Take over what `shortcut_to` gave."""
