"""What a builder needs of a route."""

from __future__ import annotations

import difflib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tfseq.engine.fingerprint import Fingerprint
from tfseq.engine.report import Report
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.section import Section
from tfseq.plan.batching.strategy import BatchingStrategy
from tfseq.plan.segments import Plan
from tfseq.plan.sharding import WHOLE, Shard

if TYPE_CHECKING:
    from tfseq.tf.keras_view import KerasView

ENDLESS = -1  # tf.data.INFINITE_CARDINALITY


class Route(ABC):
    """A way from sources to batches. The builder's members of the same names describe these."""

    is_random: bool  # whether the order depends on the seed

    @abstractmethod
    def dataset(self, shard: Shard = WHOLE, in_file_order: bool = False) -> Any: ...

    @abstractmethod
    def epoch(self, n: int, start: int, shard: Shard) -> Any: ...

    @abstractmethod
    def num_batches(self, epoch: int) -> int: ...

    @abstractmethod
    def for_keras(self, view: KerasView, in_file_order: bool) -> Any: ...

    def for_service(self, service: Any, parts: int, epoch: int, options: dict[str, Any]) -> Any:
        raise HParamsError(
            "A tf.data service cannot run the planned route, which calls Python. Set the hparam "
            "'route' to 'streamed', or give each worker a shard of `epoch`."
        )

    @abstractmethod
    def predict(
        self, model: Callable[[Any], Any], view: KerasView, steps_of: str | None
    ) -> list[Any]: ...

    @abstractmethod
    def report(self, epoch: int) -> Report: ...

    def metadata(self, name: str) -> dict[str, Any]:
        return {}

    @abstractmethod
    def list_items(self) -> list[str]: ...

    @abstractmethod
    def dataset_size(self) -> int: ...

    @abstractmethod
    def with_strategy(self, strategy: BatchingStrategy) -> Route:
        """The same data in the batches that `strategy` makes."""


def check_start(start: int, epoch: int, count: int) -> None:
    """An epoch may be read from its very end, but not from beyond it."""
    if start > count:
        raise ValueError(f"start is {start}, but epoch {epoch} has only {count} batches")


def check_keys(keys: Iterable[str], available: Collection[str], asker: str) -> None:
    """Refuse a batch key that does not exist, and name the nearest."""
    for key in keys:
        if key not in available:
            [nearest] = difflib.get_close_matches(key[:100], available, n=1, cutoff=0)
            raise HParamsError(
                f"{asker} asks for {quoted(key)}, which is no batch key. The nearest is "
                f"{quoted(nearest)}; all are: {printable(', '.join(available))}"
            )


def check_device_takes(device: str | None, string_keys: list[str]) -> None:
    """Strings cannot leave the host."""
    if device is not None and string_keys:
        raise HParamsError(
            f"Hparam 'device' cannot take the string outputs {printable(string_keys)}; "
            "list the keys that you need in 'outputs'"
        )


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


BUILDER_ID = "builder_id"  # the batch key that a mixture adds


@dataclass(frozen=True)
class Tuning:
    """How batches are produced; it never changes what they hold. None picks the tuned value."""

    prefetch: int | None
    threads: int | None
    device: str | None

    @property
    def busy_threads(self) -> int:
        """The threads for work that gains from all cores."""
        return self.threads or min(os.cpu_count() or 1, 8)


class Position(NamedTuple):
    """Before batch `step` of `epoch`, in a pass that began with `first_epoch`."""

    first_epoch: int
    epoch: int
    step: int

    @classmethod
    def start_of(cls, epoch: int) -> Position:
        """Where a pass begins."""
        return cls(epoch, epoch, 0)


@dataclass(frozen=True)
class Run:
    """The rest of a pass over consecutive epochs.

    `begin` is called when an iterator's first batch is asked for, and gives an epoch or a
    `Position`. In a dataset that another one opens, it is a tensor that holds the position.
    """

    begin: Any
    plan: Callable[[int, int], Plan]  # of an epoch, given also the first
    typical: Plan  # sizes the buffers
    epochs: int | None = 1  # None is endless
    length: int | None = None


_AUTOTUNE = -1


def read_tuning(top: Section) -> Tuning:
    """Threads, prefetching and the device. tf.data's AUTOTUNE counts as None."""
    prefetch, threads = (
        None if top[key] == _AUTOTUNE else top.optional_integer(key, 0)
        for key in ("prefetch_buffer_size", "num_parallel_calls")
    )
    return Tuning(
        prefetch, None if threads is None else max(threads, 1), top.optional_text("device")
    )


def read_output_keys(top: Section) -> list[str] | None:
    """The batch keys asked for, or None for the default ones."""
    keys = top["outputs"]
    if keys is None:
        return None
    if not (isinstance(keys, list | tuple) and keys and all(isinstance(k, str) for k in keys)):
        raise top.must_be("outputs", "a non-empty list of batch keys")
    return list(dict.fromkeys(keys))
