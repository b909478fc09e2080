"""The file that holds one prepared dataset: reading it, and writing it so that a kill loses little.

The file holds, in this order:

1. `HEADER`.
2. The bytes of each array, starting at a multiple of `ALIGNMENT`.
3. A JSON footer. Its "origin" is the provenance: a JSON value that says what the arrays were made
   from. Its "arrays" gives each array's dtype, offset and number of elements by name.
4. The footer's size, as a little-endian uint64.
5. The CRC-32 of everything before it, as a little-endian uint32.
"""

import json
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfseq.arrays import Array, round_up
from tfseq.io.writing import replacing_path

FORMAT_VERSION = 2
HEADER = f"tfseq store {FORMAT_VERSION}\n".encode()
ALIGNMENT = 64

# Named arrays. Pieces of the same name are joined into one flat array.
Pieces = Iterable[tuple[str, Array]]

_PADDED_HEADER = HEADER.ljust(ALIGNMENT, b"\0")
_FOOTER_SIZE = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_COPY_BYTES = 1 << 20

# What reading a missing or damaged file can raise.
_DAMAGE = (OSError, ValueError, KeyError, TypeError, struct.error)


def map_arrays(path: Path, provenance: object, verify: bool = True) -> dict[str, Array] | None:
    """Memory-map a file's arrays. Return None if it is absent, damaged or of another provenance.

    If `verify` is false, the checksum is not compared, so the arrays are not read.
    """
    with suppress(*_DAMAGE):
        content, footer = _map_file(path)
        if footer["origin"] != provenance:
            return None
        [checksum] = _CHECKSUM.unpack(content[-_CHECKSUM.size :].tobytes())
        if not verify or zlib.crc32(content[: -_CHECKSUM.size].data) == checksum:
            return {
                name: np.frombuffer(content, dtype, count, offset)
                for name, (dtype, offset, count) in footer["arrays"].items()
            }
    return None


def read_provenance(path: Path) -> Any:
    """Return what a file says it was made from, or None if it is damaged or of another version."""
    with suppress(*_DAMAGE):
        _, footer = _map_file(path)
        return footer["origin"]


def _map_file(path: Path) -> tuple[Array, Any]:
    """Return the file's bytes and its parsed footer."""
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    footer_end = -_FOOTER_SIZE.size - _CHECKSUM.size
    [footer_size] = _FOOTER_SIZE.unpack(content[footer_end : -_CHECKSUM.size].tobytes())
    if content[: len(HEADER)].tobytes() != HEADER or footer_size > len(content):
        raise ValueError("not a store file of this version")
    return content, json.loads(content[footer_end - footer_size : footer_end].tobytes())


@dataclass
class _Spool:
    """The file to which a draft appends one array.

    Each starts with the padded header, so that the first can become the finished file uncopied.
    """

    file: BinaryIO
    dtype: str
    size: int = 0  # in bytes, without the header
    checksum: int = zlib.crc32(_PADDED_HEADER)  # of the whole file

    def append(self, data: bytes | memoryview) -> None:
        self.file.write(data)
        self.size += len(data)
        self.checksum = zlib.crc32(data, self.checksum)


