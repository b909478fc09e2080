"""Reading ranges of utterances from recordings, converted to the dataset's rate and channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.resampling import resampled
from tfseq.errors import DataError
from tfseq.io.in_place import FileWatch, RangeReader
from tfseq.sources.audio.recordings import Header, Recording, open_recording
from tfseq.sources.audio.stored import StoredAudio
from tfseq.warning_log import warn

_MOST_OVERSHOOT_SECONDS = 0.5  # As in Kaldi, a segment may end this far past its recording.
# A given duration may be off by this much. Manifests round it, and MP3 decoders differ by a frame
# or two.
_MOST_DURATION_ERROR_SECONDS = 0.08
_MOST_RATE_RATIO = 64  # Resampling changes the rate by at most this factor.
_MOST_SAMPLES = 2**31 - 1  # Lengths in a batch are int32.


class Signal(NamedTuple):
    """A dataset's rate and channels. A clip that differs is an error unless `converts` is true."""

    rate: int
    channels: int
    converts: bool

    def check_takes(self, name: object, rate: int, channels: int) -> None:
        """Raise an error unless audio of this rate and these channels may enter the dataset."""
        if (rate, channels) == (self.rate, self.channels):
            return
        can_mix = channels in (1, self.channels) or self.channels == 1
        can_convert = can_mix and max(rate, self.rate) <= min(rate, self.rate) * _MOST_RATE_RATIO
        if not (can_convert and self.converts):
            hint = "set 'convert' to true to convert it"
            raise DataError(
                f"{name} has {rate} Hz and {channels} channel(s), but the dataset has "
                f"{self.rate} Hz and {self.channels}; "
                + (hint if can_convert else "it cannot be converted")
            )

    def converted_length(self, length: int, rate: int) -> int:
        """Return what `length` samples at `rate` become. A half is rounded up, as soxr does."""
        return (2 * length * self.rate + rate) // (2 * rate)

    def mixed(self, samples: Array) -> Array:
        """Average surplus channels into one."""
        return samples.mean(1, keepdims=True) if samples.shape[1] > self.channels else samples


@dataclass(frozen=True, slots=True)
class Clip:
    """The audio of one utterance: a whole recording, or a segment of one. Times are in seconds."""

    stored: StoredAudio
    key: str = ""
    place: str = ""  # The line or row that describes it, for messages.
    start: float = 0.0
    end: float | None = None  # None stands for the end of the recording.
    channel: int | None = None  # None stands for all.
    duration: float | None = None  # If it is given, it decides the length.
    timed_at: str = ""  # The line that gives the duration, if that is not `place`.
    is_excerpt: bool = False  # If true, it ends after `duration`, which is otherwise only checked.

    def span(self, header: Header) -> range:
        """Return which of the file's samples belong to the clip."""
        if not 0 <= (self.channel or 0) < header.channels:
            raise self._error(f"{self.stored} has no channel {self.channel}")
        if self.start == 0 and self.end is None and not self.is_excerpt:
            return range(header.length)
        seconds = header.length / header.rate
        end = seconds if self.end is None else self.end
        if self.start >= seconds or end > seconds + _MOST_OVERSHOOT_SECONDS:
            raise self._error(f"the segment does not fit the {seconds:g} s of {self.stored}")
        first, stop = round(self.start * header.rate), round(min(end, seconds) * header.rate)
        if self.is_excerpt and self.duration is not None:
            stop = min(first + _samples_in(min(self.duration, seconds), header.rate), stop)
        return range(first, stop)

    def channels(self, header: Header) -> range:
        """Return which of the file's channels belong to the clip."""
        only = self.channel
        return range(header.channels) if only is None else range(only, only + 1)

    def given_length(self, signal: Signal) -> int:
        """Return the number of samples that the given duration stands for."""
        assert self.duration is not None
        if self.duration * signal.rate > _MOST_SAMPLES:
            problem = f"{self.duration:g} s are over {_MOST_SAMPLES} samples"
            raise DataError(f"{self.timed_at or self.place}: {problem}")
        return _samples_in(self.duration, signal.rate)

    def length(self, header: Header, signal: Signal) -> int:
        """Return the number of samples in a batch, after checking a given duration."""
        length = signal.converted_length(len(self.span(header)), header.rate)
        if length > _MOST_SAMPLES:
            raise DataError(f"{self.stored}: over {_MOST_SAMPLES} samples; cut it into segments")
        if self.duration is None:
            return length
        if abs(length / signal.rate - self.duration) > _MOST_DURATION_ERROR_SECONDS:
            raise DataError(
                f"{self.timed_at or self.place}: the duration is given as {self.duration:g} s, but "
                f"{self.stored} gives {length / signal.rate:g} s. Durations are in seconds, and a "
                "part of a recording needs an 'offset_column' or a 'segments_file'"
            )
        return self.given_length(signal)

    def check_signal(self, header: Header, signal: Signal) -> None:
        """Raise an error unless the clip has the dataset's rate and channels, or may get them."""
        signal.check_takes(self.stored, header.rate, len(self.channels(header)))

    def read(self, recording: Recording, signal: Signal, dtype: str, wanted: range) -> Array:
        """Return converted [samples, channels]. Those past the clip's end are left out."""
        header = recording.header
        length = signal.converted_length(len(self.span(header)), header.rate)
        wanted = range(length)[wanted.start : wanted.stop]
        if not wanted:
            return np.zeros((0, signal.channels), dtype)
        read = partial(self._at_own_rate, recording, signal, dtype)
        if header.rate == signal.rate:
            return read(wanted.start, wanted.stop)
        return resampled(read, header.rate, signal.rate, wanted.start, len(wanted))

    def _at_own_rate(
        self, recording: Recording, signal: Signal, dtype: str, low: int, high: int
    ) -> Array:
        span = self.span(recording.header)[low:high]
        channels = self.channels(recording.header)
        samples = recording.samples(span.start, span.stop, dtype)
        return signal.mixed(samples[:, channels.start : channels.stop])

    def _error(self, problem: str) -> DataError:
        return DataError(f"{self.place or self.stored}: {problem}")


