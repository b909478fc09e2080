"""Cutting a random order into parts whose contents are known without making that order."""

from bisect import bisect_right

import numpy as np

from tfseq.arrays import Array
from tfseq.plan.randomness import Draws

# So many parts that one seldom has two members, and few enough that their square fits an int64.
FINEST = 1 << 31


class Strata:
    """Spreads the members of each class evenly over so many `parts`.

    `draws` decide where each class is rounded up, so that the rare ones favour no part.
    """

    def __init__(self, counts: Array, parts: int, draws: Draws | None) -> None:
        self.parts = parts
        self._each, self._spare = np.divmod(counts, parts)
        self._phases = parts // 2 if draws is None else draws.below(parts, len(counts))

    def before(self, part: int) -> Array:
        """Return how many members of each class lie in the parts before this one."""
        return self._each * part + (self._spare * part + self._phases) // self.parts

    def part_at(self, amount: int, costs: Array | int = 1) -> int:
        """Return the last part, up to `parts`, before which members cost `amount` at most."""

        def cost_before(part: int) -> int:
            return int((self.before(part) * costs).sum())

        return bisect_right(range(self.parts + 1), amount, key=cost_before) - 1

    def first(self, amount: int, costs: Array | int = 1) -> Array:
        """Return how many of each class are among the first members, which cost `amount`."""
        return self.before(self.part_at(amount, costs) if amount else 0)