class Draft:
    """A cache file that is being written. The caller must hold the entry's lock.

    Each array grows in a spool beside `path`, and `mark` notes how far they have come. A new draft
    goes on from the last mark of an earlier one with the same provenance. All these files have
    fixed names that end in ".unfinished", so those of a killed process are reused or removed.

    Attributes:
        blocks_done: How many blocks an earlier draft has left in the arrays.
        warnings: What was warned of so far. A mark keeps it, as those blocks are not made again.
    """

    def __init__(self, path: Path, provenance: object) -> None:
        self._path = path
        self._provenance = provenance
        self._spools: dict[str, _Spool] = {}
        self.blocks_done = 0
        self.warnings: list[str] = []
        try:
            self._resume()
        except _DAMAGE:
            self.discard()

    def arrays(self) -> dict[str, Array]:
        """Memory-map the arrays that an earlier draft left."""
        return {
            name: self._map_spool(number)[len(_PADDED_HEADER) :].view(spool.dtype)
            for number, (name, spool) in enumerate(self._spools.items())
        }

    def extend(self, pieces: Pieces) -> None:
        """Append pieces to their arrays. Name the largest first, as `finish` copies the others."""
        for name, piece in pieces:
            if name not in self._spools:
                file = self._unfinished(len(self._spools)).open("w+b")
                self._spools[name] = _Spool(file, piece.dtype.str)
                file.write(_PADDED_HEADER)
            spool = self._spools[name]
            spool.append(np.ascontiguousarray(piece, spool.dtype).ravel().view(np.uint8).data)

    def mark(self, blocks_done: int) -> None:
        """Note that the arrays now hold exactly `blocks_done` blocks.

        Nothing is synced to the disk: the checksums show whether the spools survived.
        """
        spools = {}
        for name, spool in self._spools.items():
            spool.file.flush()
            spools[name] = {"dtype": spool.dtype, "size": spool.size, "checksum": spool.checksum}
        origin = [FORMAT_VERSION, self._provenance]
        progress = {"blocks": blocks_done, "spools": spools, "warnings": self.warnings}
        with replacing_path(self._unfinished("mark"), temporary=self._unfinished("next")) as path:
            path.write_text(json.dumps({"origin": origin, **progress}))

    def finish(self) -> None:
        """Append the other arrays and the footer to the first spool, and rename it into place."""
        out, *_ = self._spools.values()
        index = {}
        for name, spool in self._spools.items():
            offset = len(_PADDED_HEADER)
            if spool is not out:
                out.append(bytes(round_up(out.size, ALIGNMENT) - out.size))
                offset += out.size
                spool.file.seek(len(_PADDED_HEADER))
                while data := spool.file.read(_COPY_BYTES):
                    out.append(data)
            index[name] = [spool.dtype, offset, spool.size // np.dtype(spool.dtype).itemsize]
        footer = json.dumps({"origin": self._provenance, "arrays": index}).encode()
        # Only this last step removes the first spool if it is interrupted.
        with replacing_path(self._path, temporary=self._unfinished(0)):
            out.append(footer + _FOOTER_SIZE.pack(len(footer)))
            out.file.write(_CHECKSUM.pack(out.checksum))
            self.close()
        self.discard()

    def close(self) -> None:
        """Close the spools, and leave them for a later draft."""
        for spool in self._spools.values():
            spool.file.close()

    def discard(self) -> None:
        """Remove the spools and the mark."""
        with suppress(OSError):  # a full disk fails the last flush
            self.close()
        self._spools = {}
        self.blocks_done = 0
        for path in self._path.parent.glob(self._unfinished("*").name):
            path.unlink()

    def _resume(self) -> None:
        """Open an earlier draft's spools, cut back to its last mark. Raise if they do not fit."""
        mark = json.loads(self._unfinished("mark").read_bytes())
        if mark["origin"] != [FORMAT_VERSION, self._provenance]:
            raise ValueError("the files have changed")
        for number, (name, fields) in enumerate(mark["spools"].items()):
            spool = self._spools[name] = _Spool(self._unfinished(number).open("r+b"), **fields)
            spool.file.seek(len(_PADDED_HEADER) + spool.size)
            spool.file.truncate()
            if zlib.crc32(self._map_spool(number).data) != spool.checksum:
                raise ValueError("the draft is damaged")
        self.blocks_done = int(mark["blocks"])
        self.warnings = list(mark["warnings"])

    def _map_spool(self, number: int) -> Array:
        return np.memmap(self._unfinished(number), np.uint8, "r")

    def _unfinished(self, part: int | str) -> Path:
        """Return the path of one of the draft's files. `tfseq cache` knows them by this pattern."""
        return self._path.with_suffix(f".{part}.unfinished")
