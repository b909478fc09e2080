"""Opening a recording with libsndfile, and reading exact ranges of its samples."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, import_extra, printable
from tfseq.sources.audio.containers import (
    Mp3Frames,
    check_caf,
    check_log,
    check_ogg,
    check_sphere,
    check_wave,
)
from tfseq.sources.audio.stored import BytesReader, StoredAudio

if TYPE_CHECKING:
    import soundfile

_UNKNOWN_LENGTH = 2**63 - 1  # what libsndfile says if it finds none
_RUN_UP_SAMPLES = 1 << 16  # a lossy decoder has settled so many samples after a seek
_SHORT_SAMPLES = 1 << 20  # no Ogg page is longer, and an MP3 this short is decoded whole
_MOST_MP3_PADDING = 8 * 1152  # the samples that an encoder adds at both ends
_LEAST_GUESSED_SHARE = 0.995  # a guess at a constant bit rate finds at least this much


@contextmanager
def open_recording(stored: StoredAudio) -> Iterator[Recording]:
    """Open a recording. Only its header is read until samples are asked for."""
    with _open_sound(stored) as sound:
        yield Recording(stored, sound)


def _open_sound(stored: StoredAudio) -> soundfile.SoundFile:
    library = import_extra("soundfile", "audio")
    if stored.size == 0:
        raise DataError(f"{stored}: has no recording")
    is_file = stored.offset is None and stored.copy is None
    if not is_file:
        stored.check_exists()
    path_or_stream = stored.file.path if is_file else BytesReader(stored.content())
    try:
        return library.SoundFile(path_or_stream)
    except (RuntimeError, TypeError) as error:  # A name that ends in .raw gives TypeError.
        cause = printable(getattr(error, "error_string", error))
    # If the file is missing or unreadable, these two raise a clearer error.
    stored.check_exists()
    if not stored.content():
        cause = "it is empty"
    raise DataError(f"{stored}, offset 0: no valid header of an audio file ({cause})")


class Header(NamedTuple):
    """What a recording's header says. `length` counts the samples of one channel."""

    length: int
    rate: int
    channels: int


class Recording:
    """An open audio file."""

    def __init__(self, stored: StoredAudio, sound: soundfile.SoundFile) -> None:
        self.stored = stored
        self._sound = sound
        self._decoded: Array | None = None  # The samples so far, if they are read from the start.
        self.header = Header(self._length(), sound.samplerate, sound.channels)

    def samples(self, start: int, stop: int, dtype: str) -> Array:
        """Return an array of [samples, channels]. Integers are scaled to [-1, 1)."""
        sound = self._sound
        try:
            if sound.format == "MP3" and self.header.length <= _SHORT_SAMPLES:
                samples = self._decoded_up_to(self.header.length, dtype)[start:stop]
            elif sound.format in ("MP3", "OGG"):
                samples = self._after_run_up(start, stop, dtype)
            elif sound.seekable():
                sound.seek(start)
                samples = self._next(stop - start, dtype)
            else:
                samples = self._decoded_up_to(stop, dtype)[start:stop]
        except RuntimeError as error:
            cause = printable(error)
        else:
            if len(samples) == stop - start:
                return samples
            cause = f"only {len(samples)} could be read"
        raise DataError(
            f"{self.stored}: cut short or damaged: the header promises the samples from offset "
            f"{start} to {stop} ({cause})"
        )

    def check_whole(self) -> None:
        """Raise an error unless the file holds all the samples that its header promises."""
        name, length, kind = str(self.stored), self.header.length, self._sound.format
        content = self.stored.content()
        if kind in ("WAV", "WAVEX", "RF64"):
            check_wave(name, content)
        elif kind == "NIST":
            check_sphere(name, content, length)
        elif kind == "CAF":
            check_caf(name, content)
        elif kind == "OGG":
            check_ogg(name, content)
        elif self._sound.subtype == "MPEG_LAYER_III":
            held = Mp3Frames.of(content, self.header.rate).count_samples(name)
            if not length <= held <= length / _LEAST_GUESSED_SHARE + _MOST_MP3_PADDING:
                problem = f"the header promises {length} samples, but there are {held}"
                raise DataError(f"{name}: cut short, or joined from several files: {problem}")
        else:
            check_log(name, self._sound.extra_info)
            if length and self._sound.seekable():  # In FLAC, only decoding shows what is there.
                self.samples(length - 1, length, "float32")

    def check_decodes(self) -> None:
        """Decode a compressed recording, since nothing else shows damage in its middle."""
        if self._sound.format in ("FLAC", "MP3", "OGG"):
            for start in range(0, self.header.length, _SHORT_SAMPLES):
                self.samples(start, min(start + _SHORT_SAMPLES, self.header.length), "float32")

    def _length(self) -> int:
        stated: int = self._sound.frames
        if stated == _UNKNOWN_LENGTH:
            raise DataError(f"{self.stored}: cut short or never finished: it states no length")
        if self._sound.format != "MP3" or self._sound.subtype != "MPEG_LAYER_III":
            return stated
        frames = Mp3Frames.of(self.stored.content(), self._sound.samplerate)
        if frames.states_length:
            return stated
        # libsndfile has guessed from the first frame's bit rate, and decodes no further than that.
        held = frames.count_samples(str(self.stored))
        if stated < held * _LEAST_GUESSED_SHARE:
            raise DataError(
                f"{self.stored}: only {stated} of its {held} samples can be decoded, since its bit "
                "rate varies and it has no Xing header; save it again"
            )
        return min(stated, held)

    def _next(self, count: int, dtype: str) -> Array:
        """Read on from the present position."""
        samples: Array
        if self._sound.subtype == "PCM_16":  # NumPy scales these in a third of libsndfile's time
            integers = self._sound.read(count, "int16", always_2d=True)
            samples = np.multiply(integers, 2.0**-15, dtype=dtype)
        else:
            samples = self._sound.read(count, dtype, always_2d=True)
        return samples

    def _decoded_up_to(self, stop: int, dtype: str) -> Array:
        """Return the first `stop` samples or more. Codecs such as GSM only run from the start."""
        if self._decoded is None:
            self._decoded = self._sound.read(stop, dtype, always_2d=True)
        elif stop > len(self._decoded):
            more = self._sound.read(stop - len(self._decoded), dtype, always_2d=True)
            self._decoded = np.concatenate([self._decoded, more])
        return self._decoded

    def _after_run_up(self, start: int, stop: int, dtype: str) -> Array:
        """Read a range of MP3 or Ogg, in which libsndfile's own seeking gives wrong samples.

        An MP3 frame needs bits of the frames before it. In Vorbis, a second seek goes astray, and
        so does one into the last page. So this seeks once, well ahead, and reads in one call.
        """
        first = start - _RUN_UP_SAMPLES
        if self._sound.subtype == "VORBIS":
            first = min(first, self.header.length - _SHORT_SAMPLES)
        first = max(first, 0)
        with _open_sound(self.stored) as sound:
            if first:
                sound.seek(first)
            samples: Array = sound.read(stop - first, dtype, always_2d=True)
        return samples[start - first :]
