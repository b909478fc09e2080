"""Finding and opening files: local or remote, plain or compressed."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.fs

from tfseq.arrays import Array
from tfseq.errors import DataError, MissingFileError, printable, without_credentials
from tfseq.io.compression import CODECS as CODECS
from tfseq.io.compression import PIECE_BYTES, SUFFIXES, packing, unpacking
from tfseq.io.urls import expand_url, has_wildcards, locate_url
from tfseq.io.urls import is_url as is_url
from tfseq.warning_log import warn

PathLike: TypeAlias = str | os.PathLike[str]

# Compressed files are read in small pieces, and each read of a remote file is a request.
_BUFFER_BYTES = 256 << 10

# `File.chunks` calls this with the size of each piece that it reads, to show progress.
bytes_read: ContextVar[Callable[[int], None]] = ContextVar("bytes_read", default=lambda _: None)


@dataclass(frozen=True)
class File:
    """A local path or a URL, and its compression: one of `CODECS`, or "" for none."""

    path: str
    compression: str = ""

    @classmethod
    def named(cls, path: PathLike, compression: str | None = None) -> File:
        """Return the file at `path`, with ~ expanded. By default the suffix gives `compression`."""
        name = os.path.expanduser(path)
        if compression is None:
            suffix = os.path.splitext(without_query(name))[1]
            compression = SUFFIXES.get(suffix.lower(), "")
        return cls(name, compression)

    def __str__(self) -> str:
        return printable(self.path)

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Yield a stream of the file's bytes, decompressed."""
        with self._stored_bytes() as stored:
            yield unpacking(stored, self.compression) if self.compression else stored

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
        read_size = min(size, PIECE_BYTES) if self.compression else size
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
        stored = file_system.open_output_stream(path, compression=None)
        return packing(stored, self.compression) if self.compression else stored

    def stamp(self) -> Stamp:
        """Return the file's present state."""
        with self.open():  # this raises the right error if it is missing or cannot be read
            pass
        if is_url(self.path):
            with self._naming_errors():
                file_system, path = _locate(self.path)
                info = file_system.get_file_info(path)
            url = without_credentials(self.path)  # a stamp is stored in the cache
            return Stamp(url, info.size, info.mtime_ns, info.mtime_ns, inode=0)
        stat = os.stat(self.path)
        real_path = os.path.realpath(self.path)
        return Stamp(real_path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)

    def warn_if_empty(self, stored_size: int) -> None:
        """Warn of a compressed file without bytes. Even no content packs into a few."""
        if self.compression and stored_size == 0:
            warn(
                f"{self}: has 0 bytes, which is not valid {self.compression}, and is read as "
                "empty. Copy it again, or leave it out; if it is meant, compress an empty file."
            )

    def _stored_bytes(self) -> pa.NativeFile:
        """Open the file as it is stored, without decompressing it."""
        buffer_size = _BUFFER_BYTES if self.compression else None
        with self._naming_errors():
            file_system, path = _locate(self.path)
            return file_system.open_input_stream(path, compression=None, buffer_size=buffer_size)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        """Turn a failure to open the file into a `DataError` that names it."""
        try:
            yield
        except FileNotFoundError:
            raise MissingFileError(f"{self}: no such file") from None
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DataError(f"{self}: cannot be opened: {printable(error)}") from error


@dataclass(frozen=True, kw_only=True)
class FilePart(File):
    """A part of a file, whose lines or rows keep their numbers.

    The readers of lines and of Parquet follow these fields. To all else it is the whole file.

    Attributes:
        start: The offset of a line in the decompressed bytes. In Parquet, a row group's index.
        first_number: The number of the line or row at `start`, counted from 1.
        stop: The offset of the first line to leave out, if any.
        head_size: So many bytes from the file's start are read first, for a table's header.
    """

    start: int
    first_number: int
    stop: int | None = None
    head_size: int = 0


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
    entries = [os.path.expanduser(pattern) for pattern in patterns]
    paths_of = {entry: _expand(entry) for entry in dict.fromkeys(entries)}
    _warn_of_repeats(paths_of)
    files = tuple(File.named(path, compression) for entry in entries for path in paths_of[entry])
    for file in files:
        if file.compression and os.path.isfile(file.path):
            file.warn_if_empty(os.path.getsize(file.path))
    return files


def list_files(files: Sequence[File]) -> str:
    """Name the first few files, for a message."""
    more = f" and {len(files) - 3} more files" if len(files) > 3 else ""
    return ", ".join(map(str, files[:3])) + more


def absolute_path(path: str) -> str:
    """Like `os.path.abspath`, but ".." leaves the folder that a symbolic link points to.

    That is how the system reads it. Links after the last ".." stay as they are.
    """
    if os.pardir not in path:
        return os.path.abspath(path)
    parts = Path(path).parts
    cut = max((index + 1 for index, part in enumerate(parts) if part == os.pardir), default=0)
    return os.path.join(os.path.realpath(Path(*parts[:cut])), *parts[cut:])


def is_pattern(path: str) -> bool:
    """Return True if `path` is a glob, and not the name of a local file that looks like one."""
    if is_url(path):
        return has_wildcards(path)
    return glob.escape(path) != path and not os.path.lexists(path)


def without_query(path: str) -> str:
    """Drop the "?options" of a URL, so that its suffix can be seen. A local path is unchanged."""
    return path.partition("?")[0] if is_url(path) else path


def _expand(entry: str) -> list[str]:
    """Return the paths that one entry of a list of files stands for."""
    if not is_pattern(entry):
        return [entry]
    if is_url(entry):
        try:
            paths = expand_url(entry)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DataError(f"{printable(entry)}: cannot be listed: {printable(error)}") from error
    else:
        paths = sorted(path for path in glob.glob(entry, recursive=True) if not os.path.isdir(path))
    if not paths:
        raise MissingFileError(f"{printable(entry)}: no file matches this pattern")
    return paths


def _warn_of_repeats(paths_of: dict[str, list[str]]) -> None:
    """Warn of the first file that two different entries match. An entry given twice is meant."""
    real_folder = cache(os.path.realpath)
    entry_of: dict[tuple[str, str], str] = {}
    for entry, paths in paths_of.items():
        for path in paths:
            folder, name = os.path.split(path)
            place = (folder if is_url(path) else real_folder(folder), name)
            if place in entry_of:
                warn(
                    f"{printable(path)}: is matched by both '{printable(entry_of[place])}' and "
                    f"'{printable(entry)}', and is read twice. Narrow one of them; to repeat "
                    "files on purpose, give the very same entry twice."
                )
                return
            entry_of[place] = entry


def _locate(path: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """Return the file system that holds `path`, and the path within it."""
    if is_url(path):
        return locate_url(path)
    return pyarrow.fs.LocalFileSystem(), absolute_path(path)
