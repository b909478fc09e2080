"""Compressed streams. A file may be several of them joined, and each must be whole."""

import io
import sys
import zlib
from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

# The values of `compression_type`.
CODECS = ("GZIP", "ZLIB", "BZ2", "ZSTD", "XZ")

SUFFIXES = {
    ".gz": "GZIP",
    ".zz": "ZLIB",
    ".zlib": "ZLIB",
    ".bz2": "BZ2",
    ".zst": "ZSTD",
    ".xz": "XZ",
}

# A read that fails returns nothing, so small reads save what comes before damaged compression.
PIECE_BYTES = 16 << 10

_MAY_BE_PADDED = ("GZIP", "XZ")  # their own tools accept zeros behind a stream
_GZIP_OR_ZLIB = zlib.MAX_WBITS + 32  # the header tells which
_ZSTD_WINDOW_BITS = 31  # the most that `zstd --long` asks for


class _Decoder(Protocol):
    """Unpacks one stream, and keeps what follows it in `unused_data`."""

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def unpacking(stored: pa.NativeFile, compression: str) -> pa.NativeFile:
    """Return a stream of the decompressed bytes. Reading it raises `OSError` at any damage."""
    return pa.PythonFile(io.BufferedReader(_PieceReader(_pieces(stored, compression))), "r")


def packing(stored: pa.NativeFile, compression: str) -> pa.NativeFile:
    """Return a stream that compresses into `stored`, and closes it. ZLIB is not among these."""
    if compression == "XZ":
        return pa.PythonFile(_XzWriter(stored), "w")
    return pa.CompressedOutputStream(stored, compression.lower())


def _pieces(stored: pa.NativeFile, compression: str) -> Iterator[bytes]:
    """Yield the content of each stream in turn.

    Arrow's readers refuse padding and large windows. Python's take a damaged later stream for
    trailing garbage, and drop it without a word.
    """
    data = stored.read(PIECE_BYTES)
    while data:
        decoder, damage = _new_decoder(compression)
        while not decoder.eof:
            try:
                piece = decoder.decompress(data, PIECE_BYTES)
            except damage as error:
                raise OSError(str(error)) from None
            data = getattr(decoder, "unconsumed_tail", b"")  # only zlib hands back unread input
            if piece:
                yield piece
            elif not data and not decoder.eof:
                data = stored.read(PIECE_BYTES)
                if not data:
                    raise OSError("it ends within a stream")
        data = decoder.unused_data or stored.read(PIECE_BYTES)
        while compression in _MAY_BE_PADDED and data.startswith(b"\0"):
            data = data.lstrip(b"\0") or stored.read(PIECE_BYTES)


def _new_decoder(compression: str) -> tuple[_Decoder, type[Exception]]:
    """Return a decoder, and the error that it raises for damaged input."""
    # These are imported late, since a Python may have been built without them.
    if compression == "BZ2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if compression == "XZ":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError
    if compression == "ZSTD":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        options = {zstd.DecompressionParameter.window_log_max.value: _ZSTD_WINDOW_BITS}
        return zstd.ZstdDecompressor(options=options), zstd.ZstdError
    return zlib.decompressobj(_GZIP_OR_ZLIB), zlib.error


class _PieceReader(io.RawIOBase):
    """Reads an iterator of bytes as a file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._rest or next(self._pieces, b"")
        size = min(len(buffer), len(data))
        buffer[:size] = data[:size]
        self._rest = data[size:]
        return size


class _XzWriter(io.RawIOBase):
    """Compresses into a stream, and unlike `lzma.LZMAFile` closes it too."""

    def __init__(self, stored: pa.NativeFile) -> None:
        import lzma

        self._stored = stored
        self._encoder = lzma.LZMACompressor()

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._stored.write(self._encoder.compress(data))
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._stored:
                self._stored.write(self._encoder.flush())
