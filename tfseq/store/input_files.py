"""What a cache entry records of its input files, and whether they are still the same.

Hosts that share a FUSE mount see the same sizes and times, but each invents its own inodes. Yet
the inode is all that tells two files apart whose size and times agree, as when a folder is
swapped. So where only the inode differs, a checksum of the content decides.
"""

import zlib
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import NamedTuple

from tfseq.io.files import File, Stamp, is_url

# The checksums of an entry's files read about this much together, in evenly spaced pieces.
_SAMPLE_BYTES = 16 << 20
_LEAST_PIECE_BYTES = 4 << 10
_MOST_PIECES = 16


class InputFile(NamedTuple):
    """A file as it was when an entry was made."""

    stamp: Stamp
    checksum: int

    def to_json(self) -> list[str | int]:
        """Return the stamp's fields, and then the checksum."""
        return [*astuple(self.stamp), self.checksum]


def describe(stamps: Sequence[Stamp]) -> list[InputFile]:
    """Return what to record of the files that have these stamps now."""
    return [InputFile(stamp, _checksum(stamp, len(stamps))) for stamp in stamps]


def are_unchanged(recorded: Sequence[InputFile], stamps: Sequence[Stamp]) -> bool:
    """Return True if the files that have these stamps now are the recorded ones."""
    if len(recorded) != len(stamps):
        return False
    for (old, checksum), new in zip(recorded, stamps, strict=True):
        if replace(old, inode=new.inode) != new:
            return False
        if old.inode != new.inode and _checksum(new, len(stamps)) != checksum:
            return False
    return True


def _checksum(stamp: Stamp, file_count: int) -> int:
    """The CRC-32 of a local file, or of pieces from its start to its end if it is large."""
    if is_url(stamp.path) or not stamp.size:
        return 0
    share = max(_SAMPLE_BYTES // file_count, 2 * _LEAST_PIECE_BYTES)
    pieces = min(share // _LEAST_PIECE_BYTES, _MOST_PIECES)
    piece_size = share // pieces
    checksum = 0
    with File(stamp.path).open_seekable() as file:
        if stamp.size <= share:
            return zlib.crc32(file.read(stamp.size))
        for number in range(pieces):
            start = (stamp.size - piece_size) * number // (pieces - 1)
            checksum = zlib.crc32(file.read_at(piece_size, start), checksum)
    return checksum
