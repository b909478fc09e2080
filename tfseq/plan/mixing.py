"""Planning a mixture: which member gives each batch, and from where in its own epochs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array, expand_runs, stable_order
from tfseq.plan.randomness import EpochContext, Purpose
from tfseq.plan.strata import Strata

_ROUND_TURNS = 1 << 14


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


class Turns:
    """The member that gives each batch of an epoch, worked out a round at a time.

    Every round has its share of each member's quota, so the turns before it need no counting.
    Without `in_rounds`, the epoch is one round.
    """

    def __init__(self, quotas: Array, epoch: EpochContext, in_rounds: bool = False) -> None:
        self.rounds = -(-int(quotas.sum()) // _ROUND_TURNS) if in_rounds else 1
        draws = epoch.draws(Purpose.WINDOWS) if epoch.is_shuffled else None
        self._strata = Strata(quotas, self.rounds, draws)
        self._epoch = epoch
        self._numbered = lru_cache(1)(self._number_turns)

    def of_round(self, number: int) -> Array:
        """Return the member that has each turn of a round."""
        quotas = self._strata.before(number + 1) - self._strata.before(number)
        return turns_of(quotas, replace(self._epoch, window=number), Purpose.BATCHES)

    def locate(self, step: int) -> tuple[int, int]:
        """Return a step's round, and its place there. The epoch's end is in the last round."""
        number = min(self._strata.part_at(step), self.rounds - 1)
        return number, step - int(self._strata.before(number).sum())

    def taken(self, step: int) -> Array:
        """Return how many turns each member has before a step."""
        number, place = self.locate(step)
        before = self._strata.before(number)
        return before + np.bincount(self.of_round(number)[:place], minlength=len(before))

    def starting_at(self, step: int) -> Iterator[int]:
        """Yield the member of each turn from a step on."""
        first, place = self.locate(step)
        for number in range(first, self.rounds):
            yield from self.of_round(number)[place if number == first else 0 :].tolist()

    def at(self, step: int) -> tuple[int, int]:
        """Return a step's member, and how many turns that one has had before."""
        number, place = self.locate(step)
        members, earlier = self._numbered(number)
        return int(members[place]), int(earlier[place])

    def _number_turns(self, number: int) -> tuple[Array, Array]:
        members, before = self.of_round(number), self._strata.before(number)
        member, in_round = expand_runs(np.bincount(members))
        earlier = np.empty_like(members)
        earlier[stable_order(members)] = before[member] + in_round
        return members, earlier


class TurnsInOrder(Turns):
    """All turns of the first member, then all of the second, and so on."""

    def of_round(self, number: int) -> Array:
        return np.sort(super().of_round(number))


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
