"""What a dataset is asked to deliver, in terms that need no TensorFlow."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfseq.plan.tables import Plan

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
    def start_of(cls, epoch: int) -> "Position":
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
