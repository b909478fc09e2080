"""Reading UTF-8 text files in blocks of whole lines."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line
from tfseq.io.files import CutShortError, File, FilePart
from tfseq.warning_log import warn

MAX_LINE_BYTES = 16 << 20
NEWLINE = ord("\n")

NOT_UTF8 = "invalid UTF-8; save the file as UTF-8, or set compression_type if it is compressed"
LONE_RETURNS = "the file has CRs but no line feed; save it with LF or CRLF line ends"

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class LineBlock:
    """Consecutive lines of one file. They are valid UTF-8, and each ends in a bare line feed."""

    path: str
    first_line: int  # counted from 1
    data: bytes
    ends: Array  # the offsets of the line feeds in `data`
    is_terminated: bool  # False if the last line feed was added because the file lacks it
    stop: int = 0  # the offset in the decompressed file at which the next line starts

    def __len__(self) -> int:
        return len(self.ends)

    def error(self, index: int, problem: str) -> DataError:
        """Return the error for the line at `index` in this block."""
        return bad_line(self.path, self.first_line + index, problem)

    def part(self, start: int, stop: int) -> "LineBlock":
        """Return some of the lines, and at least one."""
        first_byte = int(self.ends[start - 1]) + 1 if start else 0
        return LineBlock(
            self.path,
            self.first_line + start,
            self.data[first_byte : self.ends[stop - 1] + 1],
            self.ends[start:stop] - first_byte,
            self.is_terminated or stop < len(self),
        )

    def lines(self) -> list[str]:
        """Return the lines as Python strings, without their line feeds."""
        return self.data.decode().split("\n")[:-1]

    def strings(self) -> pa.Array:
        """Return the lines as Arrow's large strings, with their line feeds."""
        return cut_after(self.data, self.ends).view(pa.large_string())


def read_line_blocks(
    files: Iterable[File], max_line_bytes: int = MAX_LINE_BYTES, splits_at_returns: bool = False
) -> Iterator[LineBlock]:
    """Yield the files' lines in order. Only LF and CRLF end a line; a byte-order mark is dropped.

    A file whose lines all end in a lone CR would be read as one line, so it is refused, unless
    the caller `splits_at_returns` itself.
    """
    for file in files:
        part = file if isinstance(file, FilePart) else _from_start(file)
        if part.head_size:
            head = _from_start(file, stop=part.head_size)
            yield from _blocks_of(head, max_line_bytes, splits_at_returns)
        yield from _blocks_of(part, max_line_bytes, splits_at_returns)


def read_lines(file: File) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text, for files that are small enough to handle in Python."""
    for block in read_line_blocks([file]):
        yield from enumerate(block.lines(), block.first_line)


def read_chunks(file: File, size: int) -> Iterator[bytes]:
    """Yield a text file's bytes. If its compression is damaged, the error says near which line."""
    line = 1
    try:
        for chunk in file.chunks(size):
            if file.compression:
                line += chunk.count(b"\n")
            yield chunk
    except CutShortError as error:
        raise bad_line(file.path, line, f"{error.problem}, here or soon after") from error


def read_part(part: FilePart, size: int) -> Iterator[bytes]:
    """Yield the bytes from `part.start` to `part.stop`, about `size` at a time."""
    if part.start and not part.compression:
        with part.open_seekable() as content:
            stop = content.size() if part.stop is None else part.stop
            for offset in range(part.start, stop, size):
                yield content.read_at(min(size, stop - offset), offset)
        return
    offset = 0  # a compressed file can only be read from its start
    for chunk in read_chunks(part, size):
        wanted = slice(
            max(part.start - offset, 0), None if part.stop is None else part.stop - offset
        )
        if piece := chunk[wanted]:
            yield piece
        offset += len(chunk)
        if part.stop is not None and offset >= part.stop:
            return


def cut_after(data: bytes | Array, ends: Array) -> pa.Array:
    """Cut `data` after each offset in `ends`, into an Arrow binary array that shares its memory."""
    offsets = np.zeros(len(ends) + 1, np.int64)
    np.add(ends, 1, out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)


def too_long_message(max_line_bytes: int) -> str:
    """Return what an error says of a line that is over the limit."""
    return f"the line is longer than {max_line_bytes} bytes (a dataset's max_line_bytes sets this)"


def warn_of_nul(file: File, place: str) -> None:
    """Warn that a text file holds a NUL byte. It is valid UTF-8, but hardly ever meant."""
    warn(
        f"{file}, {place}: holds a NUL byte, which is read as text. The file may be UTF-16, or a "
        "crash may have zeroed a part of it. Save it as UTF-8, or remove them with tr -d '\\0'."
    )


def _from_start(file: File, stop: int | None = None) -> FilePart:
    return FilePart(file.path, file.compression, start=0, first_number=1, stop=stop)


def _blocks_of(file: FilePart, max_line_bytes: int, splits_at_returns: bool) -> Iterator[LineBlock]:
    unfinished = bytearray()  # what has been read since the last line feed
    line = file.first_number  # the number of that line
    bytes_done = file.start
    has_nul = False

    def checked_block(data: bytes, stop: int, is_terminated: bool) -> LineBlock:
        nonlocal has_nul
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == NEWLINE)
        block = LineBlock(file.path, line, data, ends, is_terminated, stop)
        _check_lines(block, max_line_bytes)
        if not has_nul and (offset := data.find(b"\0")) >= 0:
            has_nul = True
            warn_of_nul(file, f"line {line + np.searchsorted(ends, offset)}")
        return block

    def refuse_lone_returns() -> None:
        if line == 1 and unfinished.count(b"\r") > 1 and not splits_at_returns:
            raise bad_line(file.path, line, LONE_RETURNS)

    for raw_chunk in read_part(file, _BLOCK_BYTES):
        chunk = raw_chunk if bytes_done else raw_chunk.removeprefix(codecs.BOM_UTF8)
        bytes_done += len(raw_chunk)
        whole_size = chunk.rfind(b"\n") + 1
        if whole_size:
            data = b"".join([unfinished, memoryview(chunk)[:whole_size]])
            block = checked_block(data, bytes_done - len(chunk) + whole_size, is_terminated=True)
            line += len(block)
            unfinished.clear()
            yield block
        unfinished += chunk[whole_size:]
        if len(unfinished) > max_line_bytes + len(b"\r"):
            refuse_lone_returns()
            raise bad_line(file.path, line, too_long_message(max_line_bytes))
    if unfinished:
        refuse_lone_returns()
        yield checked_block(bytes(unfinished) + b"\n", bytes_done, is_terminated=False)


def _check_lines(block: LineBlock, max_line_bytes: int) -> None:
    """Refuse a line that is too long or is not UTF-8."""
    is_too_long = np.diff(block.ends, prepend=-1) - 1 > max_line_bytes
    if is_too_long.any():
        raise block.error(int(is_too_long.argmax()), too_long_message(max_line_bytes))
    try:
        cut_after(block.data, block.ends[-1:]).view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        try:  # Arrow checks faster, but only Python says where the fault is
            block.data.decode()
        except UnicodeDecodeError as error:
            raise block.error(int(np.searchsorted(block.ends, error.start)), NOT_UTF8) from None
