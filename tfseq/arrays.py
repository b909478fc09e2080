"""Array types, and arithmetic on runs that lie end to end."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def offsets_of(lengths: Array) -> Array:
    """Where each run starts, then where the last ends: [2, 0, 3] gives [0, 2, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def expand_runs(lengths: Array) -> tuple[Array, Array]:
    """Each element's run and its place in it: [2, 0, 3] gives [0, 0, 2, 2, 2], [0, 1, 0, 1, 2]."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - offsets_of(lengths)[run]


def run_maxima(values: Array, offsets: Array) -> Array:
    """The largest value of each run, or 0 where it is empty."""
    maxima = np.zeros(len(offsets) - 1, np.int64)
    filled = offsets[1:] > offsets[:-1]
    maxima[filled] = np.maximum.reduceat(values[: offsets[-1]], offsets[:-1][filled])
    return maxima


def stable_order(keys: Array) -> Array:
    """A stable argsort of non-negative integers; NumPy takes linear time if they fit 16 bits."""
    narrowest = np.min_scalar_type(int(keys.max(initial=0)))
    return np.argsort(keys.astype(narrowest, copy=False), kind="stable")


def round_up(values: Any, multiple: int | Array) -> Any:
    """The next multiple at or above each value."""
    return -(-values // multiple) * multiple


def only_value(values: Array) -> int | None:
    """The integer that all elements are, if there is one."""
    return int(values[0]) if len(values) and (values == values[0]).all() else None


class RunFinder:
    """Finds the run that holds each position. Unlike a search, it reads little memory for each."""

    def __init__(self, offsets: Array) -> None:
        self._offsets, total = offsets, int(offsets[-1])
        self._shift = max((total // len(offsets)).bit_length() - 2, 0)  # a few posts a run
        posts = np.diff(round_up(offsets, 1 << self._shift) >> self._shift)
        self._run_at_post = np.repeat(np.arange(len(posts), dtype=np.uint32), posts)

    def __call__(self, positions: Array) -> Array:
        run, ends = (
            self._run_at_post.take(positions >> self._shift).astype(np.int64),
            self._offsets[1:],
        )
        run += ends.take(run) <= positions
        rest = np.flatnonzero(ends.take(run) <= positions)
        run[rest] = np.searchsorted(ends, positions[rest], "right")
        return run
