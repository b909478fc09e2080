"""Reading and writing pscntk's MessagePack files.

A file holds records back to back. A record is a map from a name to `[values, shape]`. The shape is
column-major, so reversing it gives NumPy's shape for the same values. In a deflated file, each
record is a raw deflate stream of its own.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, import_extra, printable, quoted
from tfseq.io.files import File

if TYPE_CHECKING:
    from msgpack import Unpacker

MAX_INFLATED_BYTES = 2 << 30
_MAX_RANK = 32
_PIECE = 1 << 18  # the values that are converted at once, and the bytes of the unpacker's buffer
_INFLATED_AT_ONCE = 1 << 12  # these bytes grow 1,032 times at most, so the result stays small

# MessagePack puts a tag before each number, so NumPy can read a run of floats as (tag, value).
_FLOAT32_TAG = 0xCA
_FLOAT64_TAG = 0xCB  # Python's msgpack writes these by default
_TAGGED_FLOAT32 = np.dtype([("tag", "u1"), ("value", ">f4")])
_TAGGED_FLOAT64 = np.dtype([("tag", "u1"), ("value", ">f8")])

# The tags that begin a map or an array: with its size in their low four bits, then with a size of
# two bytes after them, and of four.
_HEADER_TAGS = {"map": (0x80, 0xDE, 0xDF), "array": (0x90, 0xDC, 0xDD)}

_BINARY_FORMATTER_HEADER = bytes.fromhex("0001000000ffffffff01000000")


def read_records(
    file: File, deflate: bool, max_inflated_bytes: int
) -> Iterator[tuple[str, dict[str, Array]]]:
    """Yield each record's place in the file, for error messages, and its float32 arrays."""
    _refuse_binary_formatter(file)
    msgpack = import_extra("msgpack", "formats")
    content = _ChunkReader(_inflated(file.chunks()) if deflate else file.chunks())
    # Values are read as bytes, so the library only ever builds names and shapes.
    unpacker = msgpack.Unpacker(
        content, max_array_len=_MAX_RANK, max_map_len=0, max_str_len=1 << 16, max_buffer_size=_PIECE
    )
    is_inflated = deflate or bool(file.compression)
    limit = max_inflated_bytes if is_inflated else file.stamp().size
    limit_name = f"max_inflated_bytes ({limit})" if is_inflated else "the end of the file"
    while True:
        start = unpacker.tell()
        where = f"{file}, record at {'inflated byte' if is_inflated else 'byte'} {start}"
        try:
            if not content.has_more_than(start):
                return
            arrays = _read_record(unpacker, limit, limit_name)
        except DataError:
            raise
        except (msgpack.OutOfData, EOFError):
            problem = "the file is cut short"
        except (ValueError, msgpack.UnpackException, zlib.error) as error:
            problem = f"not a valid array set ({printable(error) or type(error).__name__})"
        else:
            yield where, arrays
            continue
        if start == 0:
            problem += f". Is it {'not deflated' if deflate else 'deflated'}? See 'deflate'."
        raise DataError(f"{where}: {problem}")


def record_bytes(arrays: Mapping[str, Array], deflate: bool) -> Iterator[bytes]:
    """Yield the bytes of one record, in pieces."""
    if deflate:
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        yield from map(deflater.compress, record_bytes(arrays, deflate=False))
        yield deflater.flush()
        return
    packer = import_extra("msgpack", "formats").Packer()
    yield packer.pack_map_header(len(arrays))
    for name, array in arrays.items():
        yield packer.pack(name) + packer.pack_array_header(2) + packer.pack_array_header(array.size)
        values = array.ravel()
        for first in range(0, len(values), _PIECE):
            tagged = np.empty(min(_PIECE, len(values) - first), _TAGGED_FLOAT32)
            tagged["tag"] = _FLOAT32_TAG
            tagged["value"] = values[first : first + _PIECE]
            yield tagged.tobytes()
        yield packer.pack(array.shape[::-1])


