"""The file that holds one prepared dataset.

Layout: `HEADER`, the arrays' bytes at multiples of 64, a JSON index, the index's size as a
little-endian uint64, and the CRC-32 of everything before it as a uint32.
"""

import json
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfseq.arrays import Array, round_up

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
