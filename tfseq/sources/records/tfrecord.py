"""TFRecord framing: a uint64 size, its checksum, the payload, and the payload's checksum."""

import re
import struct
from array import array
from dataclasses import dataclass

import google_crc32c
import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, printable

_HEADER, _CHECKSUM = struct.Struct("<8sI"), struct.Struct("<I")

# A payload is one protocol buffer, which cannot reach 2 GB; so a size ends in four zero bytes.
_SIZE_END = re.compile(rb"(?=\x00{4}(?!\x00{4}))")

DAMAGED = "is corrupt or cut short"


@dataclass(frozen=True, eq=False)
class RecordIndex:
    """Where the payloads lie. A damaged record keeps its place, with size -1."""

    starts: Array
    sizes: Array


def bad_record(path: str, number: int, problem: str) -> DataError:
    """The error for a record, counted from 1."""
    return DataError(f"{printable(path)}, record {number}: {problem}")


def framed(payload: bytes) -> bytes:
    """One record."""
    size = struct.pack("<Q", len(payload))
    return _HEADER.pack(size, _checksum(size)) + payload + _CHECKSUM.pack(_checksum(payload))


def starts_record(content: bytes | memoryview, position: int = 0) -> bool:
    """Whether a sound header stands at `position`."""
    if not 0 <= position <= len(content) - _HEADER.size:
        return False
    size, checksum = _HEADER.unpack_from(content, position)
    return bool(_checksum(size) == checksum)


def index_records(content: memoryview, is_cut: bool, stop_at_damage: bool) -> RecordIndex:
    """Check every record. `is_cut` says that the file went on, but could not be read further."""
    starts, sizes, position = array("q"), array("q"), 0
    while position < len(content):
        start, size = position + _HEADER.size, -1
        if starts_record(content, position):
            end = start + int.from_bytes(content[position : position + 8], "little")
            position = end + _CHECKSUM.size
            if position <= len(content):
                [stored] = _CHECKSUM.unpack_from(content, end)
                size = end - start if _checksum(bytes(content[start:end])) == stored else -1
        else:
            position = len(content) if stop_at_damage else _next_record(content, position + 1)
        starts.append(start)
        sizes.append(size)
        if size < 0 and stop_at_damage:
            break
    if is_cut and (not sizes or sizes[-1] >= 0):
        starts.append(len(content))
        sizes.append(-1)
    return RecordIndex(np.array(starts, np.int64), np.array(sizes, np.int64))


def _next_record(content: memoryview, position: int) -> int:
    for match in _SIZE_END.finditer(content, position + 4):
        if starts_record(content, match.start() - 4):
            return match.start() - 4
    return len(content)


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
