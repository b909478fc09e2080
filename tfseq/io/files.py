"""Finding and opening files: local or remote, plain or compressed."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.fs

from tfseq.arrays import Array
from tfseq.errors import DataError, MissingFileError, printable

PathLike: TypeAlias = str | os.PathLike[str]

# Arrow's codec for each `compression_type`. Its gzip decoder takes zlib framing too.
CODECS = {"GZIP": "gzip", "ZLIB": "gzip", "BZ2": "bz2", "ZSTD": "zstd"}

_SUFFIXES = {".gz": "GZIP", ".zz": "ZLIB", ".zlib": "ZLIB", ".bz2": "BZ2", ".zst": "ZSTD"}

# A read that fails returns nothing, so small reads save what comes before damaged compression.
_COMPRESSED_READ_BYTES = 16 << 10

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")

# `File.chunks` calls this with the size of each piece that it reads, to show progress.
bytes_read: ContextVar[Callable[[int], None]] = ContextVar("bytes_read", default=lambda _: None)


@dataclass(frozen=True)
class File:
    """A local path or a URL, and its compression: a key of `CODECS`, or "" for none."""

    path: str
    compression: str = ""

    @classmethod
    def named(cls, path: PathLike, compression: str | None = None) -> File:
        """Return the file at `path`, with ~ expanded. By default the suffix gives `compression`."""
        name = os.path.expanduser(path)
        if compression is None:
            suffix = os.path.splitext(without_query(name))[1]
            compression = _SUFFIXES.get(suffix.lower(), "")
        return cls(name, compression)

    def __str__(self) -> str:
        return printable(self.path)

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Yield a stream of the file's bytes, decompressed."""
        with self._naming_errors():
            file_system, path = _locate(self.path)
            stream = file_system.open_input_stream(path, compression=None)
        with stream:
            codec = CODECS.get(self.compression)
            yield stream if codec is None else pa.CompressedInputStream(stream, codec)

    @contextmanager
    def open_seekable(self) -> Iterator[pa.NativeFile]:
        """Yield the file for random access. Of a remote file, only what is read is fetched."""
        if self.compression:
            raise DataError(f"{self}: is read in parts, so it must not be compressed")
        with self._naming_errors():
            file_system, path = _locate(self.path)
            seekable = file_system.open_input_file(path)
        with seekable:
            yield seekable

    def chunks(self, size: int = 1 << 20) -> Generator[bytes, None, None]:
        """Yield the decompressed bytes, about `size` at a time.

        Raises:
            CutShortError: The compression is damaged. What comes before that is yielded first.
        """
        read_size = min(size, _COMPRESSED_READ_BYTES) if self.compression else size
        pieces: list[bytes] = []
        with self.open() as stream:
            try:
                while piece := stream.read(read_size):
                    pieces.append(piece)
                    bytes_read.get()(len(piece))
                    if len(pieces) * read_size >= size:
                        yield b"".join(pieces)
                        pieces = []
            except (OSError, pa.ArrowException) as error:
                if not self.compression:
                    raise DataError(f"{self}: cannot be read: {printable(error)}") from error
                if pieces:
                    yield b"".join(pieces)
                raise CutShortError(self, printable(error)) from error
        if pieces:
            yield b"".join(pieces)

    def head(self, size: int) -> bytes:
        """Return the first `size` bytes, or as many as can be read."""
        try:
            with closing(self.chunks(size)) as chunks:
                return next(chunks, b"")[:size]
        except CutShortError:
            return b""

    def mapped(self) -> Array:
        """Return the bytes as a memory-mapped array, which is read only where it is used."""
        if self.compression or is_url(self.path):
            raise DataError(f"{self}: is read in place, so it must be local and not compressed")
        # Unlike Python's, Arrow's mapping needs no open file, and a corpus may have thousands.
        with self._naming_errors(), pa.memory_map(self.path) as mapping:
            return np.frombuffer(mapping.read_buffer(), np.uint8)

    def create(self) -> pa.NativeFile:
        """Return a stream that writes the file in place. Most callers want `writing.replacing`."""
        if self.compression == "ZLIB":
            raise ValueError(f"{self}: ZLIB cannot be written; name the file .gz")
        file_system, path = _locate(self.path)
        return file_system.open_output_stream(path, compression=CODECS.get(self.compression))

    def stamp(self) -> Stamp:
        """Return the file's present state."""
        with self.open():  # this raises the right error if it is missing or cannot be read
            pass
        if is_url(self.path):
            file_system, path = _locate(self.path)
            info = file_system.get_file_info(path)
            return Stamp(self.path, info.size, info.mtime_ns, info.mtime_ns, inode=0)
        stat = os.stat(self.path)
        real_path = os.path.realpath(self.path)
        return Stamp(real_path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        """Turn a failure to open the file into a `DataError` that names it."""
        try:
            yield
        except FileNotFoundError:
            raise MissingFileError(f"{self}: no such file") from None
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DataError(f"{self}: cannot be opened: {printable(error)}") from error


@dataclass(frozen=True)
class Stamp:
    """The state of a file. Any write changes it, even one that restores the size and the mtime."""

    path: str
    size: int
    modified_ns: int
    changed_ns: int
    inode: int


class CutShortError(DataError):
    """A compressed file cannot be read to its end. Readers catch this to say how far they came."""

    def __init__(self, file: File, cause: str) -> None:
        self.problem = f"the file is cut short or not valid {file.compression} ({cause})"
        super().__init__(f"{file}: {self.problem}")


def find_files(
    patterns: PathLike | Iterable[PathLike], compression: str | None = None
) -> tuple[File, ...]:
    """Return the files that paths and globs name, in the order given. A glob's are sorted."""
    if isinstance(patterns, str | os.PathLike):
        patterns = [patterns]
    paths = []
    for pattern in map(os.path.expanduser, patterns):
        if not is_pattern(pattern):
            paths.append(pattern)
            continue
        matches = [path for path in glob.glob(pattern, recursive=True) if not os.path.isdir(path)]
        if not matches:
            raise MissingFileError(f"{printable(pattern)}: no file matches this pattern")
        paths += sorted(matches)
    return tuple(File.named(path, compression) for path in paths)


def list_files(files: Sequence[File]) -> str:
    """Name the first few files, for a message."""
    more = f" and {len(files) - 3} more files" if len(files) > 3 else ""
    return ", ".join(map(str, files[:3])) + more


def is_url(path: str) -> bool:
    """Return True if `path` starts with a scheme such as s3://."""
    return _URL.match(path) is not None


def is_pattern(path: str) -> bool:
    """Return True if `path` is a glob, and not the name of a file that only looks like one."""
    return not is_url(path) and glob.escape(path) != path and not os.path.lexists(path)


def without_query(path: str) -> str:
    """Drop the "?options" of a URL, so that its suffix can be seen. A local path is unchanged."""
    return path.partition("?")[0] if is_url(path) else path


def _locate(path: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """Return the file system that holds `path`, and the path within it."""
    if is_url(path):
        return pyarrow.fs.FileSystem.from_uri(path)
    return pyarrow.fs.LocalFileSystem(), os.path.abspath(path)
