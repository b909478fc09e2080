"""Choosing the bucket widths that pad least."""

from collections.abc import Callable

import numpy as np

from tfseq.arrays import Array, round_up

_MOST_GROUPS = 1024  # the search is quadratic in these


def best_buckets(
    fills: Array, lengths: Array, sizes: Array, rows_for: Callable[[Array], Array], most: int
) -> tuple[Array, Array]:
    """Each class's bucket and each bucket's widths, for classes in rising order of `fills`.

    A fill is the share of the budget that one row takes. Those above 1 share no bucket with the
    others. The cost that is minimised counts padding and filler rows.
    """
    if not sizes.any():
        return np.zeros(len(sizes), np.int64), np.ones((1, lengths.shape[1]), np.int64)
    firsts = np.flatnonzero(np.diff(fills, prepend=-1))
    firsts = firsts[:: -(-len(firsts) // _MOST_GROUPS)]
    firsts = np.union1d(firsts, np.flatnonzero(fills > 1)[:1])
    widths = np.maximum.reduceat(lengths * (sizes > 0)[:, None], firsts)
    counts, is_over = np.add.reduceat(sizes, firsts), fills[firsts] > 1

    # costs[i, j] is that of one bucket of the groups i up to j.
    costs = np.full((len(firsts) + 1,) * 2, np.inf)
    np.fill_diagonal(costs, 0)
    for i in range(len(firsts)):
        widest = np.maximum.accumulate(widths[i:])
        cost = round_up(np.cumsum(counts[i:]), rows_for(widest)) * widest.sum(axis=1)
        mixes = (np.cumsum(counts[i:] * is_over[i:]) > 0) & (
            np.cumsum(counts[i:] * ~is_over[i:]) > 0
        )
        costs[i, i + 1 :] = np.where(mixes, np.inf, cost)
    best, choices = costs[0], []
    for _ in range(min(most, len(firsts)) - 1):
        totals = best[:, None] + costs
        choices.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    cuts = [len(firsts)]
    for choice in reversed(choices):
        cuts.append(int(choice[cuts[-1]]))
    starts = np.unique([0, *cuts])[:-1]
    bucket = np.searchsorted(firsts[starts], np.arange(len(sizes)), "right") - 1
    return bucket, np.maximum.reduceat(widths, starts)
