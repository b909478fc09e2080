"""Writing a file so that readers see the old one or the new one, and never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from tfseq.errors import DataError, printable
from tfseq.io.files import File, is_url

_NOT_WRITTEN = "cannot be written"


@contextmanager
def naming_write_errors(path: str | Path) -> Iterator[None]:
    """Put the file's name before a failure to write it. The error keeps its class and errno."""
    try:
        yield
    except OSError as error:
        # The block may also read its input, or write a second file.
        other_file = error.filename and not str(error.filename).startswith(str(path))
        if isinstance(error, DataError) or other_file or _NOT_WRITTEN in str(error):
            raise
        cause = os.strerror(error.errno) if error.errno else printable(error)
        named = type(error)(f"{printable(path)}: {_NOT_WRITTEN}: {cause}")
        named.errno = error.errno
        raise named from error


@contextmanager
def replacing_path(
    path: Path, durable: bool = False, *, temporary: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path to write, which is renamed to `path` unless the block fails.

    Args:
        path: The local file to create or replace.
        durable: If true, the content is synced to the disk before the rename, so that a power
            cut cannot leave a part of it under `path`.
        temporary: The path to yield, in the folder of `path`. By default it is `path` plus
            ".unfinished". That name is fixed, so what a killed process leaves is reused by the
            next write, but only one process may write `path` at a time.
    """
    if temporary is None:
        temporary = Path(f"{path}.unfinished")
    try:
        with naming_write_errors(path):
            yield temporary
            if durable:
                with temporary.open("r+b") as written:
                    os.fsync(written.fileno())
            temporary.replace(path)
    except BaseException:
        with suppress(OSError):  # it may never have been made, and the first error says why
            temporary.unlink()
        raise


@contextmanager
def replacing(file: File) -> Iterator[pa.NativeFile]:
    """Yield a stream that writes `file`, compressed as its `compression` says.

    A local file appears only once it is whole, even if several processes write it at once.
    A URL, a pipe or a device cannot be renamed into place, so it is written directly.
    """
    if is_url(file.path) or (os.path.exists(file.path) and not os.path.isfile(file.path)):
        with naming_write_errors(file.path), file.create() as out:
            yield out
        return
    path = Path(os.path.realpath(file.path))  # a symbolic link stays, and its target is replaced
    unshared = Path(f"{path}.{uuid.uuid4().hex}.unfinished")
    with (
        replacing_path(path, temporary=unshared) as temporary,
        File(str(temporary), file.compression).create() as out,
    ):
        yield out


def write_whole(file: File, content: bytes) -> None:
    """Save a small file that other processes may be reading, and make its folder."""
    try:
        if not is_url(file.path):
            Path(file.path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as out:
            out.write(content)
    except OSError as error:
        cause = printable(error.__cause__ or error)
        raise DataError(f"{file}: {_NOT_WRITTEN}: {cause}") from error
