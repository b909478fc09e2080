"""The order of `mix: examples`: each epoch takes its share from every member's endless stream.

A member's stream is one sweep after another. Each example has a cost, which is 1 or its tokens, and
an epoch takes the examples that start within its stretch of the stream. The stretches are exact
fractions laid end to end, so what one epoch rounds away, a later one gives.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.plan.interfaces import Ordering
from tfseq.plan.mixing import turns_of
from tfseq.plan.randomness import Draws, EpochContext, Purpose, mixed, permuted
from tfseq.plan.segments import Items


@dataclass(frozen=True, eq=False)
class Stream:
    """One member's examples, sweep after sweep.

    Attributes:
        costs: The cost of each example. It is 0 for one that the batching will drop.
        per_epoch: The cost that an epoch takes.
        shuffles: True if each sweep has a random order.
        seed: The member's own seed, or None to draw one from the mixture's.
    """

    costs: Array
    per_epoch: Fraction
    shuffles: bool
    seed: int | None

    @cached_property
    def total(self) -> int:
        """The cost of one sweep."""
        return int(self.costs.sum(dtype=np.int64))

    @property
    def most_examples(self) -> int:
        """The examples of all the sweeps that one epoch can touch."""
        return (math.ceil(self.per_epoch / self.total) + 1) * len(self.costs)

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
        drawn_seeds = Draws(seed, 0, Purpose.WINDOWS).raw(len(self.streams)).tolist()
        pairs = zip(self.streams, drawn_seeds, strict=True)
        return [stream.examples_of(epoch, drawn_seed) for stream, drawn_seed in pairs]

    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        parts = self.parts(seed, sweep)
        counts = np.array([len(part) for part in parts])
        firsts = offsets_of(np.array([len(stream.costs) for stream in self.streams]))[:-1]
        turns = turns_of(counts, EpochContext(seed, sweep, self.shuffles), Purpose.ORDER)
        # Each stream keeps its order, so it repeats no example before it has given all.
        order = np.empty(len(turns), np.int64)
        order[np.argsort(turns, kind="stable")] = np.concatenate(parts) + firsts.repeat(counts)
        return order
