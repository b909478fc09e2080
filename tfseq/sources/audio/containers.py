"""Looking into audio files for what libsndfile does not tell: mainly, whether they are cut short.

It takes what is left of a cut file for the whole. Errors call the recording `name`.
"""

import re
import struct
from typing import NamedTuple

from tfseq.errors import DataError

_MOST_CHUNKS = 1024  # The search for a WAV file's samples gives up after this many chunks.
_ID3_HEADER_BYTES = 10
# A program that writes to a pipe cannot go back to fill in the size of the samples. These stand
# for "all that follows". ffmpeg writes the first, and sox its own, rounded down to whole blocks.
_SOX_UNKNOWN_SIZE = 0x7FFFF000
_UNKNOWN_SIZES = (0xFFFFFFFF, 0x80000000, 0x7FFFFFFF, _SOX_UNKNOWN_SIZE)
_SPHERE_COUNT = re.compile(rb"\nsample_count -i ([0-9]{1,18})")

# How libsndfile's log notes a size that does not fit the file, in AIFF, AU, W64 and others.
_LOGGED_SIZE = re.compile(r"(?:SSND|BODY|Data Size|riff) *: ([0-9]+) \(should be ([0-9]+)\)")

_CAF_HEADER_BYTES = 8
_CAF_CHUNK = struct.Struct(">4sq")  # name, size

_OGG_HEADER = struct.Struct("<4sxBqI8xB")  # mark, flags, position, stream, number of sizes
_OGG_TAIL_BYTES = 1 << 17  # twice the largest page
_OGG_LAST_PAGE = 4  # a flag

# Kilobits a second by a frame's four bits for them, in MPEG 1 and in the later, slower versions.
_MPEG1_BIT_RATES = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_BIT_RATES = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MPEG1_LEAST_RATE = 32000
_MP3_FRAME_STARTS = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_MP3_SUMMARY = re.compile(rb"Xing|Info")  # in the first frame, which then holds the length
_MP3_SUMMARY_BYTES = 42  # it ends within so many bytes of the frame's start
_MP3_ENDINGS = (b"TAG", b"APETAGEX", b"LYRICS", b"ID3", b"\0\0\0\0")


class Mp3Frames(NamedTuple):
    """The frames of an MP3 file. Each has a header of its own, and a fixed number of samples."""

    content: memoryview  # from the first frame on
    rate: int

    @classmethod
    def of(cls, content: memoryview, rate: int) -> "Mp3Frames":
        """Find the first frame."""
        first = _MP3_FRAME_STARTS.search(content, _end_of_tags(content))
        return cls(content[first.start() if first else 0 :], rate)

    @property
    def states_length(self) -> bool:
        """True if the first frame is a summary. Otherwise libsndfile guesses the length."""
        return _MP3_SUMMARY.search(self.content[:_MP3_SUMMARY_BYTES]) is not None

    def count_samples(self, name: str) -> int:
        """Walk through the frames, and return how many samples they hold with their padding."""
        content, is_mpeg1 = self.content, self.rate >= _MPEG1_LEAST_RATE
        frame_samples = 1152 if is_mpeg1 else 576
        bit_rates = _MPEG1_BIT_RATES if is_mpeg1 else _MPEG2_BIT_RATES
        sizes = [frame_samples * kilobits * 125 // self.rate for kilobits in bit_rates]
        offset = frames = 0
        while offset + 4 <= len(content) and content[offset] == 0xFF:
            bits = content[offset + 2]
            if not sizes[bits >> 4]:
                break
            offset += sizes[bits >> 4] + (bits >> 1 & 1)  # that bit adds a byte
            frames += 1
        rest = bytes(content[offset : offset + 8])
        if offset > len(content) or (len(rest) >= 4 and not rest.startswith(_MP3_ENDINGS)):
            raise DataError(f"{name}: cut short or damaged after {frames} MP3 frames")
        return (frames - self.states_length) * frame_samples


def check_ogg(name: str, content: memoryview) -> None:
    """Check that the last page is whole, and that it closes the stream which the first opens."""
    tail = bytes(content[-_OGG_TAIL_BYTES:])
    start = len(tail) - _OGG_HEADER.size
    while (start := tail.rfind(b"OggS\0", 0, max(start + 4, 0))) >= 0:
        _, flags, _, stream, count = _OGG_HEADER.unpack_from(tail, start)
        body = start + _OGG_HEADER.size + count
        if flags & _OGG_LAST_PAGE and body + sum(tail[body - count : body]) <= len(tail):
            if stream != _OGG_HEADER.unpack_from(content, _end_of_tags(content))[3]:
                raise DataError(f"{name}: holds several Ogg streams; save it as one")
            return
    raise DataError(f"{name}: cut short or never finished: its last Ogg page is missing")


def check_sphere(name: str, content: memoryview, length: int) -> None:
    """Check that a NIST SPHERE file's header promises no more than `length` samples."""
    count = _SPHERE_COUNT.search(content[:1024])
    if count and int(count[1]) > length:
        problem = f"the header promises {int(count[1])} samples, but there are {length}"
        raise DataError(f"{name}, offset {len(content)}: cut short: {problem}")


def check_caf(name: str, content: memoryview) -> None:
    """Check that the chunks of a Core Audio file fit it. A size of -1 stands for all the rest."""
    offset = _CAF_HEADER_BYTES
    for _ in range(_MOST_CHUNKS):
        if offset + _CAF_CHUNK.size > len(content):
            return
        chunk, size = _CAF_CHUNK.unpack_from(content, offset)
        offset += _CAF_CHUNK.size
        if size > len(content) - offset:
            problem = f"the header promises {size} bytes, but there are {len(content) - offset}"
            raise DataError(f"{name}, offset {offset}: cut short: {problem}")
        if chunk == b"data" or size < 0:
            return
        offset += size


def check_log(name: str, log: str) -> None:
    """Check the sizes that libsndfile has noted while it read the header."""
    for promised, held in _LOGGED_SIZE.findall(log):
        if int(promised) > int(held) and int(promised) not in _UNKNOWN_SIZES:
            problem = f"the header promises {promised} bytes, but there are {held}"
            raise DataError(f"{name}: cut short: {problem}")


def check_wave(name: str, content: memoryview) -> None:
    """Check the data chunk's size, since libsndfile quietly shortens it to what is there."""
    start = _end_of_tags(content)
    order = ">" if bytes(content[start : start + 4]) == b"RIFX" else "<"
    offset = start + 12  # The chunks follow "RIFF", a size and "WAVE".
    long_size = None
    block_bytes = 1
    for _ in range(_MOST_CHUNKS):
        if offset + 8 > len(content):
            break
        chunk, size = struct.unpack_from(f"{order}4sI", content, offset)
        offset += 8
        if chunk == b"ds64":  # RF64 keeps the data's size here.
            long_size = int.from_bytes(content[offset + 8 : offset + 16], "little")
        if chunk == b"fmt " and offset + 14 <= len(content):
            [block_bytes] = struct.unpack_from(f"{order}H", content, offset + 12)
        if chunk == b"data":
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
                    f"{name}, offset {offset}: cut short or never finished: the header promises "
                    f"{size} bytes of samples, but there are {held}"
                )
            return
        offset += size + size % 2  # Chunks are padded to an even size.
    raise DataError(f"{name}, offset {offset}: the chunks of the WAV header lead to no samples")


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
