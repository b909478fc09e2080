"""Planning a mixture: which member gives each batch, and from where in its own epochs."""

from collections.abc import Callable, Sequence

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.plan.randomness import EpochContext, Purpose


def quotas_of(weights: Sequence[float], total: int) -> Array:
    """Share `total` in whole numbers in proportion to `weights`. A positive weight never gets 0."""
    exact = np.array(weights, np.float64) / max(weights)
    exact *= total / exact.sum()
    quotas = np.maximum(np.floor(exact), np.array(weights) > 0).astype(np.int64)
    while (spare := total - quotas.sum()) != 0:
        # Add to the quota that is furthest below its share, or take from the one furthest above.
        least = 1 if spare > 0 else 2
        urgency = np.where(quotas >= least, (exact - quotas) * spare, -np.inf)
        quotas[np.argmax(urgency)] += np.sign(spare)
    return quotas


def turns_of(quotas: Array, epoch: EpochContext, purpose: Purpose) -> Array:
    """Return the member that has each turn of an epoch: at random, or else evenly spread."""
    member, number = expand_runs(quotas)
    if epoch.is_shuffled:
        return member[epoch.draws(purpose).permutation(len(member))]
    return member[np.argsort((number + 0.5) / quotas[member], kind="stable")]


class Timeline:
    """The batches of a member's epochs, numbered from 0 as if they were one line.

    `count(epoch)` gives an epoch's batches. `steady()` gives that number if it never varies.
    """

    def __init__(self, count: Callable[[int], int], steady: Callable[[], int | None]) -> None:
        self._count, self._steady = count, steady
        self.known = {0: (0, 0)}  # a batch's number on the line -> its epoch and step

    def locate(self, batch: int) -> tuple[int, int]:
        """Return a batch's epoch and step. Epochs that vary are counted from the last known."""
        if batch in self.known:
            return self.known[batch]
        if steady := self._steady():
            return divmod(batch, steady)
        # The keys are copied, since another thread may add one meanwhile.
        nearest = max(known for known in list(self.known) if known < batch)
        epoch, step = self.known[nearest]
        step += batch - nearest
        while step >= (count := self._count(epoch)):
            epoch += 1
            step -= count
        self.known[batch] = epoch, step
        return epoch, step
