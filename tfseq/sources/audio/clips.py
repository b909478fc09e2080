"""Reading ranges of recordings, at one rate and with one number of channels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tfseq.arrays import Array, round_up
from tfseq.errors import DataError, import_extra
from tfseq.io.files import File
from tfseq.io.in_place import RangeReader
from tfseq.sources.audio.recordings import Header, Recording, open_recording
from tfseq.sources.kaldi.lists import Segment

_MOST_OVERSHOOT_SECONDS = 0.5  # of a segment past its recording, as in Kaldi

_MOST_RATE_RATIO = 64

_MOST_SAMPLES = 2**31 - 1  # lengths are int32

_TILE_SAMPLES = 1 << 17

_FILTER_SAMPLES = 512  # at the lower of two rates; soxr's filter reaches less far


class Signal(NamedTuple):
    """What every clip has to be. Unless it `converts`, one that differs is an error."""

    rate: int
    channels: int
    converts: bool


@dataclass(frozen=True, slots=True)
class Clip:
    """A recording, or a segment of one."""

    file: File
    segment: Segment | None = None

    def span(self, header: Header) -> range:
        """Its samples in the file."""
        if (segment := self.segment) is None:
            return range(header.length)
        seconds = header.length / header.rate
        end = seconds if segment.end is None else segment.end
        if segment.start >= seconds or end > seconds + _MOST_OVERSHOOT_SECONDS:
            raise segment.entry.error(f"the segment does not fit the {seconds:g} s of {self.file}")
        if not 0 <= (segment.channel or 0) < header.channels:
            raise segment.entry.error(f"{self.file} has no channel {segment.channel}")
        return range(round(segment.start * header.rate), round(min(end, seconds) * header.rate))

    def channels(self, header: Header) -> range:
        """Its channels in the file."""
        only = None if self.segment is None else self.segment.channel
        return range(header.channels) if only is None else range(only, only + 1)

    def length(self, header: Header, signal: Signal) -> int:
        """Its samples once it is converted, if it may be."""
        rate, channels = header.rate, len(self.channels(header))
        if (rate, channels) != signal[:2]:
            ratio = max(rate, signal.rate) / min(rate, signal.rate)
            can_mix = channels in (1, signal.channels) or signal.channels == 1
            can = can_mix and ratio <= _MOST_RATE_RATIO
            if not (can and signal.converts):
                raise DataError(
                    f"{self.file} has {rate} Hz and {channels} channel(s), but the dataset has "
                    f"{signal.rate} Hz and {signal.channels}; "
                    + ("set 'convert' to true to convert it" if can else "it cannot be converted")
                )
        length = _converted_length(len(self.span(header)), rate, signal.rate)
        if length > _MOST_SAMPLES:
            raise DataError(f"{self.file}: over {_MOST_SAMPLES} samples; cut it into segments")
        return length


@dataclass(frozen=True, eq=False)
class ClipReader(RangeReader):
    """Each header is checked again on reading, since `lengths` may come from a shape file."""

    clips: Sequence[Clip]
    lengths: Array
    signal: Signal

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        out, rate = out.reshape(len(out), -1), self.signal.rate
        for number, low, count, place in np.stack([sequence, start, length, target], 1).tolist():
            clip, expected = self.clips[number], self.lengths[number]
            with open_recording(clip.file) as recording:
                header = recording.header
                if (found := clip.length(header, self.signal)) != expected:
                    raise DataError(
                        f"{clip.file} gives {found} samples, not {expected} as expected"
                    )
                read = partial(self._samples, clip, recording, out.dtype.name)
                if header.rate == rate:
                    out[place : place + count] = read(low, low + count)
                else:
                    out[place : place + count] = _resampled(read, header.rate, rate, low, count)

    def _samples(self, clip: Clip, recording: Recording, dtype: str, low: int, high: int) -> Array:
        span, channels = clip.span(recording.header)[low:high], clip.channels(recording.header)
        samples = recording.samples(span.start, span.stop, dtype)[:, channels.start : channels.stop]
        return samples.mean(1, keepdims=True) if len(channels) > self.signal.channels else samples


def _converted_length(length: int, own_rate: int, rate: int) -> int:
    """Rounded half up, as soxr does."""
    return (2 * length * rate + own_rate) // (2 * own_rate)


def _resampled(
    read: Callable[[int, int], Array], own_rate: int, rate: int, start: int, count: int
) -> Array:
    """`count` samples at `rate`, from `start` on.

    Fixed tiles are converted, each with a margin, so that a sample is the same to the last bit
    whichever range asks for it. They begin where the two rates' samples coincide.
    """
    soxr, period = import_extra("soxr", "audio"), rate // math.gcd(own_rate, rate)
    tile = round_up(_TILE_SAMPLES, period)
    margin = round_up(_FILTER_SAMPLES * math.ceil(rate / own_rate), period)
    pieces = []
    for first in range(start - start % tile, start + count, tile):
        low, high = max(first - margin, 0), first + tile + margin
        samples = read(low * own_rate // rate, high * own_rate // rate)
        # With zeros behind it, rounding cannot leave the last tile a sample short.
        samples = np.pad(samples, [(0, math.ceil(own_rate / rate)), (0, 0)])
        pieces.append(soxr.resample(samples, own_rate, rate)[first - low :][:tile])
    return np.concatenate(pieces)[start % tile :][:count]