def _read_record(unpacker: Unpacker, limit: int, limit_name: str) -> dict[str, Array]:
    """Read the next record, whose values must end before the byte `limit`."""
    arrays = {}
    for _ in range(_read_size(unpacker, "map")):
        name = unpacker.unpack()
        if not isinstance(name, str) or name in arrays:
            raise ValueError(f"the name {quoted(name)} is no string, or is there twice")
        if _read_size(unpacker, "array") != 2:
            raise ValueError(f"{quoted(name)} is not [values, shape]")
        count = _read_size(unpacker, "array")
        if unpacker.tell() + count * _TAGGED_FLOAT32.itemsize > limit:
            raise ValueError(f"the {count} values of {quoted(name)} reach past {limit_name}")
        values = _read_floats(unpacker, count, name)
        shape = unpacker.unpack()
        is_shape = isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape)
        if not (is_shape and shape and math.prod(shape) == count):
            raise ValueError(f"{quoted(name)} has {count} values but the shape {quoted(shape)}")
        arrays[name] = values.reshape(shape[::-1])
    if not arrays:
        raise ValueError("it holds no array")
    return arrays


def _read_size(unpacker: Unpacker, kind: str) -> int:
    """Read the header of a "map" or an "array".

    Without its C extension, msgpack would hold a header to the limits that are meant for shapes.
    """
    [tag] = _read_exactly(unpacker, 1)
    short, medium, long = _HEADER_TAGS[kind]
    if tag & 0xF0 == short:
        return tag & 0x0F
    if tag not in (medium, long):
        raise ValueError(f"no {kind} begins with the byte {tag:#04x}")
    return int.from_bytes(_read_exactly(unpacker, 2 if tag == medium else 4), "big")


def _read_floats(unpacker: Unpacker, count: int, name: str) -> Array:
    """Read the values in pieces, so that a false `count` cannot claim much memory."""
    pieces = [np.zeros(0, np.float32)]
    for first in range(0, count, _PIECE):
        tag = _read_exactly(unpacker, 1)
        dtype = _TAGGED_FLOAT64 if tag[0] == _FLOAT64_TAG else _TAGGED_FLOAT32
        size = min(_PIECE, count - first) * dtype.itemsize
        tagged = np.frombuffer(tag + _read_exactly(unpacker, size - 1), dtype)
        if tag[0] not in (_FLOAT32_TAG, _FLOAT64_TAG) or (tagged["tag"] != tag[0]).any():
            raise ValueError(f"not all values of {quoted(name)} are floats of one size")
        with np.errstate(all="ignore"):
            pieces.append(tagged["value"].astype(np.float32))
    return np.concatenate(pieces)


def _read_exactly(unpacker: Unpacker, size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(unpacker.read_bytes(min(size, _PIECE // 2)))  # it must fit the buffer
        if not pieces[-1]:
            raise EOFError
        size -= len(pieces[-1])
    return b"".join(pieces)


class _ChunkReader:
    """Presents chunks of bytes as the file object that an unpacker reads."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = bytearray()
        self._bytes_fetched = 0

    def has_more_than(self, size: int) -> bool:
        """Return whether there are over `size` bytes in all, fetching chunks to find out."""
        while self._bytes_fetched <= size and (chunk := next(self._chunks, None)) is not None:
            self._unread += chunk
            self._bytes_fetched += len(chunk)
        return self._bytes_fetched > size

    def read(self, size: int) -> bytes:
        """Return at most `size` bytes, and none only at the end."""
        # Fetching no more than needed keeps damage from being blamed on an earlier record.
        self.has_more_than(self._bytes_fetched - len(self._unread))
        piece = bytes(self._unread[:size])
        del self._unread[:size]
        return piece


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the content of raw deflate streams that lie back to back."""
    inflater = None  # None between two streams
    for chunk in chunks:
        for first in range(0, len(chunk), _INFLATED_AT_ONCE):
            rest = chunk[first : first + _INFLATED_AT_ONCE]
            while rest:
                inflater = inflater or zlib.decompressobj(-zlib.MAX_WBITS)
                yield inflater.decompress(rest)
                rest = inflater.unused_data
                if inflater.eof:
                    inflater = None
    if inflater:
        raise EOFError


def _refuse_binary_formatter(file: File) -> None:
    """Give a clear error for pscntk's other file format, whether it is deflated or not."""
    heads = [file.head(1 << 10)]
    with suppress(zlib.error):
        heads.append(zlib.decompressobj(-zlib.MAX_WBITS).decompress(heads[0], 64))
    if any(head.startswith(_BINARY_FORMATTER_HEADER) for head in heads):
        raise DataError(
            f"{file}: is a .NET BinaryFormatter file, as pscntk's Save writes, which only .NET can "
            "read. Have pscntk write it as MessagePack or CTF."
        )
