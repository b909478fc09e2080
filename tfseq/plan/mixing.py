"""Whose batch comes when in a mixture, and where that is in its own epochs."""

from collections.abc import Callable, Sequence

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.plan.randomness import EpochContext, Purpose


def quotas_of(weights: Sequence[float], total: int) -> Array:
    """Whole numbers in proportion to `weights` that add up to `total`. None is rounded to 0."""
    exact = np.array(weights, np.float64) / max(weights)
    exact *= total / exact.sum()
    quotas = np.maximum(np.floor(exact), np.array(weights) > 0).astype(np.int64)
    while (spare := total - quotas.sum()) != 0:
        may_change = quotas > (spare < 0)
        quotas[np.argmax(np.where(may_change, (exact - quotas) * spare, -np.inf))] += np.sign(spare)
    return quotas


def turns_of(quotas: Array, epoch: EpochContext) -> Array:
    """The member that gives each batch of an epoch: at random, or else evenly spread."""
    member, number = expand_runs(quotas)
    if epoch.is_shuffled:
        return member[epoch.draws(Purpose.BATCHES).permutation(len(member))]
    return member[np.argsort((number + 0.5) / quotas[member], kind="stable")]


class Timeline:
    """A member's epochs end to end. `steady` gives their length if it never varies."""

    def __init__(self, count: Callable[[int], int], steady: Callable[[], int | None]) -> None:
        self._count, self._steady = count, steady
        self.known = {0: (0, 0)}  # a batch's number on the line -> its epoch and step

    def locate(self, batch: int) -> tuple[int, int]:
        """The epoch and step of a batch. Epochs that vary are planned from the last known on."""
        if batch not in self.known and (steady := self._steady()):
            return divmod(batch, steady)
        if batch not in self.known:
            nearest = max(known for known in list(self.known) if known < batch)
            epoch, step = self.known[nearest]
            step += batch - nearest
            while step >= (count := self._count(epoch)):
                epoch, step = epoch + 1, step - count
            self.known[batch] = epoch, step
        return self.known[batch]
