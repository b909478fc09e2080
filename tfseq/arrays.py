"""The array type, and arithmetic on runs.

Runs are sequences that lie end to end in one array. They are described by their `lengths`, or by
their `offsets`: where each run starts, and then where the last one ends.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

_Integers = TypeVar("_Integers", int, Array)

# From this size on, a Python statement for each range costs less than copying it twice over.
_LONG_RANGE_BYTES = 2048

# So many ranges of one length are worth NumPy calls of their own.
_COMMON_LENGTH_RANGES = 64

# So few ranges, as of one sentence, are copied one by one sooner than they are grouped by size.
_FEW_RANGES = 16

# With more possible codes than this, sorting them takes less memory than counting them.
_MOST_COUNTERS = 1 << 24


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array that is too large to hold, so `at(places)` works out or reads what is asked for.

    It takes a slice, or an array of places that are not negative. `np.asarray` loads all of it.
    """

    size: int
    dtype: DTypeLike
    at: Callable[[Array], Array]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, chosen: Array | slice) -> Array:
        if isinstance(chosen, slice):
            chosen = np.arange(*chosen.indices(self.size))
        return self.at(chosen)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True, eq=False)
class ShapedLazyArray(LazyArray):
    """A lazy array whose elements may be arrays themselves."""

    shape: tuple[int, ...]


def identity(size: int) -> Array:
    """Return what indexes as `np.arange(size)` does, and takes no memory."""
    return cast(Array, LazyArray(size, np.dtype(np.int64), np.asarray))


def concatenated(parts: Sequence[Array]) -> Array:
    """Return the arrays end to end. The result is lazy if one of them is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    firsts = offsets_of(np.array([len(part) for part in parts]))
    dtype = np.result_type(*(part.dtype for part in parts))
    trailing = getattr(parts[0], "shape", ())[1:]

    def at(places: Array) -> Array:
        owners = np.searchsorted(firsts, places, "right") - 1
        values = np.empty((len(places), *trailing), dtype)
        for owner, part in enumerate(parts):
            own = np.flatnonzero(owners == owner)
            values[own] = part[places[own] - firsts[owner]]
        return values

    size = int(firsts[-1])
    return cast(Array, ShapedLazyArray(size, dtype, at, (size, *trailing)))


def offsets_of(lengths: Array) -> Array:
    """Return the offsets of runs of these lengths: [2, 0, 3] gives [0, 2, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])  # `cumsum` adds a slow wrapper
    return offsets


def expand_runs(lengths: Array) -> tuple[Array, Array]:
    """Return each element's run, and its place in that run.

    The lengths [2, 0, 3] give the runs [0, 0, 2, 2, 2] and the places [0, 1, 0, 1, 2].
    """
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return runs, np.arange(len(runs)) - offsets_of(lengths)[runs]


def run_maxima(values: Array, offsets: Array) -> Array:
    """Return the largest value of each run, or 0 for an empty run."""
    maxima = np.zeros(len(offsets) - 1, np.int64)
    is_filled = offsets[1:] > offsets[:-1]
    maxima[is_filled] = np.maximum.reduceat(values[: offsets[-1]], offsets[:-1][is_filled])
    return maxima


def stable_order(keys: Array) -> Array:
    """Return a stable argsort of integers that are not negative."""
    # NumPy sorts in linear time if the keys have at most 16 bits.
    narrowest = np.min_scalar_type(int(keys.max(initial=0)))
    return np.argsort(keys.astype(narrowest, copy=False), kind="stable")


