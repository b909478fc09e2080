"""The file that holds one prepared dataset.

Layout: `HEADER`, the arrays' bytes at multiples of 64, a JSON index, the index's size as a
little-endian uint64, and the CRC-32 of everything before it as a uint32.
"""

import json
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfseq.arrays import Array

FORMAT_VERSION = 1
HEADER = f"tfseq store {FORMAT_VERSION}\n".encode()
_ALIGNMENT = 64

Pieces = Iterable[tuple[str, Array]]


def write_arrays(out: BinaryIO, pieces: Pieces, origin: Any) -> None:
    """Join the one-dimensional pieces of each name. Those of the first name are not held back."""
    checksum = 0
    index: dict[str, list[Any]] = {}

    def write(data: Any) -> None:
        nonlocal checksum
        checksum = zlib.crc32(data, checksum)
        out.write(data)

    def append(name: str, piece: Array) -> None:
        if name not in index:
            write(bytes(-out.tell() % _ALIGNMENT))
            index[name] = [piece.dtype.str, out.tell(), 0]
        index[name][2] += len(piece)
        write(np.ascontiguousarray(piece))

    write(HEADER)
    held: dict[str, list[Array]] = {}
    for name, piece in pieces:
        if not index or name in index:
            append(name, piece)
        else:
            held.setdefault(name, []).append(piece)
    for name, held_pieces in held.items():
        for piece in held_pieces:
            append(name, piece)
    footer = json.dumps({"origin": origin, "arrays": index}).encode()
    write(footer + struct.pack("<Q", len(footer)))
    out.write(struct.pack("<I", checksum))


def map_arrays(path: Path, origin: Any, verify: bool = True) -> dict[str, Array] | None:
    """The arrays, memory-mapped. None if the file is absent, damaged, or of another origin."""
    try:
        content = np.asarray(np.memmap(path, np.uint8, "r"))
        footer_size, checksum = struct.unpack("<QI", content[-12:].tobytes())
        if content[: len(HEADER)].tobytes() != HEADER or footer_size > len(content):
            return None
        footer = json.loads(content[-12 - footer_size : -12].tobytes())
        if footer["origin"] != origin or (verify and zlib.crc32(content[:-4].data) != checksum):
            return None
        return {
            name: np.frombuffer(content, dtype, count, offset)
            for name, (dtype, offset, count) in footer["arrays"].items()
        }
    except (OSError, ValueError, KeyError, TypeError, struct.error):
        return None
