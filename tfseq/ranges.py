"""Copying many ranges of one array into another."""

import numpy as np

from tfseq.arrays import Array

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
