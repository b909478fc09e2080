"""Resampling ranges of a waveform, for another sample rate or another speed."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tfseq.arrays import Array, round_up
from tfseq.errors import import_extra

_TILE_SAMPLES = 1 << 17  # About this many samples are resampled at a time.
_FILTER_SAMPLES = 512  # soxr's filter reaches less far than this, at the lower of two rates.


def speed_ratio(factor: float) -> Fraction:
    """Return a speed as a ratio of two rates. It is exact for up to three decimals."""
    return Fraction(factor).limit_denominator(1000)


def length_at_speed(lengths: Array, factor: float) -> Array:
    """Return what so many samples become when they are played `factor` times as fast."""
    ratio = speed_ratio(factor)
    doubled = 2 * lengths.astype(np.int64) * ratio.denominator
    return (doubled + ratio.numerator) // (2 * ratio.numerator)  # a half is rounded up, as by soxr


def resampled(
    read: Callable[[int, int], Array], file_rate: int, rate: int, start: int, count: int
) -> Array:
    """Return `count` samples at `rate`, from `start` on. `read` gives ranges at `file_rate`.

    Fixed tiles are converted, each with a margin, so that a sample is the same to the last bit
    whichever range asks for it. Tiles begin where samples of the two rates coincide.
    """
    soxr = import_extra("soxr", "audio")
    period = rate // math.gcd(file_rate, rate)  # The rates coincide every so many new samples.
    tile = round_up(_TILE_SAMPLES, period)
    margin = round_up(_FILTER_SAMPLES * math.ceil(rate / file_rate), period)
    pieces = []
    for first in range(start - start % tile, start + count, tile):
        low, high = max(first - margin, 0), first + tile + margin
        samples = read(low * file_rate // rate, high * file_rate // rate)
        # With zeros behind it, rounding cannot leave the last tile a sample short.
        samples = np.pad(samples, [(0, math.ceil(file_rate / rate)), (0, 0)])
        pieces.append(soxr.resample(samples, file_rate, rate)[first - low :][:tile])
    return np.concatenate(pieces)[start % tile :][:count]
