"""Classes of items that are alike in length, and so can stand in for each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, stable_order

_SIGNIFICANT_BITS = 6

# With more possible codes than this, sorting them takes less memory than counting them.
_MOST_COUNTERS = 1 << 24


def coarsened(lengths: Array) -> Array:
    """Round lengths above 64 up by at most 3%, so that long items have peers too."""
    spare_bits = np.maximum(np.frexp(lengths.astype(np.float32))[1] - _SIGNIFICANT_BITS, 0)
    return -(-lengths >> spare_bits) << spare_bits


@dataclass(frozen=True, eq=False)
class LengthClasses:
    """A division of the items into classes, so that planning costs time by the class."""

    of_item: Array  # each item's class
    lengths: Array  # [classes, columns]

    @classmethod
    def of(cls, columns: Sequence[Array]) -> LengthClasses:
        """Make a class for each combination of lengths that occurs."""
        codes = np.zeros(len(columns[0]), np.int64)
        table = np.zeros((1, 0), np.int64)
        for lengths in columns:  # each column splits the classes found so far
            base = int(lengths.max(initial=0)) + 1
            found, codes = _numbered(codes * base + lengths, len(table) * base)
            table = np.column_stack([table[found // base], found % base])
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


def _numbered(codes: Array, limit: int) -> tuple[Array, Array]:
    """Do what `np.unique` with its inverse does, in linear time if the codes' `limit` is low."""
    if limit > _MOST_COUNTERS:
        return np.unique(codes, return_inverse=True)
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[codes]
