"""UTF-8 text files as blocks of whole lines."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line
from tfseq.io.files import CutShortError, File

MAX_LINE_BYTES = 16 << 20

NEWLINE = ord("\n")

NOT_UTF8 = "invalid UTF-8; save the file as UTF-8, or set compression_type if it is compressed"

LONE_RETURNS = "the file has CRs but no line feed; save it with LF or CRLF line ends"

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class LineBlock:
    """Lines of valid UTF-8, each ending in a bare line feed."""

    path: str
    first_line: int
    data: bytes
    ends: Array  # where the line feeds are
    is_terminated: bool  # False if the file lacks the last of them

    def __len__(self) -> int:
        return len(self.ends)

    def error(self, index: int, problem: str) -> DataError:
        """The error for the block's line `index`."""
        return bad_line(self.path, self.first_line + index, problem)

    def lines(self) -> list[str]:
        """The lines as Python strings, without their ends."""
        return self.data.decode().split("\n")[:-1]

    def strings(self) -> Any:
        """The lines as an Arrow array, with their ends."""
        return cut_after(self.data, self.ends).view(pa.large_string())


def cut_after(data: Any, ends: Array) -> Any:
    """An Arrow array of the pieces of a buffer whose last bytes are at `ends`, uncopied."""
    offsets = np.zeros(len(ends) + 1, np.int64)
    np.add(ends, 1, out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)


def read_line_blocks(
    files: Iterable[File], max_line_bytes: int = MAX_LINE_BYTES, splits_at_returns: bool = False
) -> Iterator[LineBlock]:
    """The files' lines in order. Only LF and CRLF end a line; a byte-order mark is dropped.

    A file with only CRs for line ends is refused, unless the caller `splits_at_returns` itself.
    """
    for file in files:
        yield from _blocks_of(file, max_line_bytes, splits_at_returns)


def read_lines(file: File) -> Iterator[tuple[int, str]]:
    """Each line with its number, for files small enough to handle in Python."""
    for block in read_line_blocks([file]):
        yield from enumerate(block.lines(), block.first_line)


def read_chunks(file: File, size: int) -> Iterator[bytes]:
    """A text file's bytes. Damaged compression is an error that names about the line."""
    line = 1
    try:
        for chunk in file.chunks(size):
            line += chunk.count(b"\n") if file.compression else 0
            yield chunk
    except CutShortError as error:
        raise bad_line(file.path, line, f"{error.problem}, here or soon after") from error


def _blocks_of(file: File, max_line_bytes: int, splits_at_returns: bool) -> Iterator[LineBlock]:
    line = 1

    def block_of(data: bytes, is_terminated: bool) -> LineBlock:
        data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == NEWLINE)
        block = LineBlock(file.path, line, data, ends, is_terminated)
        _check(block, max_line_bytes)
        return block

    def refuse_lone_returns() -> None:
        if line == 1 and unfinished.count(b"\r") > 1 and not splits_at_returns:
            raise bad_line(file.path, line, LONE_RETURNS)

    unfinished = bytearray()
    for number, chunk in enumerate(read_chunks(file, _BLOCK_BYTES)):
        chunk = chunk if number else chunk.removeprefix(codecs.BOM_UTF8)
        if cut := chunk.rfind(b"\n") + 1:
            block = block_of(b"".join([unfinished, memoryview(chunk)[:cut]]), is_terminated=True)
            line += len(block)
            unfinished.clear()
            yield block
        unfinished += chunk[cut:]
        if len(unfinished) > max_line_bytes + len(b"\r"):
            refuse_lone_returns()
            raise bad_line(file.path, line, too_long_message(max_line_bytes))
    if unfinished:
        refuse_lone_returns()
        yield block_of(bytes(unfinished) + b"\n", is_terminated=False)


def _check(block: LineBlock, max_line_bytes: int) -> None:
    too_long = np.diff(block.ends, prepend=-1) - 1 > max_line_bytes
    if too_long.any():
        raise block.error(int(too_long.argmax()), too_long_message(max_line_bytes))
    try:
        cut_after(block.data, block.ends[-1:]).view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        _find_bad_utf8(block)


def _find_bad_utf8(block: LineBlock) -> None:
    """Arrow checks faster, but only Python says where."""
    try:
        block.data.decode()
    except UnicodeDecodeError as error:
        raise block.error(int(np.searchsorted(block.ends, error.start)), NOT_UTF8) from None


def too_long_message(max_line_bytes: int) -> str:
    """What to say of a line over the limit."""
    return f"the line is longer than {max_line_bytes} bytes (a dataset's max_line_bytes sets this)"
