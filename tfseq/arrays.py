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


# From this size on, a Python statement for each range costs less than copying it twice over.
_LONG_BYTES = 2048


def copy_ranges(source: Array, starts: Array, lengths: Array, out: Array, targets: Array) -> None:
    """Do `out[target : target + length] = source[start : start + length]` for each range.

    Both arrays are contiguous and alike in dtype and trailing axes. A range of 2**k to 2**(k+1)
    steps is covered by two windows of 2**k, one from each end. So a few NumPy calls move all
    ranges, with one memcpy a window and no index for each step.
    """
    if not source.size or not out.size:
        return
    step_bytes = source.nbytes // len(source)
    if step_bytes < _LONG_BYTES and lengths.max(initial=0) == 1:  # frames
        used = slice(None) if lengths.min() == 1 else np.flatnonzero(lengths == 1)
        out[targets[used]] = source.take(starts[used], axis=0)
        return
    bit_lengths = np.frexp(np.maximum(lengths, 0).astype(np.float64))[1]
    for bit_length in np.flatnonzero(np.bincount(bit_lengths)[1:]).tolist():
        chosen = np.flatnonzero(bit_lengths == bit_length + 1)
        start, length, target = starts[chosen], lengths[chosen], targets[chosen]
        width = 1 << bit_length
        if width * step_bytes >= _LONG_BYTES:
            for a, n, b in zip(start.tolist(), length.tolist(), target.tolist(), strict=True):
                out[b : b + n] = source[a : a + n]
            continue
        read, write = windows(source, width), windows(out, width)
        # A range's two windows are read one after the other, while its memory is in the cache.
        start, target, spare = start.repeat(2), target.repeat(2), length - width
        start[1::2] += spare
        target[1::2] += spare
        write[target] = read[start]


def windows(array: Array, width: int) -> Array:
    """A view whose element `i` is the bytes of `array[i : i + width]`."""
    step_bytes = array.nbytes // len(array)
    window = np.dtype((np.void, width * step_bytes))
    return np.ndarray((len(array) - width + 1,), window, array, strides=(step_bytes,))
