"""The file that holds one prepared dataset.

Layout: `HEADER`, the arrays' bytes at multiples of 64, a JSON index, the index's size as a
little-endian uint64, and the CRC-32 of everything before it as a uint32.
"""

import json
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfseq.arrays import Array, round_up
from tfseq.io.writing import replacing_path

FORMAT_VERSION = 1

HEADER = f"tfseq store {FORMAT_VERSION}\n".encode()

ALIGNMENT = 64

_DAMAGE = (OSError, ValueError, KeyError, TypeError, struct.error)


Pieces = Iterable[tuple[str, Array]]

Parts = dict[str, tuple[str, int, Iterable[bytes]]]


def finish_arrays(out: BinaryIO, checksum: int, parts: Parts, origin: Any) -> None:
    """Complete a file that holds `HEADER`, padding and the first array, and has this checksum.

    For each name, `parts` has its dtype, its size in bytes, and the pieces not yet in the file.
    """
    index: dict[str, list[Any]] = {}
    end = len(HEADER)

    def write(data: Any) -> None:
        nonlocal checksum
        checksum = zlib.crc32(data, checksum)
        out.write(data)

    for name, (dtype, size, pieces) in parts.items():
        start = round_up(end, ALIGNMENT)
        write(bytes(start - end if index else 0))
        for piece in pieces:
            write(piece)
        index[name], end = [dtype, start, size // np.dtype(dtype).itemsize], start + size
    footer = json.dumps({"origin": origin, "arrays": index}).encode()
    write(footer + struct.pack("<Q", len(footer)))
    out.write(struct.pack("<I", checksum))


def map_arrays(path: Path, origin: Any, verify: bool = True) -> dict[str, Array] | None:
    """The arrays, memory-mapped. None if the file is absent, damaged, or of another origin."""
    with suppress(*_DAMAGE):
        content, footer = _opened(path)
        [checksum] = struct.unpack("<I", content[-4:].tobytes())
        if footer["origin"] == origin and (not verify or zlib.crc32(content[:-4].data) == checksum):
            return {
                name: np.frombuffer(content, dtype, count, offset)
                for name, (dtype, offset, count) in footer["arrays"].items()
            }
    return None


def read_origin(path: Path) -> Any:
    """What the file says that it was made from. None if it is damaged or of another version."""
    with suppress(*_DAMAGE):
        return _opened(path)[1]["origin"]


def _opened(path: Path) -> tuple[Array, Any]:
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    [footer_size] = struct.unpack("<Q", content[-12:-4].tobytes())
    if content[: len(HEADER)].tobytes() != HEADER or footer_size > len(content):
        raise ValueError("not a store file of this version")
    return content, json.loads(content[-12 - footer_size : -12].tobytes())


_LEAD = HEADER.ljust(ALIGNMENT, b"\0")

_COPIED_BYTES = 1 << 20


@dataclass
class _Spool:
    """One array's file. Each starts with `_LEAD`, so that the first can become the store file."""

    dtype: str
    size: int = 0
    checksum: int = zlib.crc32(_LEAD)


class Draft:
    """Goes on from the last `mark` of an earlier draft of this origin. Hold the entry's lock."""

    def __init__(self, path: Path, origin: Any) -> None:
        self._path, self._origin = path, origin
        self._files: dict[str, BinaryIO] = {}
        self._spools: dict[str, _Spool] = {}
        self.blocks_done = 0
        try:
            self._reopen(json.loads(self._beside("mark").read_bytes()))
        except (OSError, ValueError, KeyError, TypeError):
            self.discard()

    def arrays(self) -> dict[str, Array]:
        """What an earlier draft left, memory-mapped."""
        return {
            name: np.memmap(self._beside(number), np.uint8, "r")[len(_LEAD) :].view(spool.dtype)
            for number, (name, spool) in enumerate(self._spools.items())
        }

    def extend(self, pieces: Pieces) -> None:
        """Append one-dimensional pieces. The first name is never copied: let it be the largest."""
        for name, piece in pieces:
            if name not in self._spools:
                self._files[name] = self._beside(len(self._spools)).open("w+b")
                self._files[name].write(_LEAD)
                self._spools[name] = _Spool(piece.dtype.str)
            spool = self._spools[name]
            data = np.ascontiguousarray(piece, spool.dtype).view(np.uint8).data
            self._files[name].write(data)
            spool.size, spool.checksum = spool.size + len(data), zlib.crc32(data, spool.checksum)

    def mark(self, blocks_done: int) -> None:
        """Note that the arrays hold just so many blocks. Checksums stand in for syncing."""
        for file in self._files.values():
            file.flush()
        spools = {name: asdict(spool) for name, spool in self._spools.items()}
        mark = {"origin": [FORMAT_VERSION, self._origin], "blocks": blocks_done, "spools": spools}
        with replacing_path(self._beside("mark"), temporary=self._beside("next")) as temporary:
            temporary.write_text(json.dumps(mark))

    def finish(self) -> None:
        """Put the store file in its place, whole."""
        (first, out), *others = self._files.items()
        parts: Parts = {first: (self._spools[first].dtype, self._spools[first].size, ())}
        for name, file in others:
            file.seek(len(_LEAD))
            pieces = iter(partial(file.read, _COPIED_BYTES), b"")
            parts[name] = self._spools[name].dtype, self._spools[name].size, pieces
        finish_arrays(out, self._spools[first].checksum, parts, self._origin)
        with replacing_path(self._path, temporary=self._beside(0)):
            self.close()
        self.discard()

    def close(self) -> None:
        """Leave the files for a later draft."""
        for file in self._files.values():
            file.close()

    def discard(self) -> None:
        """Remove the files."""
        with suppress(OSError):  # a full disk fails the last flush
            self.close()
        self._files, self._spools, self.blocks_done = {}, {}, 0
        for path in self._path.parent.glob(self._beside("*").name):
            path.unlink()

    def _reopen(self, mark: Any) -> None:
        if mark["origin"] != [FORMAT_VERSION, self._origin]:
            raise ValueError("the files have changed")
        for number, (name, fields) in enumerate(mark["spools"].items()):
            spool = self._spools[name] = _Spool(**fields)
            file = self._files[name] = self._beside(number).open("r+b")
            file.truncate(file.seek(len(_LEAD) + spool.size))
            if zlib.crc32(np.memmap(self._beside(number), np.uint8, "r").data) != spool.checksum:
                raise ValueError("the draft is damaged")
        self.blocks_done = int(mark["blocks"])

    def _beside(self, part: object) -> Path:
        return self._path.with_suffix(f".{part}.unfinished")
