"""Cutting lines of the CNTK Text Format into ids, fields and words, a block at a time."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.formats.lines import LineBlock


class Fields:
    """The fields of a block. Each runs from a pipe to the next pipe or the end of its line.

    Words are numbered through the block. Comments are kept apart from the other fields.
    """

    def __init__(self, block: LineBlock) -> None:
        self.block, self._buffer = block, pa.py_buffer(block.data)
        content = self.content = np.frombuffer(block.data, np.uint8)
        is_gap = content == ord("|")
        pipes = np.flatnonzero(is_gap)
        for blank in b" \t\n":
            is_gap |= content == blank
        edges = np.flatnonzero(np.diff(is_gap, prepend=True))
        self.starts, self.ends = edges[0::2].copy(), edges[1::2].copy()

        line = np.searchsorted(block.ends, pipes)
        stops = np.minimum(np.append(pipes[1:], len(content)), block.ends[line])
        is_comment = content[pipes + 1] == ord("#")
        self._comments = line[is_comment], pipes[is_comment] + 2, stops[is_comment]
        self.line, opens = line[~is_comment], pipes[~is_comment]
        self.is_named = ~is_gap[opens + 1]
        self.first = np.searchsorted(self.starts, opens) + self.is_named  # the first value's word
        self.count = np.searchsorted(self.starts, stops[~is_comment]) - self.first
        name_ends = np.append(0, self.ends)[self.first]
        self.names = self.texts(opens + 1, np.where(self.is_named, name_ends, opens + 1))

        # What comes before a line's first pipe, without the blanks around it.
        line_starts = np.append(0, block.ends[:-1] + 1)
        heads = np.append(pipes, len(content))[np.searchsorted(pipes, line_starts)]
        self.has_pipe = heads < block.ends
        self.heads = pc.ascii_trim(self.texts(line_starts, np.minimum(heads, block.ends)), " \t")

    def texts(self, starts: Array, ends: Array) -> Any:
        """An Arrow array of the text in these ranges, which rise and do not overlap."""
        offsets = np.full(2 * len(starts) + 1, len(self.content), np.int64)
        offsets[:-1:2], offsets[1::2] = starts, ends
        with_gaps = pa.LargeStringArray.from_buffers(
            len(offsets) - 1, pa.py_buffer(offsets), self._buffer
        )
        return pc.take(with_gaps, np.arange(0, len(with_gaps), 2), boundscheck=False)

    def word(self, number: int) -> str:
        """One word, for a message."""
        return self.block.data[self.starts[number] : self.ends[number]].decode()

    def comments(self) -> list[tuple[int, str]]:
        """Each comment that says something, with its line in the block."""
        found: list[tuple[int, list[str]]] = []
        last_stop = -1
        for line, start, stop in np.column_stack(self._comments).tolist():
            if start - len("|#") != last_stop:  # otherwise this is a pipe inside a comment
                found.append((line, []))
            found[-1][1].append(self.block.data[start:stop].decode())
            last_stop = stop
        return [(line, text) for line, parts in found if (text := "|".join(parts).strip(" \t"))]