@dataclass(frozen=True, eq=False)
class DurationWarning:
    """Warns of the first clip of a dataset that is cut or filled to fit its given duration."""

    _messages: list[str] = field(default_factory=list)

    def check(self, clip: Clip, header: Header, signal: Signal) -> None:
        """Look at a clip whose `length` has raised no error."""
        if clip.duration is None or self._messages:
            return
        seconds = len(clip.span(header)) / header.rate
        if abs(seconds - clip.duration) * min(header.rate, signal.rate) <= 1:  # a sample's rounding
            return
        change = "cut" if seconds > clip.duration else "filled with zeros"
        message = (
            f"{clip.timed_at or clip.place}: the duration is given as {clip.duration:g} s, but "
            f"{clip.stored} gives {seconds:g} s, so it is {change} at its end. Others may be off "
            f"too, by up to {_MOST_DURATION_ERROR_SECONDS} s. For exact lengths, give no durations"
        )
        self._messages.append(message)
        if self._messages[0] is message:  # another thread may have been quicker
            warn(message)


@dataclass(frozen=True, eq=False)
class ClipReader(RangeReader):
    """Reads clips. It checks each header again, since `lengths` may come from a list."""

    clips: Sequence[Clip]
    lengths: Array
    signal: Signal
    watch: FileWatch
    duration_warning: DurationWarning

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        out = out.reshape(len(out), -1)
        for number, low, count, place in np.stack([sequence, start, length, target], 1).tolist():
            clip = self.clips[number]
            with open_recording(clip.stored) as recording:
                clip.check_signal(recording.header, self.signal)
                found, planned = clip.length(recording.header, self.signal), self.lengths[number]
                if found != planned:
                    problem = f"gives {found} samples, not {planned} as expected"
                    raise DataError(f"{clip.stored} {problem}")
                self.duration_warning.check(clip, recording.header, self.signal)
                if clip.stored.copy is None:
                    self.watch.check_file(clip.stored.file)
                samples = clip.read(recording, self.signal, out.dtype.name, range(low, low + count))
            out[place : place + len(samples)] = samples
            out[place + len(samples) : place + count] = 0  # A duration may have been rounded up.


def _samples_in(seconds: float, rate: int) -> int:
    return math.floor(seconds * rate + 0.5)