def distinct_rows(columns: Sequence[Array]) -> tuple[Array, Array]:
    """Return the distinct rows of some columns in rising order, and the number of each row.

    The columns hold integers that are not negative.
    """
    numbers = np.zeros(len(columns[0]), np.int64)
    table = np.zeros((1, 0), np.int64)
    for values in columns:  # each column splits the rows found so far
        base = int(values.max(initial=0)) + 1
        found, numbers = _numbered(numbers * base + values, len(table) * base)
        table = np.column_stack([table[found // base], found % base])
    return table, numbers


def _numbered(codes: Array, limit: int) -> tuple[Array, Array]:
    """Do what `np.unique` with its inverse does, in linear time if the codes' `limit` is low."""
    if limit > _MOST_COUNTERS:
        return np.unique(codes, return_inverse=True)
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[codes]


def sums_by(groups: Array, values: Array, count: int) -> Array:
    """Return the exact sum of the integer `values` in each of `count` groups."""
    sums = np.zeros(count, np.int64)
    np.add.at(sums, groups, values)
    return sums


def coarsened(lengths: Array, bits: int = 6) -> Array:
    """Round lengths up to so many significant bits, so that long items have peers too.

    With 6 bits, those above 64 grow by 3% at most.
    """
    spare_bits = np.maximum(np.frexp(lengths.astype(np.float32))[1] - bits, 0)
    return -(-lengths >> spare_bits) << spare_bits


def round_up(values: _Integers, multiple: int | _Integers) -> _Integers:
    """Return the next multiple at or above each value."""
    return -(-values // multiple) * multiple


def only_value(values: Array) -> int | None:
    """Return the integer that all elements equal, or None if they differ or there are none."""
    return int(values[0]) if len(values) and (values == values[0]).all() else None


class RunFinder:
    """Finds the run that holds each position, reading less memory than a binary search does.

    It notes the run at evenly spaced positions, called posts. There are a few posts for each run,
    so nearly every position lies in the run of the post before it, or in the next run.
    """

    def __init__(self, offsets: Array) -> None:
        self._ends = offsets[1:]
        mean_length = int(offsets[-1]) // len(offsets)
        self._shift = max(mean_length.bit_length() - 2, 0)  # Posts are 2**shift apart.
        post_counts = np.diff(round_up(offsets, 1 << self._shift) >> self._shift)
        self._run_at_post = np.repeat(np.arange(len(post_counts), dtype=np.uint32), post_counts)

    def __call__(self, positions: Array) -> Array:
        runs = self._run_at_post.take(positions >> self._shift).astype(np.int64)
        runs += self._ends.take(runs) <= positions  # Step on to the next run where it is needed.
        not_found = np.flatnonzero(self._ends.take(runs) <= positions)
        runs[not_found] = np.searchsorted(self._ends, positions[not_found], "right")
        return runs


def copy_ranges(source: Array, starts: Array, lengths: Array, out: Array, targets: Array) -> None:
    """Do `out[target : target + length] = source[start : start + length]` for each range.

    Both arrays must be contiguous, with the same dtype and trailing axes.
    """
    if not source.size or not out.size:
        return
    if len(lengths) <= _FEW_RANGES:
        _copy_each(source, starts, lengths, out, targets)
        return
    step_bytes = source.nbytes // len(source)
    if step_bytes < _LONG_RANGE_BYTES and lengths.max(initial=0) == 1:
        # Single steps, as in batches of frames, need no windows.
        filled = slice(None) if lengths.min() == 1 else np.flatnonzero(lengths == 1)
        out[targets[filled]] = source.take(starts[filled], axis=0)
        return
    is_short = lengths < _LONG_RANGE_BYTES // step_bytes
    if not is_short.all():
        _copy_each(source, starts[~is_short], lengths[~is_short], out, targets[~is_short])
    _copy_as_windows(source, starts, np.maximum(lengths, 0) * is_short, out, targets)


def _copy_as_windows(
    source: Array, starts: Array, lengths: Array, out: Array, targets: Array
) -> None:
    """Copy short ranges. Two NumPy calls move all windows of one width, with a memcpy for each.

    A range of a common length is one window. The others share a few widths: one of 2**k to
    2**(k+1) steps is covered by two windows of 2**k steps, one from each end.
    """
    counts = np.bincount(lengths)
    each_length = np.arange(len(counts))
    power_below = (1 << np.frexp(each_length)[1]) >> 1
    width_of_length = np.where(counts >= _COMMON_LENGTH_RANGES, each_length, power_below)
    widths = width_of_length.astype(np.uint16).take(lengths)

    twice = np.flatnonzero(widths < lengths)
    to_second = lengths[twice] - widths[twice]
    widths = np.concatenate([widths, widths[twice]])
    order = stable_order(widths)
    read_at = np.concatenate([starts, starts[twice] + to_second]).take(order)
    write_at = np.concatenate([targets, targets[twice] + to_second]).take(order)

    window_counts = np.bincount(widths)
    bounds = offsets_of(window_counts).tolist()
    for width in np.flatnonzero(window_counts).tolist():
        if width:
            alike = slice(bounds[width], bounds[width + 1])
            windows(out, width)[write_at[alike]] = windows(source, width)[read_at[alike]]


def _copy_each(source: Array, starts: Array, lengths: Array, out: Array, targets: Array) -> None:
    for start, length, at in zip(starts.tolist(), lengths.tolist(), targets.tolist(), strict=True):
        if length > 0:
            out[at : at + length] = source[start : start + length]


def windows(array: Array, width: int) -> Array:
    """Return a view whose element `i` is the bytes of `array[i : i + width]`, as one value."""
    step_bytes = array.nbytes // len(array)
    window = _opaque_dtype(width * step_bytes)
    return np.ndarray((len(array) - width + 1,), window, array, 0, (step_bytes,))


@lru_cache(_LONG_RANGE_BYTES)
def _opaque_dtype(size: int) -> np.dtype[np.void]:
    return np.dtype((np.void, size))
