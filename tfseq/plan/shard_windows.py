"""The hparam `shard_window`: plans that need only a few shards of a portable corpus at a time.

Each window is batched on its own, so no example waits for a later one and keeps its shard in use.
A window has the same shards in every epoch, which keeps the number of batches steady.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.corpus.portable import PortableCorpus
from tfseq.plan.in_windows import WindowedPlan
from tfseq.plan.interfaces import Ordering, Windows
from tfseq.plan.planner import Planner, PlanOptions
from tfseq.plan.randomness import Draws, EpochContext, Purpose
from tfseq.plan.segments import Items, Plan, Segments, Shapes


@dataclass(frozen=True, eq=False)
class ShardWindows(Ordering):
    """Windows of at most `size` shards. If it `shuffles`, it does so with them and within them."""

    firsts: Array  # each shard's first example, and then the number of examples
    size: int
    shuffles: bool

    @property
    def is_random(self) -> bool:
        return self.shuffles

    def shards(self, seed: int, sweep: int) -> list[Array]:
        """Return the shards of each window, in the order of a sweep."""
        shards = np.arange(len(self.firsts) - 1)
        count = -(-len(shards) // self.size)
        if not self.shuffles:
            return np.array_split(shards, count)
        # A window takes its shards from all over the corpus, which may be sorted by topic or time.
        numbers = Draws(seed, sweep, Purpose.WINDOWS).permutation(count)
        return [shards[number::count] for number in numbers.tolist()]

    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        windows = self.windows(examples, seed, sweep)
        return np.concatenate([windows.at(number) for number in range(windows.count)])

    def windows(self, examples: Items, seed: int, sweep: int) -> Windows:
        shards = self.shards(seed, sweep)
        bounds = np.searchsorted(examples.example, self.firsts)

        def window(number: int) -> Array:
            own = shards[number]
            shard, place = expand_runs(bounds[own + 1] - bounds[own])
            members = bounds[own][shard] + place
            if not self.shuffles:
                return members
            return members[Draws(seed, sweep, Purpose.ORDER, number).permutation(len(members))]

        return Windows(len(shards), window)


class ShardWindowPlanner(Planner):
    """Plans a loaded corpus by its windows, and tells a remote one's cache what will be needed."""

    def __init__(self, corpus: PortableCorpus, options: PlanOptions) -> None:
        assert corpus.window is not None
        self._shards = corpus.shards
        self._ordering = ShardWindows(
            corpus.shards.firsts, corpus.window, options.ordering.is_random
        )
        super().__init__(corpus, replace(options, ordering=self._ordering))

    def most_batches(self) -> int:
        if self.steady_count is not None:
            return self.steady_count
        # Each window may add the batches that are not full.
        return super().most_batches() * len(self._ordering.shards(0, 0))

    def _forget_plans(self) -> None:
        super()._forget_plans()
        self._carry = None

    def _make_plan(self, epoch: int, first_epoch: int, ends_pass: bool) -> Plan:
        seed = self.options.seed
        windows = self._ordering.windows(self._ordered, seed, epoch)
        context = EpochContext(seed, epoch, self._ordering.shuffles)
        is_batched, nothing = self.is_batched(), np.zeros(0, np.int64)

        def plan_part(number: int, _: Array) -> tuple[Plan, Array]:
            order = self._items_of(windows.at(number))
            own_context = replace(context, window=number)
            return self.batching.plan(order[is_batched[order]], own_context), nothing

        plan = self._finished(WindowedPlan(windows.count, plan_part, nothing))
        if self._shards.cache is None:
            return plan
        shards = [*self._ordering.shards(seed, epoch), self._ordering.shards(seed, epoch + 1)[0]]
        return _AnnouncedPlan(plan, partial(self._expect_from, shards))

    def _expect_from(self, windows: list[Array], example: Array) -> None:
        """Tell the cache of the window that has this example, and of the next one."""
        assert self._shards.cache is not None
        [shard] = self._shards.shard_of(example)
        number = next(number for number, own in enumerate(windows) if shard in own)
        self._shards.cache.expect(np.concatenate(windows[number : number + 2]).tolist())


@dataclass(eq=False, repr=False)
class _AnnouncedPlan(Plan):
    """Calls `announce` with the last example of the batches that are about to be read."""

    plan: Plan
    announce: Callable[[Array], None]

    def _shapes(self) -> Shapes:
        return self.plan.shapes

    def segments(self, first: int, stop: int) -> Segments:
        segments = self.plan.segments(first, stop)
        if len(segments.example):
            self.announce(segments.example[[segments.batch.argmax()]])
        return segments
