"""pscntk's MessagePack files: records back to back, each a map of name to [values, shape].

A shape is column-major, so reversed it is NumPy's for the same values.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, import_extra, printable, quoted
from tfseq.io.files import File

MAX_INFLATED_BYTES = 2 << 30

_MAX_RANK = 32

_PIECE = 1 << 18

_FLOAT32 = 0xCA

_TAGGED = {
    _FLOAT32: np.dtype([("tag", "u1"), ("value", ">f4")]),
    0xCB: np.dtype([("tag", "u1"), ("value", ">f8")]),  # what Python's msgpack writes unasked
}

_BINARY_FORMATTER = bytes.fromhex("0001000000ffffffff01000000")


def record_bytes(arrays: Mapping[str, Array], deflate: bool) -> Iterator[bytes]:
    """One record, in pieces. Deflated, it is a raw stream of its own."""
    if not deflate:
        yield from _packed(arrays)
        return
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    yield from map(deflater.compress, _packed(arrays))
    yield deflater.flush()


def _packed(arrays: Mapping[str, Array]) -> Iterator[bytes]:
    packer = import_extra("msgpack", "formats").Packer()
    yield packer.pack_map_header(len(arrays))
    for name, array in arrays.items():
        yield packer.pack(name) + packer.pack_array_header(2) + packer.pack_array_header(array.size)
        values = array.ravel()
        for first in range(0, len(values), _PIECE):
            tagged = np.empty(min(_PIECE, len(values) - first), _TAGGED[_FLOAT32])
            tagged["tag"], tagged["value"] = _FLOAT32, values[first : first + _PIECE]
            yield tagged.tobytes()
        yield packer.pack(array.shape[::-1])


def read_records(
    file: File, deflate: bool, max_inflated_bytes: int
) -> Iterator[tuple[str, dict[str, Array]]]:
    """Each record's place, for messages, and its float32 arrays."""
    _refuse_binary_formatter(file)
    msgpack = import_extra("msgpack", "formats")
    is_inflated = deflate or bool(file.compression)
    content = _Content(_inflated(file.chunks()) if deflate else file.chunks())
    # Values are read as bytes, so the library only ever builds names and shapes.
    unpacker = msgpack.Unpacker(
        content, max_array_len=_MAX_RANK, max_map_len=0, max_str_len=1 << 16, max_buffer_size=_PIECE
    )
    limit = max_inflated_bytes if is_inflated else file.stamp().size
    past = f"max_inflated_bytes ({limit})" if is_inflated else "the end of the file"
    while True:
        start = unpacker.tell()
        where = f"{file}, record at {'inflated ' * is_inflated}byte {start}"
        try:
            if not content.has_more_than(start):
                return
            arrays = _record(unpacker, limit, past)
        except DataError:
            raise
        except (msgpack.OutOfData, EOFError):
            problem = "the file is cut short"
        except (ValueError, msgpack.UnpackException, zlib.error) as error:
            problem = f"not a valid array set ({printable(error) or type(error).__name__})"
        else:
            yield where, arrays
            continue
        hint = f". Is it {'not ' * deflate}deflated? See 'deflate'." if start == 0 else ""
        raise DataError(f"{where}: {problem}{hint}")


def _record(unpacker: Any, limit: int, past: str) -> dict[str, Array]:
    arrays = {}
    for _ in range(unpacker.read_map_header()):
        name = unpacker.unpack()
        if not isinstance(name, str) or name in arrays:
            raise ValueError(f"the name {quoted(name)} is no string, or is there twice")
        if unpacker.read_array_header() != 2:
            raise ValueError(f"{quoted(name)} is not [values, shape]")
        count = unpacker.read_array_header()
        if unpacker.tell() + count * _TAGGED[_FLOAT32].itemsize > limit:
            raise ValueError(f"the {count} values of {quoted(name)} reach past {past}")
        values, shape = _values(unpacker, count, name), unpacker.unpack()
        is_shape = isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape)
        if not (is_shape and shape and math.prod(shape) == count):
            raise ValueError(f"{quoted(name)} has {count} values but the shape {quoted(shape)}")
        arrays[name] = values.reshape(shape[::-1])
    if not arrays:
        raise ValueError("it holds no array")
    return arrays


def _values(unpacker: Any, count: int, name: str) -> Array:
    """Memory is taken only as the values arrive."""
    pieces = [np.zeros(0, np.float32)]
    for first in range(0, count, _PIECE):
        tag = _exactly(unpacker, 1)
        dtype = _TAGGED.get(tag[0], _TAGGED[_FLOAT32])
        size = min(_PIECE, count - first) * dtype.itemsize
        tagged = np.frombuffer(tag + _exactly(unpacker, size - 1), dtype)
        if tag[0] not in _TAGGED or (tagged["tag"] != tag[0]).any():
            raise ValueError(f"not all values of {quoted(name)} are floats of one size")
        with np.errstate(all="ignore"):
            pieces.append(tagged["value"].astype(np.float32))
    return np.concatenate(pieces)


def _exactly(unpacker: Any, size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(unpacker.read_bytes(size))
        if not pieces[-1]:
            raise EOFError
        size -= len(pieces[-1])
    return b"".join(pieces)


class _Content:
    """Chunks as the file object that an unpacker reads."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._ready, self._arrived = chunks, bytearray(), 0

    def has_more_than(self, size: int) -> bool:
        while self._arrived <= size and (chunk := next(self._chunks, None)) is not None:
            self._ready += chunk
            self._arrived += len(chunk)
        return self._arrived > size

    def read(self, size: int) -> bytes:
        # Reading no further than needed keeps damage from being blamed on an earlier record.
        self.has_more_than(self._arrived - len(self._ready))
        piece = bytes(self._ready[:size])
        del self._ready[:size]
        return piece


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The content of raw deflate streams that lie back to back."""
    inflater, step = None, 1 << 12  # deflate shrinks by 1,032 at most, so a step stays small
    for chunk in chunks:
        for first in range(0, len(chunk), step):
            rest = chunk[first : first + step]
            while rest:
                inflater = inflater or zlib.decompressobj(-zlib.MAX_WBITS)
                yield inflater.decompress(rest)
                rest = inflater.unused_data
                inflater = None if inflater.eof else inflater
    if inflater:
        raise EOFError


def _refuse_binary_formatter(file: File) -> None:
    heads = [file.head(1 << 10)]
    with suppress(zlib.error):
        heads.append(zlib.decompressobj(-zlib.MAX_WBITS).decompress(heads[0], 64))
    if any(head.startswith(_BINARY_FORMATTER) for head in heads):
        raise DataError(
            f"{file}: is a .NET BinaryFormatter file, as pscntk's Save writes, which only .NET can "
            "read. Have pscntk write it as MessagePack or CTF."
        )
