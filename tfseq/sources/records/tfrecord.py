"""The framing of TFRecord files, read and written without TensorFlow.

A record is a uint64 size, the checksum of that size, the payload, and the checksum of the payload.
"""

import re
import struct
from array import array
from functools import lru_cache
from typing import TypeVar

import google_crc32c
import numpy as np

from tfseq.arrays import Array, windows
from tfseq.errors import DataError, printable

DAMAGED = "is corrupt or cut short"

_Crc = TypeVar("_Crc", int, Array)

_HEADER = struct.Struct("<8sI")  # the size's bytes and their checksum
_CHECKSUM = struct.Struct("<I")
_FIRST_FIELD = 0x0A  # the tag of an Example's features, and of a SequenceExample's context

# A payload is one protocol buffer, which cannot reach 2 GB; so a size ends in four zero bytes.
_SIZE_END = re.compile(rb"(?=\x00{4}(?!\x00{4}))")


def index_records(content: memoryview, is_cut: bool, stop_at_damage: bool) -> tuple[Array, Array]:
    """Check every record, and return the start and the size of each payload.

    A damaged record keeps its place, with the size -1, so that datasets stay aligned.

    Args:
        content: The bytes of one file.
        is_cut: True if the file went on, but could not be read any further.
        stop_at_damage: True to stop at the first damaged header, and not look for the next.
    """
    starts, sizes, crcs = _walk(content, stop_at_damage)
    whole = np.flatnonzero(sizes >= 0)
    if len(whole):  # One comparison for all payloads takes a fraction of one for each.
        checksums = windows(np.frombuffer(content, np.uint8), _CHECKSUM.size)
        stored = checksums[starts[whole] + sizes[whole]].view("<u4")
        sizes[whole[_masked(crcs) != stored]] = -1
    if is_cut and (not len(sizes) or sizes[-1] >= 0):  # the cut fell between two records
        starts, sizes = np.append(starts, len(content)), np.append(sizes, -1)
    return starts, sizes


def _walk(content: memoryview, stop_at_damage: bool) -> tuple[Array, Array, Array]:
    """Follow the headers. Return all starts and sizes, and the CRC of each whole payload."""
    starts, sizes, crcs = array("q"), array("q"), array("I")
    position, total = 0, len(content)
    header_size, checksum_size = _HEADER.size, _CHECKSUM.size
    while position < total:
        start = position + header_size
        size = _stated_size(content[position:start].tobytes())
        starts.append(start)
        if size is None:
            sizes.append(-1)
            position = total if stop_at_damage else _next_record(content, position + 1)
        elif (position := start + size + checksum_size) > total:
            sizes.append(-1)
        else:
            sizes.append(size)
            crcs.append(google_crc32c.value(content[start : start + size].tobytes()))
    return np.array(starts, np.int64), np.array(sizes, np.int64), np.array(crcs, np.uint32)


def framed(payload: bytes) -> bytes:
    """Return the record that holds the payload."""
    size = struct.pack("<Q", len(payload))
    return _HEADER.pack(size, _checksum(size)) + payload + _CHECKSUM.pack(_checksum(payload))


def starts_record(content: bytes | memoryview, position: int = 0) -> bool:
    """Return whether there is a header with a correct checksum at `position`."""
    header = bytes(content[position : position + _HEADER.size])
    return position >= 0 and _stated_size(header) is not None


def is_plain_example(payload: bytes) -> bool:
    """Return True if the first field is all of the payload, so that no feature list can follow."""
    size = 0
    for place, byte in enumerate(payload[1:6]):  # the field's size, seven bits in each byte
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return payload[0] == _FIRST_FIELD and len(payload) == 2 + place + size
    return not payload


def bad_record(path: str, number: int, problem: str) -> DataError:
    """Return the error for a record, whose `number` counts from 1."""
    return DataError(f"{printable(path)}, record {number}: {problem}")


def _next_record(content: memoryview, position: int) -> int:
    """Return where the first correct header from `position` on starts, or else the end."""
    for match in _SIZE_END.finditer(content, position + 4):
        if starts_record(content, match.start() - 4):
            return match.start() - 4
    return len(content)


@lru_cache(maxsize=1 << 14)  # Most files have far fewer sizes than records.
def _stated_size(header: bytes) -> int | None:
    """Return the size that a header gives, or None if it is cut short or its checksum is wrong."""
    if len(header) < _HEADER.size:
        return None
    size, checksum = _HEADER.unpack(header)
    return int.from_bytes(size, "little") if _checksum(size) == checksum else None


def _checksum(data: bytes) -> int:
    return _masked(int(google_crc32c.value(data)))


def _masked(crc: _Crc) -> _Crc:
    """Return the format's checksum for a CRC-32C: rotated by 15 bits, plus a constant."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
