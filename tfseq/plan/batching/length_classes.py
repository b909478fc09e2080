"""Classes of items that are alike in length, and so can stand in for each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, distinct_rows, stable_order


def oversized_apart(
    too_long: Sequence[Array], lengths: Mapping[str, Array], oversized: str
) -> list[Array]:
    """Return the `distinctions` of a batching, given which examples each column finds too long.

    If the hparam `oversized` makes those an error, their lengths stay exact for its message.
    """
    is_oversized = np.logical_or.reduce(too_long)
    if oversized == "error":
        return [np.where(is_oversized, own, -1) for own in lengths.values()]
    return [is_oversized]


@dataclass(frozen=True, eq=False)
class LengthClasses:
    """A division of the items into classes, so that planning costs time by the class."""

    of_item: Array  # each item's class
    lengths: Array  # [classes, columns]

    @classmethod
    def of(cls, columns: Sequence[Array]) -> LengthClasses:
        """Make a class for each combination of lengths that occurs."""
        table, codes = distinct_rows(columns)
        return cls(codes.astype(np.min_scalar_type(len(table))), table)

    def merged(self, lengths: Array) -> LengthClasses:
        """Give each class the lengths in its row of `lengths`, and merge those that then agree."""
        coarse = LengthClasses.of(list(lengths.T))
        return LengthClasses(coarse.of_item[self.of_item], coarse.lengths)

    def renumbered(self, order: Array) -> LengthClasses:
        """Return the same classes, numbered as `order` lists them."""
        numbers = np.argsort(order).astype(self.of_item.dtype)
        return LengthClasses(numbers[self.of_item], self.lengths[order])

    def grouped(self, order: Array) -> tuple[Array, Array]:
        """Sort the items of `order` by class, stably. Also return how many each class has."""
        classes = self.of_item[order]
        return order[stable_order(classes)], np.bincount(classes, minlength=len(self.lengths))
