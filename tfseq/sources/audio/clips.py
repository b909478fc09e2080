"""Reading ranges of utterances from recordings, converted to the dataset's rate and channels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tfseq.arrays import Array, round_up
from tfseq.errors import DataError, import_extra
from tfseq.io.files import File
from tfseq.io.in_place import FileWatch, RangeReader
from tfseq.sources.audio.recordings import Header, Recording, open_recording
from tfseq.sources.kaldi.lists import Segment

_MOST_OVERSHOOT_SECONDS = 0.5  # As in Kaldi, a segment may end this far past its recording.
_MOST_RATE_RATIO = 64  # Resampling changes the rate by at most this factor.
_MOST_SAMPLES = 2**31 - 1  # Lengths in a batch are int32.
_TILE_SAMPLES = 1 << 17  # About this many samples are resampled at a time.
_FILTER_SAMPLES = 512  # soxr's filter reaches less far than this, at the lower of two rates.


class Signal(NamedTuple):
    """A dataset's rate and channels. A clip that differs is an error unless `converts` is true."""

    rate: int
    channels: int
    converts: bool


@dataclass(frozen=True, slots=True)
class Clip:
    """The audio of one utterance: a whole recording, or a segment of one."""

    file: File
    segment: Segment | None = None

    def span(self, header: Header) -> range:
        """Return which of the file's samples belong to the clip."""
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
        """Return which of the file's channels belong to the clip."""
        only = None if self.segment is None else self.segment.channel
        return range(header.channels) if only is None else range(only, only + 1)

    def length(self, header: Header, signal: Signal) -> int:
        """Return the number of samples after conversion, or raise if that is not allowed."""
        rate, channels = header.rate, len(self.channels(header))
        if (rate, channels) != (signal.rate, signal.channels):
            ratio = max(rate, signal.rate) / min(rate, signal.rate)
            can_mix = channels in (1, signal.channels) or signal.channels == 1
            can_convert = can_mix and ratio <= _MOST_RATE_RATIO
            if not (can_convert and signal.converts):
                hint = "set 'convert' to true to convert it"
                raise DataError(
                    f"{self.file} has {rate} Hz and {channels} channel(s), but the dataset has "
                    f"{signal.rate} Hz and {signal.channels}; "
                    + (hint if can_convert else "it cannot be converted")
                )
        # This is samples * signal.rate / rate, rounded half up as soxr does.
        length = (2 * len(self.span(header)) * signal.rate + rate) // (2 * rate)
        if length > _MOST_SAMPLES:
            raise DataError(f"{self.file}: over {_MOST_SAMPLES} samples; cut it into segments")
        return length


@dataclass(frozen=True, eq=False)
class ClipReader(RangeReader):
    """Reads clips. It checks each header again, since `lengths` may come from a shape file."""

    clips: Sequence[Clip]
    lengths: Array
    signal: Signal
    watch: FileWatch

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        out = out.reshape(len(out), -1)
        rate = self.signal.rate
        for number, low, count, place in np.stack([sequence, start, length, target], 1).tolist():
            clip = self.clips[number]
            with open_recording(clip.file) as recording:
                header = recording.header
                if (found := clip.length(header, self.signal)) != self.lengths[number]:
                    raise DataError(
                        f"{clip.file} gives {found} samples, not {self.lengths[number]} as expected"
                    )
                self.watch.check_file(clip.file)
                read = partial(self._samples, clip, recording, out.dtype.name)
                if header.rate == rate:
                    out[place : place + count] = read(low, low + count)
                else:
                    out[place : place + count] = _resampled(read, header.rate, rate, low, count)

    def _samples(self, clip: Clip, recording: Recording, dtype: str, low: int, high: int) -> Array:
        """Return a range of the clip at the file's rate. Surplus channels are averaged into one."""
        span = clip.span(recording.header)[low:high]
        channels = clip.channels(recording.header)
        samples = recording.samples(span.start, span.stop, dtype)[:, channels.start : channels.stop]
        return samples.mean(1, keepdims=True) if len(channels) > self.signal.channels else samples


def _resampled(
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
