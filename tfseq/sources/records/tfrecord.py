"""The framing of TFRecord files, read and written without TensorFlow.

A record is a uint64 size, the checksum of that size, the payload, and the checksum of the payload.
"""

import re
import struct
from array import array

import google_crc32c
import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, printable

DAMAGED = "is corrupt or cut short"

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
        stop_at_damage: True to stop at the first damaged record, and not look for the next.
    """
    starts, sizes = array("q"), array("q")
    position = 0
    while position < len(content):
        start = position + _HEADER.size
        size = -1
        if starts_record(content, position):
            end = start + int.from_bytes(content[position : position + 8], "little")
            position = end + _CHECKSUM.size
            if position <= len(content):
                [stored] = _CHECKSUM.unpack_from(content, end)
                size = end - start if _checksum(bytes(content[start:end])) == stored else -1
        elif not stop_at_damage:
            position = _next_record(content, position + 1)
        starts.append(start)
        sizes.append(size)
        if size < 0 and stop_at_damage:
            break
    if is_cut and (not sizes or sizes[-1] >= 0):  # the cut fell between two records
        starts.append(len(content))
        sizes.append(-1)
    return np.array(starts, np.int64), np.array(sizes, np.int64)


def framed(payload: bytes) -> bytes:
    """Return the record that holds the payload."""
    size = struct.pack("<Q", len(payload))
    return _HEADER.pack(size, _checksum(size)) + payload + _CHECKSUM.pack(_checksum(payload))


def starts_record(content: bytes | memoryview, position: int = 0) -> bool:
    """Return whether there is a header with a correct checksum at `position`."""
    if not 0 <= position <= len(content) - _HEADER.size:
        return False
    size, checksum = _HEADER.unpack_from(content, position)
    return bool(_checksum(size) == checksum)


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


def _checksum(data: bytes) -> int:
    """Return the masked CRC-32C of the format: rotated by 15 bits, plus a constant."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
