"""Classes of items that are alike in length, and so can stand in for each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, stable_order

_SIGNIFICANT_BITS = 6

_MOST_COUNTERS = 1 << 24


def coarsened(lengths: Array) -> Array:
    """Lengths rounded up by at most 3%, and not at all up to 64, so that long items have peers."""
    spare_bits = np.maximum(np.frexp(lengths.astype(np.float32))[1] - _SIGNIFICANT_BITS, 0)
    return -(-lengths >> spare_bits) << spare_bits


@dataclass(frozen=True, eq=False)
class LengthClasses:
    """Each item's class, and each class's length in each column."""

    of_item: Array
    lengths: Array

    @classmethod
    def of(cls, columns: Sequence[Array]) -> LengthClasses:
        """A class for each combination of lengths that occurs."""
        codes, table = np.zeros(len(columns[0]), np.int64), np.zeros((1, 0), np.int64)
        for lengths in columns:
            base = int(lengths.max(initial=0)) + 1
            found, codes = _numbered(codes * base + lengths, len(table) * base)
            table = np.column_stack([table[found // base], found % base])
        return cls(codes.astype(np.min_scalar_type(len(table))), table)

    def merged(self, lengths: Array) -> LengthClasses:
        """The classes that result from giving each of these the lengths in its row of `lengths`."""
        coarse = LengthClasses.of(list(lengths.T))
        return LengthClasses(coarse.of_item[self.of_item], coarse.lengths)

    def renumbered(self, order: Array) -> LengthClasses:
        """The same classes, numbered as `order` lists them."""
        numbers = np.argsort(order).astype(self.of_item.dtype)
        return LengthClasses(numbers[self.of_item], self.lengths[order])

    def grouped(self, order: Array) -> tuple[Array, Array]:
        """The items of `order` class by class, each class in that order; and the classes' sizes."""
        classes = self.of_item[order]
        return order[stable_order(classes)], np.bincount(classes, minlength=len(self.lengths))


def _numbered(codes: Array, limit: int) -> tuple[Array, Array]:
    """`np.unique` with its inverse, in linear time where the codes are few."""
    if limit > _MOST_COUNTERS:
        found, numbers = np.unique(codes, return_inverse=True)
        return found, numbers
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[codes]
