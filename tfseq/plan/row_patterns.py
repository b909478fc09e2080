"""Finding which lengths to put together in a packed row, from their histogram alone."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter

import numpy as np

from tfseq.arrays import Array


def find_patterns(lengths: Array, counts: Array, room: Array) -> list[tuple[list[int], int]]:
    """Rows as lists of classes, each with how often to repeat it, which use every item once.

    `lengths` has a row for each class. A row takes the longest item that fits in the most loaded
    column; of those, the one that leaves the second most loaded column in proportion.
    """
    columns = np.argsort(-(counts @ lengths) / room, kind="stable")
    if len(columns) == 1:
        columns = columns.repeat(2)
    shelves, patterns = _Shelves(lengths[:, columns].tolist(), counts.tolist()), []
    while shelves.firsts:
        left, row = room[columns].tolist(), []
        # The count stops empty items, which would all fit in one row.
        for _ in range(int(room.max())):
            if (chosen := shelves.take(left)) is None:
                break
            row.append(chosen)
            left = [free - used for free, used in zip(left, shelves.lengths[chosen], strict=True)]
        uses = Counter(row)
        more = min(shelves.counts[chosen] // times for chosen, times in uses.items())
        for chosen, times in uses.items() if more else ():
            shelves.remove(chosen, more * times)
        patterns.append((row, more + 1))
    return patterns


class _Shelves:
    """The classes that have items left: a shelf for each first length, sorted by the second."""

    def __init__(self, lengths: list[list[int]], counts: list[int]) -> None:
        self.lengths, self.counts = lengths, counts
        self._shelves: dict[int, list[tuple[int, int]]] = {}
        for number, (own, count) in enumerate(zip(lengths, counts, strict=True)):
            if count:
                insort(self._shelves.setdefault(own[0], []), (own[1], number))
        self.firsts = sorted(self._shelves)

    def take(self, left: list[int]) -> int | None:
        """The class of the best item that fits, which is now taken."""
        for place in reversed(range(bisect_right(self.firsts, left[0]))):
            first = self.firsts[place]
            shelf = self._shelves[first]
            if shelf[0][0] > left[1]:
                continue
            ideal = left[1] * first // max(left[0], 1)
            _, chosen = shelf[max(bisect_left(shelf, (ideal + 1,)) - 1, 0)]
            if all(a <= b for a, b in zip(self.lengths[chosen][2:], left[2:], strict=True)):
                self.remove(chosen, 1)
                return chosen
        return None

    def remove(self, chosen: int, count: int) -> None:
        """Take so many items of a class."""
        self.counts[chosen] -= count
        if not self.counts[chosen]:
            first, second, *_ = self.lengths[chosen]
            shelf = self._shelves[first]
            del shelf[bisect_left(shelf, (second, chosen))]
            if not shelf:
                del self.firsts[bisect_left(self.firsts, first)]
