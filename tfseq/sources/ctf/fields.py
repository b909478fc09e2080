"""Cutting lines of the CNTK Text Format into ids, fields and words, a block at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.errors import quoted
from tfseq.io.lines import LineBlock
from tfseq.sources.scalars.numbers import PATTERNS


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


@dataclass(frozen=True)
class CtfStream:
    """How to read a stream. `alias` is its name in the file."""

    alias: str
    dim: int
    sparse: bool = False
    as_ids: bool = False
    dtype: str = "float32"
    pads: bool = True  # whether a dense sample may be short

    @property
    def stays_sparse(self) -> bool:
        """Whether its samples come as indices and values."""
        return self.sparse and not self.as_ids


@dataclass(frozen=True)
class Samples:
    """A stream's samples: rows of `values`, or if sparse `counts` entries each, by rising index."""

    lines: Array
    values: Array
    counts: Array
    indices: Array


class SampleParser:
    """Parses the `chosen` fields. Faulty ones are left out."""

    def __init__(self, fields: Fields, chosen: Array, stream: CtfStream, most_faults: int) -> None:
        self._fields, self._stream, self._most_faults = fields, stream, most_faults
        self._lines, self._counts = fields.line[chosen], fields.count[chosen]
        self._firsts = fields.first[chosen]
        self._sample, self._place = expand_runs(self._counts)
        self._words = self._firsts[self._sample] + self._place
        self._is_bad = np.zeros(len(chosen), bool)
        self.faults: list[tuple[int, str]] = []  # the first ones of each kind, by line in the block

    def padding(self) -> Array:
        """The zeros that each sample has to be filled with."""
        is_filled = not (self._stream.sparse or self._stream.as_ids) and self._stream.pads
        return np.maximum(self._stream.dim - self._counts, 0) * is_filled

    def parse(self) -> Samples:
        """The samples that have no fault."""
        stream = self._stream
        self._refuse(np.diff(self._lines, prepend=-1) == 0, "is on the line twice")
        sample, indices, values = self._pairs() if stream.sparse else self._dense()
        if stream.as_ids:
            sample, indices, values = (own[values != 0] for own in (sample, indices, values))
            is_bad = np.bincount(sample, minlength=len(self._lines)) != 1
            is_bad[sample[values != 1]] = True
            self._refuse(is_bad, "is not one-hot, which 'as_ids' needs")
        is_good = ~self._is_bad
        if not is_good.all():
            is_kept = is_good[sample]
            sample = (np.cumsum(is_good) - 1)[sample[is_kept]]
            indices, values = indices[is_kept], values[is_kept]
        lines, none = self._lines[is_good], np.zeros(0, np.int32)
        if stream.as_ids:
            return Samples(lines, indices.astype(np.int32), none, none)
        if stream.sparse:
            counts = np.bincount(sample, minlength=len(lines))
            return Samples(lines, values, counts.astype(np.int32), indices.astype(np.int32))
        if len(values) < len(lines) * stream.dim:
            given, values = values, np.zeros(len(lines) * stream.dim, values.dtype)
            values[sample * stream.dim + indices] = given
        return Samples(lines, values.reshape(len(lines), stream.dim), none, none)

    def _dense(self) -> tuple[Array, Array, Array]:
        fields, dim = self._fields, self._stream.dim
        texts = fields.texts(fields.starts[self._words], fields.ends[self._words])
        values, is_bad = _numbers(texts, self._stream.dtype)
        if is_bad.any():
            is_pair = is_bad & np.asarray(pc.match_substring_regex(texts, "^[0-9]+:"))
            self._refuse_words(is_pair, "is sparse; give the stream a 'dim' and set its 'sparse'")
            self._refuse_words(is_bad, "is not a number such as 1.5")
        self._refuse(self._counts > dim, f"has {{count}} values, but its dim is {dim}")
        if not self._stream.pads:
            problem = f"has {{count}} values, but {dim} at first; with a 'dim', zeros fill it up"
            self._refuse(self._counts < dim, problem)
        return self._sample, self._place, values

    def _pairs(self) -> tuple[Array, Array, Array]:
        """The entries by sample and index. Those of one index are added up."""
        fields, dim = self._fields, self._stream.dim
        starts, ends = fields.starts[self._words], fields.ends[self._words]
        colons = np.append(np.flatnonzero(fields.content == ord(":")), len(fields.content))
        cuts = np.minimum(colons[np.searchsorted(colons, starts)], ends)
        texts = fields.texts(starts, cuts)
        is_index = np.asarray(pc.ascii_is_decimal(texts))
        indices, _ = _numbers(texts, "float64")  # which no number of digits overflows
        values, is_bad = _numbers(
            fields.texts(np.minimum(cuts + 1, ends), ends), self._stream.dtype
        )
        self._refuse_words(is_bad | ~is_index, "is not index:value, such as 12:1.5")
        self._refuse_words(indices >= dim, f"has an index that is not below the dim, {dim}")
        indices = np.where(is_index & (indices < dim), indices, 0).astype(np.int64)
        cells = self._sample * dim + indices
        if (np.diff(cells) > 0).all():
            return self._sample, indices, values
        order = np.argsort(cells, kind="stable")
        firsts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(values[order], firsts)
        return self._sample[order[firsts]], indices[order[firsts]], sums

    def _refuse_words(self, is_bad: Array, problem: str) -> None:
        if is_bad.any():
            bad = np.flatnonzero(is_bad)
            firsts = offsets_of(np.bincount(self._sample[bad], minlength=len(self._lines)))
            for sample in self._newly_bad(np.diff(firsts) > 0):
                word = self._fields.word(self._words[bad[firsts[sample]]])
                self._note(sample, f"holds {quoted(word)}, which {problem}")

    def _refuse(self, is_bad: Array, problem: str) -> None:
        for sample in self._newly_bad(is_bad):
            self._note(sample, problem.format(count=self._counts[sample]))

    def _newly_bad(self, is_bad: Array) -> list[int]:
        samples = np.flatnonzero(is_bad & ~self._is_bad)
        self._is_bad[samples] = True
        return samples[: self._most_faults].tolist()

    def _note(self, sample: int, problem: str) -> None:
        self.faults.append((int(self._lines[sample]), f"{quoted(self._stream.alias)} {problem}"))


def _numbers(texts: Any, dtype: str) -> tuple[Array, Array]:
    """The numbers, and which of the texts are none."""
    try:
        return np.asarray(pc.cast(texts, dtype)), np.zeros(len(texts), bool)
    except pa.ArrowInvalid:  # which does not say where; older versions also refuse a plus sign
        is_number = pc.match_substring_regex(texts, PATTERNS["float32"])
        usable = pc.if_else(is_number, pc.ascii_ltrim(texts, "+"), "0")
        return np.asarray(pc.cast(usable, dtype)), ~np.asarray(is_number)
