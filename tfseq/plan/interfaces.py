"""What an ordering and a batching have to do, and checks that several of them share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, printable
from tfseq.plan.randomness import Turn
from tfseq.plan.tables import Items, Layout, Plan


class Windows(NamedTuple):
    """An order in `number` parts, each of which is worked out when it is asked for."""

    number: int
    at: Callable[[int], Array]


class Ordering(ABC):
    """Puts the examples of a sweep in order."""

    @property
    @abstractmethod
    def is_random(self) -> bool:
        """Whether the order depends on the seed."""

    @property
    def shuffles_batches(self) -> bool:
        """Whether the batching should shuffle too, rather than follow the order."""
        return self.is_random

    @property
    def is_permutation(self) -> bool:
        """Whether every example comes exactly once."""
        return True

    @abstractmethod
    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        """Places in `examples`."""

    def windows(self, examples: Items, seed: int, sweep: int) -> Windows:
        """The same order in parts."""
        return Windows(1, lambda _: self.order(examples, seed, sweep))


class Batching(ABC):
    """Puts items into batches."""

    layout: Layout
    rejected: Mapping[str, Array] = MappingProxyType({})  # reason -> mask of items it cannot take
    oversized: Array | None = None  # mask of items that break its budget even alone
    ignores_order = False  # whether the same items always make the same number of batches
    takes_windows = False  # whether it can plan an order one window after another
    varies_by_epoch = False
    epoch_frames: int | None = None  # if it decides the size of an epoch

    @abstractmethod
    def plan(self, order: Array, turn: Turn) -> Plan:
        """Batches of the items at `order`."""

    def plan_part(self, order: Array, turn: Turn, is_last: bool) -> tuple[Plan, Array]:
        """Like `plan`, with the items that it holds back for the batches of the next part."""
        return self.plan(order, turn), np.zeros(0, np.int64)

    def most_batches(self, items: int, copies: int) -> int:
        """A bound on the batches that so many items make, if none occurs over `copies` times."""
        return items


class BatchingOptions(ABC):
    """A batching before it has seen the lengths."""

    @abstractmethod
    def __call__(self, items: Items) -> Batching: ...

    @abstractmethod
    def in_file_order(self) -> BatchingOptions:
        """The nearest batching whose rows follow the order, each with one item, and lose none."""

    def keeping_all(self) -> BatchingOptions:
        """The same batching without dropping a final batch, and free to reorder."""
        return self


def equal_lengths(items: Items, step: str) -> Array:
    """The lengths, for a step that needs all columns to agree on them."""
    first, *others = items.lengths.values()
    for other in others:
        if (differs := other != first).any():
            raise DataError(
                f"Hparam {step} needs datasets of equal lengths, but {_first_of(items, differs)}"
            )
    return first.astype(np.int64)


def oversized_error(items: Items, is_oversized: Array, limit: str) -> DataError:
    """The error for items that fit no batch."""
    return DataError(
        f"Hparam {limit} is too small for {int(is_oversized.sum())} examples; "
        f"{_first_of(items, is_oversized)}. Raise it, set max_seq_length, or set "
        "'batching.oversized' to 'drop'."
    )


def _first_of(items: Items, mask: Array) -> str:
    place = int(mask.argmax())
    lengths = {name: int(own[place]) for name, own in items.lengths.items()}
    return f"example {items.example[place]} (counted from 0) has the lengths {printable(lengths)}"
