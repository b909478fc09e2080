"""What a dataset is asked to deliver, in terms that need no TensorFlow."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from tfseq.plan.tables import Plan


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


@dataclass(frozen=True)
class Run:
    """Consecutive epochs, read from batch `start` on."""

    begin: Callable[[], int]  # the first epoch, asked for when an iterator's first batch is
    plan: Callable[[int, int], Plan]  # of an epoch, given also the first
    typical: Plan  # sizes the buffers
    epochs: int | None = 1  # None is endless
    start: int = 0
    length: int | None = None
