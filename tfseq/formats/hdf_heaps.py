"""Checking variable-length strings before the HDF5 library reads them.

It allocates whatever length a string claims, and walks a damaged heap for ever.
"""

import struct
from typing import Any

import numpy as np

from tfseq.arrays import Array, round_up

_REFERENCE = np.dtype([("length", "<u4"), ("heap", "<u8"), ("index", "<u4")])
_HEAP = struct.Struct("<4s4xQ")  # signature and size
_OBJECT = struct.Struct("<H6xQ")  # index and size. Object 0 is the free space, with its header


def heap_problem(dataset: Any, content: Array) -> str | None:
    """What is wrong with a vector of such strings in a file of this content, if anything."""
    references = _references(dataset, content)
    if (total := references["length"].sum(dtype=np.int64)) > len(content):
        return f"claims {total} bytes of strings, more than the file has"
    end = 0
    for address in np.unique(references["heap"][references["heap"] > 0]).tolist():
        start = dataset.file.userblock_size + address
        if start < end or not (size := _heap_size(content.data[start:])):
            return f"has its strings in a damaged heap at byte {start}"
        end = start + size
    return None


def _references(dataset: Any, content: Array) -> Array:
    """None are found behind a filter, or where addresses do not have the usual eight bytes."""
    is_usual = dataset.file.id.get_create_plist().get_sizes() == (8, 8)
    if not is_usual or dataset.id.get_create_plist().get_nfilters():
        stored = b""
    elif dataset.chunks:
        firsts = range(0, len(dataset), dataset.chunks[0])
        stored = b"".join(dataset.id.read_direct_chunk((first,))[1] for first in firsts)
    else:
        start = dataset.id.get_offset() or len(content)
        stored = content[start : start + len(dataset) * _REFERENCE.itemsize].tobytes()
    return np.frombuffer(stored, _REFERENCE)[: len(dataset)]


def _heap_size(content: memoryview) -> int:
    """That of the heap at the start of `content`, or 0 if its objects do not fill it."""
    signature, size = _HEAP.unpack_from(content) if len(content) >= _HEAP.size else (b"", 0)
    if signature != b"GCOL" or size > len(content):
        return 0
    place = _HEAP.size
    while place + _OBJECT.size <= size:
        index, length = _OBJECT.unpack_from(content, place)
        step = _OBJECT.size + round_up(length, 8) if index else length
        if step < _OBJECT.size:
            return 0
        place += step
    return size if place <= size else 0
