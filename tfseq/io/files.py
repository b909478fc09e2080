"""Finding and opening files: local or remote, plain or compressed."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.fs

from tfseq.arrays import Array
from tfseq.errors import DataError, MissingFileError, printable

PathLike: TypeAlias = str | os.PathLike[str]


# Arrow's gzip decoder takes zlib framing too.
CODECS = {"GZIP": "gzip", "ZLIB": "gzip", "BZ2": "bz2", "ZSTD": "zstd"}

_SUFFIXES = {".gz": "GZIP", ".zz": "ZLIB", ".zlib": "ZLIB", ".bz2": "BZ2", ".zst": "ZSTD"}

_COMPRESSED_READ_BYTES = 16 << 10

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")

# Told the size of each piece that `File.chunks` reads.
bytes_read: ContextVar[Callable[[int], None]] = ContextVar("bytes_read", default=lambda _: None)


@dataclass(frozen=True)
class File:
    """A file to read. `compression` is a key of `CODECS`, or "" for none."""

    path: str
    compression: str = ""

    @classmethod
    def named(cls, path: PathLike, compression: str | None = None) -> File:
        """The file at `path`. If `compression` is None, the suffix tells it."""
        name = os.path.expanduser(path)
        if compression is None:
            stem = name.partition("?")[0] if is_url(name) else name
            compression = _SUFFIXES.get(os.path.splitext(stem)[1].lower(), "")
        return cls(name, compression)

    def __str__(self) -> str:
        return printable(self.path)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """An Arrow stream of the file's bytes, decompressed."""
        with self._opening():
            stream = self._stored_bytes()
        with stream:
            codec = CODECS.get(self.compression)
            yield stream if codec is None else pa.CompressedInputStream(stream, codec)

    def chunks(self, size: int = 1 << 20) -> Generator[bytes, None, None]:
        """The bytes, about `size` at a time. Damaged compression ends in `CutShortError`."""
        # A failed read returns nothing, so small reads save what comes before the damage.
        step = min(size, _COMPRESSED_READ_BYTES) if self.compression else size
        pieces: list[bytes] = []
        with self.open() as stream:
            try:
                while piece := stream.read(step):
                    pieces.append(piece)
                    bytes_read.get()(len(piece))
                    if len(pieces) * step >= size:
                        yield b"".join(pieces)
                        pieces = []
            except (OSError, pa.ArrowException) as error:
                if not self.compression:
                    raise DataError(f"{self}: cannot be read: {printable(error)}") from error
                yield from filter(None, [b"".join(pieces)])
                raise CutShortError(self, printable(error)) from error
        yield from filter(None, [b"".join(pieces)])

    def head(self, size: int) -> bytes:
        """The first `size` bytes, or as many as can be read."""
        with suppress(CutShortError), closing(self.chunks(size)) as chunks:
            return next(chunks, b"")[:size]
        return b""

    def mapped(self) -> Array:
        """The bytes, read only as far as they are used."""
        if self.compression or is_url(self.path):
            raise DataError(f"{self}: is read in place, so it must be local and not compressed")
        # Unlike Python's, Arrow's mapping needs no open file, and a corpus may have thousands.
        with self._opening(), pa.memory_map(self.path) as mapping:
            return np.frombuffer(mapping.read_buffer(), np.uint8)

    def create(self) -> Any:
        """An Arrow stream that writes the file."""
        if self.compression == "ZLIB":
            raise ValueError(f"{self}: ZLIB cannot be written; name the file .gz")
        system, path = _locate(self.path)
        return system.open_output_stream(path, compression=CODECS.get(self.compression))

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except DataError:
            raise
        except FileNotFoundError:
            raise MissingFileError(f"{self}: no such file") from None
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DataError(f"{self}: cannot be opened: {printable(error)}") from error

    def _stored_bytes(self) -> Any:
        system, path = _locate(self.path)
        return system.open_input_stream(path, compression=None)

    def stamp(self) -> Stamp:
        """What the file system says of the file now."""
        with self.open():  # for its errors
            pass
        if is_url(self.path):
            system, path = _locate(self.path)
            info = system.get_file_info(path)
            return Stamp(self.path, info.size, info.mtime_ns, info.mtime_ns, 0)
        stat = os.stat(self.path)
        real_path = os.path.realpath(self.path)
        return Stamp(real_path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


class CutShortError(DataError):
    """A compressed file cannot be read to its end. Readers catch it to say how far they came."""

    def __init__(self, file: File, cause: str) -> None:
        self.problem = f"the file is cut short or not valid {file.compression} ({cause})"
        super().__init__(f"{file}: {self.problem}")


@dataclass(frozen=True)
class Stamp:
    """Differs after any write, even one that restores the size and the modification time."""

    path: str
    size: int
    modified_ns: int
    changed_ns: int
    inode: int


def is_url(path: str) -> bool:
    """Whether `path` starts with a scheme such as s3://."""
    return _URL.match(path) is not None


def is_pattern(path: str) -> bool:
    """Whether `path` is a glob. A file whose name merely looks like one is not."""
    return not is_url(path) and glob.escape(path) != path and not os.path.lexists(path)


def find_files(
    patterns: PathLike | Iterable[PathLike], compression: str | None = None
) -> tuple[File, ...]:
    """The files that paths and globs name, in the order given; a glob's matches are sorted."""
    paths = []
    for entry in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        pattern = os.path.expanduser(entry)
        if not is_pattern(pattern):
            paths.append(pattern)
            continue
        matches = sorted(p for p in glob.glob(pattern, recursive=True) if not os.path.isdir(p))
        if not matches:
            raise MissingFileError(f"{printable(pattern)}: no file matches this pattern")
        paths += matches
    return tuple(File.named(path, compression) for path in paths)


def list_files(files: Sequence[File]) -> str:
    """The first few names, for a message."""
    more = f" and {len(files) - 3} more files" if len(files) > 3 else ""
    return ", ".join(map(str, files[:3])) + more


def _locate(path: str) -> tuple[Any, str]:
    if is_url(path):
        system, inner_path = pyarrow.fs.FileSystem.from_uri(path)
        return system, inner_path
    return pyarrow.fs.LocalFileSystem(), os.path.abspath(path)
