"""Batches that span epochs: what a bucket holds when one epoch ends opens the next."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array
from tfseq.plan.examples import ExampleBatching
from tfseq.plan.interfaces import Windows


class Carry:
    """Finds what earlier epochs left waiting, without making their batches."""

    def __init__(self, batching: ExampleBatching, windows_of: Callable[[int], Windows]) -> None:
        self.batching, self._windows_of = batching, windows_of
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
        """The last batch's worth of each bucket."""
        windows, batching = self._windows_of(epoch), self.batching
        tails = [np.zeros(0, np.int64)]
        for number in reversed(range(windows.number)):
            order = np.concatenate([windows.at(number), *tails])
            arrivals, counts = batching.by_bucket(order)
            buckets = np.split(arrivals, np.cumsum(counts)[:-1])
            tails = [order[b[-size:]] for b, size in zip(buckets, batching.sizes, strict=True)]
            if (counts >= np.minimum(batching.sizes, batching.bucket_counts)).all():
                break
        return tails
