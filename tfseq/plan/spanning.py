"""Batches that span epochs: what a bucket holds when one epoch ends opens the next."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array
from tfseq.plan.examples import ExampleBatching


class Carry:
    """Finds what earlier epochs left waiting, without making their batches."""

    def __init__(self, batching: ExampleBatching, order_of: Callable[[int], Array]) -> None:
        self.batching, self._order_of = batching, order_of
        # A rare bucket needs at most as many epochs to fill as a batch has rows.
        self._tails = lru_cache(int(batching.sizes.max()))(self._find_tails)

    def into(self, epoch: int, first_epoch: int) -> Array:
        """The items waiting at the start of `epoch`, in a run that began with `first_epoch`."""
        missing = self.batching.bucket_counts * (epoch - first_epoch) % self.batching.sizes
        found = [np.zeros(0, np.int64)]
        while missing.any():
            epoch -= 1
            for bucket, tail in enumerate(self._tails(epoch)):
                found.append(tail[max(len(tail) - missing[bucket], 0) :])
                missing[bucket] -= len(found[-1])
        return np.concatenate(found[::-1])

    def _find_tails(self, epoch: int) -> list[Array]:
        order = self._order_of(epoch)
        arrivals, counts = self.batching.by_bucket(order)
        buckets = np.split(arrivals, np.cumsum(counts)[:-1])
        return [order[b[-size:]] for b, size in zip(buckets, self.batching.sizes, strict=True)]
