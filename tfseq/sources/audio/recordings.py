"""Opening WAV, FLAC and NIST SPHERE files, reading them by range, and finding cut ones."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, import_extra, printable
from tfseq.io.files import File

if TYPE_CHECKING:
    import soundfile

# libsndfile reads more formats, but with those it takes what is left of a cut file for the whole.
_FORMATS = ("WAV", "WAVEX", "RF64", "FLAC", "NIST")
_MOST_CHUNKS = 1024  # The search for a WAV file's samples gives up after this many chunks.
_ID3_HEADER_BYTES = 10
# A program that writes to a pipe cannot go back to fill in the size of the samples. These stand
# for "all that follows". ffmpeg writes the first, and sox its own, rounded down to whole blocks.
_SOX_UNKNOWN_SIZE = 0x7FFFF000
_UNKNOWN_SIZES = (0xFFFFFFFF, 0x80000000, 0x7FFFFFFF, _SOX_UNKNOWN_SIZE)
_SPHERE_COUNT = re.compile(rb"\nsample_count -i ([0-9]{1,18})")


@contextmanager
def open_recording(file: File) -> Iterator[Recording]:
    """Open a recording. Only its header is read until samples are asked for."""
    library = import_extra("soundfile", "audio")
    try:
        sound = library.SoundFile(file.path)
    except (RuntimeError, TypeError) as error:  # A name that ends in .raw gives TypeError.
        file.mapped()  # If the file is missing or unreadable, this raises a clearer error.
        cause = printable(getattr(error, "error_string", error))
        raise DataError(f"{file}, offset 0: no valid header of WAV or FLAC ({cause})") from None
    with sound:
        if sound.format not in _FORMATS:
            raise DataError(f"{file}: is {sound.format}; convert it to WAV or FLAC")
        yield Recording(file, sound)


class Header(NamedTuple):
    """What a recording's header says. `length` counts the samples of one channel."""

    length: int
    rate: int
    channels: int


class Recording:
    """An open audio file."""

    def __init__(self, file: File, sound: soundfile.SoundFile) -> None:
        self.file = file
        self._sound = sound
        self.header = Header(sound.frames, sound.samplerate, sound.channels)
        self._decoded: Array | None = None  # The samples so far, of a file that cannot seek.

    def samples(self, start: int, stop: int, dtype: str) -> Array:
        """Return an array of [samples, channels]. Integers are scaled to [-1, 1)."""
        try:
            if self._sound.seekable():
                self._sound.seek(start)
                samples = self._sound.read(stop - start, dtype, always_2d=True)
            else:
                samples = self._decoded_up_to(stop, dtype)[start:stop]
        except RuntimeError as error:
            cause = printable(error)
        else:
            if len(samples) == stop - start:
                return samples
            cause = f"only {len(samples)} could be read"
        raise DataError(
            f"{self.file}: cut short or damaged: the header promises the samples from offset "
            f"{start} to {stop} ({cause})"
        )

    def _decoded_up_to(self, stop: int, dtype: str) -> Array:
        """Return the first `stop` samples or more. Codecs such as GSM only run from the start."""
        if self._decoded is None:
            self._decoded = self._sound.read(stop, dtype, always_2d=True)
        elif stop > len(self._decoded):
            more = self._sound.read(stop - len(self._decoded), dtype, always_2d=True)
            self._decoded = np.concatenate([self._decoded, more])
        return self._decoded

    def check_whole(self) -> None:
        """Raise an error unless the file holds all the samples that its header promises."""
        length = self.header.length
        content = self.file.mapped().data
        if self._sound.format == "FLAC":
            if length:  # Only decoding the last sample shows that it is there.
                self.samples(length - 1, length, "float32")
        elif self._sound.format == "NIST":
            count = _SPHERE_COUNT.search(content[:1024])
            if count and int(count[1]) > length:
                problem = f"the header promises {int(count[1])} samples, but there are {length}"
                raise DataError(f"{self.file}, offset {len(content)}: cut short: {problem}")
        else:
            _check_wave(self.file, content)


def _check_wave(file: File, content: memoryview) -> None:
    """Check the data chunk's size, since libsndfile quietly shortens it to what is there."""
    start = _end_of_tags(content)
    order = ">" if bytes(content[start : start + 4]) == b"RIFX" else "<"
    offset = start + 12  # The chunks follow "RIFF", a size and "WAVE".
    long_size = None
    block_bytes = 1
    for _ in range(_MOST_CHUNKS):
        if offset + 8 > len(content):
            break
        name, size = struct.unpack_from(f"{order}4sI", content, offset)
        offset += 8
        if name == b"ds64":  # RF64 keeps the data's size here.
            long_size = int.from_bytes(content[offset + 8 : offset + 16], "little")
        if name == b"fmt " and offset + 14 <= len(content):
            [block_bytes] = struct.unpack_from(f"{order}H", content, offset + 12)
        if name == b"data":
            # libsndfile finds the end by itself only in a file with no tag and no long size.
            is_open_ended = start == 0 and long_size is None and _is_unknown(size, block_bytes)
            size = long_size or size
            held = len(content) - offset
            # A recorder that was stopped leaves the size at 0, and a pipe may outrun its stand-in.
            # Then samples follow, where in a whole file only the name of another chunk can.
            behind = bytes(content[offset + size + size % 2 :][:3])
            is_unfinished = (size == 0 or is_open_ended) and behind and not behind.isalnum()
            if (size > held and not is_open_ended) or is_unfinished:
                raise DataError(
                    f"{file}, offset {offset}: cut short or never finished: the header promises "
                    f"{size} bytes of samples, but there are {held}"
                )
            return
        offset += size + size % 2  # Chunks are padded to an even size.
    raise DataError(f"{file}, offset {offset}: the chunks of the WAV header lead to no samples")


def _is_unknown(size: int, block_bytes: int) -> bool:
    """Return True if a data chunk's size only stands for "all that follows"."""
    rounded = _SOX_UNKNOWN_SIZE - _SOX_UNKNOWN_SIZE % max(block_bytes, 1)
    return size in _UNKNOWN_SIZES or size == rounded


def _end_of_tags(content: memoryview) -> int:
    """Return the offset that follows the ID3 tags which some editors put before the header."""
    offset = 0
    while bytes(content[offset : offset + 3]) == b"ID3":
        size = 0
        for byte in content[offset + 6 : offset + _ID3_HEADER_BYTES]:  # Each holds seven bits.
            size = size * 128 + byte % 128
        offset += _ID3_HEADER_BYTES + size
    return offset
