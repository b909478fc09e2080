"""The order of `mix: examples`: each epoch takes its share from every member's endless stream.

A member's stream is one sweep after another. Each example has a cost, which is 1 or its tokens, and
an epoch takes the examples that start within its stretch of the stream. The stretches are exact
fractions laid end to end, so what one epoch rounds away, a later one gives.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.plan.drawing import Draw
from tfseq.plan.histogram import Histogram
from tfseq.plan.interfaces import Ordering
from tfseq.plan.mixing import turns_of
from tfseq.plan.randomness import Draws, EpochContext, Purpose, mixed, permuted
from tfseq.plan.segments import Items
from tfseq.plan.strata import FINEST, Strata


@dataclass(frozen=True, eq=False)
class Stream:
    """One member's examples, sweep after sweep.

    Attributes:
        costs: The cost of each example. It is 0 for one that the batching will drop.
        per_epoch: The cost that an epoch takes.
        shuffles: True if each sweep has a random order.
        seed: The member's own seed, or None to draw one from the mixture's.
        counts: If `costs` are those of a histogram's classes, the examples in each.
    """

    costs: Array
    per_epoch: Fraction
    shuffles: bool
    seed: int | None
    counts: Array | None = None

    @cached_property
    def size(self) -> int:
        """The examples of one sweep."""
        return len(self.costs) if self.counts is None else int(self.counts.sum())

    @cached_property
    def total(self) -> int:
        """The cost of one sweep."""
        costs = self.costs if self.counts is None else self.costs * self.counts
        return int(costs.sum(dtype=np.int64))

    @property
    def most_examples(self) -> int:
        """The examples of all the sweeps that one epoch can touch."""
        return (math.ceil(self.per_epoch / self.total) + 1) * self.size

    def examples_of(self, epoch: int, drawn_seed: int) -> Array:
        """Return the examples that an epoch takes, in the stream's order."""
        low, high = (math.floor(self.per_epoch * number) for number in (epoch, epoch + 1))
        first_sweep, count = low // self.total, len(self.costs)
        sweeps = np.arange(first_sweep, -(-high // self.total), dtype=np.uint64)
        order = np.tile(np.arange(count), len(sweeps))
        if self.shuffles:
            seed = np.array([drawn_seed if self.seed is None else self.seed], np.uint64)
            order = permuted(order, np.array([count]), np.repeat(mixed(seed) ^ sweeps, count))
        # From here on, costs count from the start of the first sweep. An example without a cost
        # stays in its sweep, even as the last one.
        last_places = np.repeat(np.arange(1, len(sweeps) + 1) * self.total - 1, count)
        starts = np.minimum(offsets_of(self.costs[order])[:-1], last_places)
        before = first_sweep * self.total
        return order[(starts >= low - before) & (starts < high - before)]

    def classes_of(self, epoch: int, drawn_seed: int) -> tuple[Array, Array, Array]:
        """For a histogram, return the `counts`, `keys` and `skipped` of an epoch's `Draw`.

        Every sweep goes round each class in the same order, so no epoch repeats an example before
        it has taken its whole class. The batching then shuffles what the epoch takes.
        """
        assert self.counts is not None
        draws = Draws(drawn_seed if self.seed is None else self.seed, 0, Purpose.FRAMES)
        strata = Strata(self.counts, FINEST, draws)
        (first_sweep, low), (last_sweep, high) = (
            divmod(math.floor(self.per_epoch * number), self.total) for number in (epoch, epoch + 1)
        )
        skipped = strata.first(low, self.costs)
        taken = (last_sweep - first_sweep) * self.counts + strata.first(high, self.costs) - skipped
        return taken, draws.raw(len(self.counts)), skipped


@dataclass(frozen=True, eq=False)
class Blending(Ordering):
    """Lets the streams take turns: at random if it `shuffles`, and otherwise evenly spread.

    The examples to order must be those of the first stream, then those of the second, and so on.
    """

    streams: Sequence[Stream]
    shuffles: bool

    @property
    def is_random(self) -> bool:
        return self.shuffles or any(each.shuffles and each.seed is None for each in self.streams)

    @property
    def shuffles_batches(self) -> bool:
        return self.shuffles

    @property
    def is_permutation(self) -> bool:
        return False

    @property
    def most_examples(self) -> int:
        return sum(stream.most_examples for stream in self.streams)

    def parts(self, seed: int, epoch: int) -> list[Array]:
        """Return the examples that the epoch takes of each stream, in that stream's numbering."""
        return [stream.examples_of(epoch, drawn_seed) for stream, drawn_seed in self._seeded(seed)]

    def draw(self, histogram: Histogram, seed: int, epoch: int) -> Draw:
        """Return what the epoch takes of a histogram whose kept classes are the streams'."""
        parts = [stream.classes_of(epoch, drawn_seed) for stream, drawn_seed in self._seeded(seed)]
        return Draw(histogram, *map(np.concatenate, zip(*parts, strict=True)))

    def _seeded(self, seed: int) -> Iterator[tuple[Stream, int]]:
        drawn_seeds = Draws(seed, 0, Purpose.WINDOWS).raw(len(self.streams)).tolist()
        return zip(self.streams, drawn_seeds, strict=True)

    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        parts = self.parts(seed, sweep)
        counts = np.array([len(part) for part in parts])
        firsts = offsets_of(np.array([len(stream.costs) for stream in self.streams]))[:-1]
        turns = turns_of(counts, EpochContext(seed, sweep, self.shuffles), Purpose.ORDER)
        # Each stream keeps its order, so it repeats no example before it has given all.
        order = np.empty(len(turns), np.int64)
        order[np.argsort(turns, kind="stable")] = np.concatenate(parts) + firsts.repeat(counts)
        return order
