"""Counting the examples in a piece of a file, and finding places at which reading can begin.

A survey parses as little as it can, so it is much quicker than preparing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.errors import DataError
from tfseq.io.files import File, FilePart
from tfseq.io.lines import NEWLINE, LineBlock, read_line_blocks
from tfseq.sources.tables.cells import TableFormat, is_empty
from tfseq.sources.tables.delimited import count_delimited
from tfseq.sources.tables.json_files import holds_array
from tfseq.sources.tables.origins import Lines, TableColumn
from tfseq.sources.tables.readers import read_table
from tfseq.warning_log import collecting

# Formats of a dataset without a `column`, beside those of tables.
_LINES = "lines"
_KEYED_LINES = "keyed lines"

_BY_LINE = (_LINES, _KEYED_LINES, "jsonl", "json")
_DELIMITED = ("csv", "tsv")

_SEARCH_BYTES = 64 << 10
_SCAN_BYTES = 1 << 20


class Stretch(NamedTuple):
    """Consecutive examples of a file, at whose start reading can begin."""

    start: int  # as in `FilePart`
    numbers: int  # the lines or rows that it takes up
    examples: int
    size: int  # in decompressed bytes


@dataclass(frozen=True)
class Piece:
    """What one task surveys: the lines that start in a range of bytes, or else the whole file."""

    file: File
    table_format: TableFormat
    columns: tuple[str, ...]
    byte_range: range | None = None

    @property
    def has_header(self) -> bool:
        """True if the file's first stretch is needed to read any other."""
        return self.table_format.name in _DELIMITED

    def survey(self) -> list[Stretch]:
        """Return the piece's stretches. Those of all pieces, end to end, cover the file."""
        with collecting(passes_on=False):  # preparing gives the same warnings, with true lines
            if _is_read_by_line(self.file, self.table_format):
                return self._of_lines()
            if self.has_header:
                return self._of_delimited()
            return self._of_row_groups() or self._of_any_table()

    def _of_lines(self) -> list[Stretch]:
        start, stop = 0, None
        if self.byte_range is not None:
            start = _next_line_start(self.file, self.byte_range.start, self.byte_range.stop)
            if start >= self.byte_range.stop:
                return []
            longest_line = self.table_format.max_line_bytes + len(b"\r\n")
            limit = self.byte_range.stop + longest_line + 1
            stop = _next_line_start(self.file, self.byte_range.stop, limit)
        # The true number of the first line is not known yet.
        part = FilePart(
            self.file.path, self.file.compression, start=start, stop=stop, first_number=start + 1
        )
        stretches = []
        try:
            for block in read_line_blocks([part], self.table_format.max_line_bytes):
                stretches.append(Stretch(start, len(block), self._count(block), block.stop - start))
                start = block.stop
        except DataError:
            for _ in read_line_blocks([self.file], self.table_format.max_line_bytes):
                pass  # read from its start, the file fails with the true number
            raise
        return stretches

    def _count(self, block: LineBlock) -> int:
        """Count a block's examples. What is blank, and so is none, depends on the format."""
        if self.table_format.name == _LINES:
            return len(block)
        is_keyed = self.table_format.name == _KEYED_LINES
        trim = pc.utf8_trim_whitespace if is_keyed else pc.ascii_trim_whitespace
        return int(np.count_nonzero(~is_empty(trim(block.strings()))))

    def _of_delimited(self) -> list[Stretch]:
        """A quoted cell may hold line feeds, so only reading from the start shows the rows."""
        lines, counts = [1], [0]
        for count, next_line in count_delimited(self.file, self.table_format, self.columns):
            counts[-1] += count
            if next_line is not None:
                lines.append(next_line)
                counts.append(0)
        offsets = _offsets_of_lines(self.file, lines)
        line_counts = np.diff(lines, append=lines[-1]).tolist()
        return [
            Stretch(start, line_count, count, stop - start)
            for (start, stop), line_count, count in zip(
                pairwise(offsets), line_counts, counts, strict=True
            )
        ]

    def _of_row_groups(self) -> list[Stretch]:
        """Return the row groups of a Parquet file. Any other, or a damaged one, has none."""
        if self.table_format.name != "parquet" or self.file.compression:
            return []
        import pyarrow.parquet

        with self.file.open_seekable() as content:
            try:
                metadata = pyarrow.parquet.read_metadata(content)
            except (pa.ArrowException, OSError):
                return []
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return [
            Stretch(index, group.num_rows, group.num_rows, group.total_byte_size)
            for index, group in enumerate(groups)
        ]

    def _of_any_table(self) -> list[Stretch]:
        blocks = read_table([self.file], self.table_format, self.columns)
        count = sum(len(rows[self.columns[0]].places.numbers) for rows in blocks)
        return [Stretch(0, count, count, self.file.stamp().size)]


def pieces_of(origin: Lines | TableColumn, file: File, size: int, piece_size: int) -> list[Piece]:
    """Divide one of the origin's files, which has `size` bytes, among tasks."""
    columns: tuple[str, ...] = ()
    if isinstance(origin, Lines):
        name = _KEYED_LINES if origin.is_keyed else _LINES
        table_format = TableFormat(name, origin.max_line_bytes)
    else:
        table_format, columns = origin.table_format, origin.columns
    if size <= piece_size or file.compression or not _is_read_by_line(file, table_format):
        return [Piece(file, table_format, columns)]
    bounds = [*range(0, size, piece_size), size]
    return [Piece(file, table_format, columns, range(*pair)) for pair in pairwise(bounds)]


def _is_read_by_line(file: File, table_format: TableFormat) -> bool:
    name = table_format.name
    return name in _BY_LINE and not (name == "json" and holds_array(file))


def _next_line_start(file: File, offset: int, limit: int) -> int:
    """Return where the first line starts from `offset` on, but at most `limit` or the end."""
    if offset == 0:
        return 0
    with file.open_seekable() as content:
        limit = min(limit, content.size())
        for start in range(offset - 1, limit, _SEARCH_BYTES):
            found = content.read_at(min(_SEARCH_BYTES, limit - start), start).find(b"\n")
            if found >= 0:
                return start + found + 1
    return limit


def _offsets_of_lines(file: File, lines: Sequence[int]) -> list[int]:
    """Return the offset of each of these lines, which are in rising order, and the file's size."""
    line_feeds_before = np.array(lines) - 1
    offsets = [0] * int(np.count_nonzero(line_feeds_before == 0))
    size = line_feeds = 0
    for chunk in file.chunks(_SCAN_BYTES):
        ends = np.flatnonzero(np.frombuffer(chunk, np.uint8) == NEWLINE)
        found = np.searchsorted(line_feeds_before, line_feeds + len(ends), "right")
        places = line_feeds_before[len(offsets) : found] - line_feeds - 1
        offsets += (size + ends[places] + 1).tolist()
        size += len(chunk)
        line_feeds += len(ends)
    return offsets + [size] * (len(lines) + 1 - len(offsets))  # the last line may lack its end
