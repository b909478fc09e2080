"""Running the plan steps: select, order, batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.aligned import Corpus
from tfseq.plan.examples import ExampleBatching
from tfseq.plan.randomness import Draws, Purpose
from tfseq.plan.selection import Selection
from tfseq.plan.shuffling import Shuffling
from tfseq.plan.spanning import Carry
from tfseq.plan.tables import Batching, Items, Plan

# Prefetching reads two epochs at once, and another reader may be half-way through a third.
_PLANS_KEPT = 3


@dataclass(frozen=True)
class Steps:
    """The options of each step."""

    seed: int
    selection: Selection
    shuffling: Shuffling
    batching: Callable[[Items], Batching]


class Planner:
    """Makes the plan of any epoch from its number."""

    def __init__(self, corpus: Corpus, steps: Steps) -> None:
        self.steps = steps
        self.items, self.dropped = steps.selection.apply(corpus)
        self.batching = steps.batching(self.items)
        self.steady_count = self.batching.steady_count()
        self._carry = None
        if isinstance(self.batching, ExampleBatching):
            self._carry = Carry(self.batching, self.order)
        self._plans = lru_cache(_PLANS_KEPT)(self._make_plan)

    def order(self, epoch: int) -> Array:
        """The epoch's items, in the order in which the batching meets them."""
        draws = Draws(self.steps.seed, epoch, Purpose.ORDER)
        return self.steps.shuffling.order(len(self.items), draws)

    def plan(self, epoch: int) -> Plan:
        """The batches of one epoch on its own."""
        return self._plans(epoch, epoch, True)

    def num_batches(self, epoch: int) -> int:
        """The length of `plan(epoch)`."""
        return len(self.plan(epoch)) if self.steady_count is None else self.steady_count

    def plan_in_run(self, epoch: int, first_epoch: int, epochs: int | None) -> Plan:
        """The batches that `epoch` completes in a run of `epochs` epochs, or an endless one."""
        if self._carry is None:
            return self.plan(epoch)
        return self._plans(epoch, first_epoch, epoch - first_epoch + 1 == epochs)

    def run_length(self, epochs: int) -> int | None:
        """The number of batches in any run of `epochs` epochs, or None if runs differ."""
        if self._carry is not None and isinstance(self.batching, ExampleBatching):
            return self.batching.count_over(epochs)
        return None if self.steady_count is None else self.steady_count * epochs

    def _make_plan(self, epoch: int, first_epoch: int, ends_run: bool) -> Plan:
        order, draws = self.order(epoch), None
        if self.steps.shuffling.is_random:
            draws = Draws(self.steps.seed, epoch, Purpose.BATCHES)
        if self._carry is not None and isinstance(self.batching, ExampleBatching):
            order = np.concatenate([self._carry.into(epoch, first_epoch), order])
            return self.batching.plan(order, draws, ends_run)
        return self.batching.plan(order, draws)
