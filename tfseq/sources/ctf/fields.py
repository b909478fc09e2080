"""Cutting a block of CTF lines into fields, and parsing the fields of a stream into samples.

Each step works on the whole block at once, in NumPy or Arrow. Lines count from 0 in the block.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, expand_runs
from tfseq.errors import quoted
from tfseq.io.lines import LineBlock
from tfseq.sources.scalars.numbers import PATTERNS

EMPTY = np.zeros(0, np.int32)


class Fields:
    """The fields of a block. Each runs from a pipe to the next pipe or to the end of its line.

    A word is a run of bytes without a blank or a pipe. Words are numbered through the block.
    Comments do not count as fields here; `comments` returns them.

    Attributes:
        content: The bytes of the block.
        word_starts: For each word, its first byte.
        word_ends: For each word, the byte after its last.
        line: For each field, its line.
        is_named: For each field, whether a word follows the pipe at once.
        names: For each field, that word or "".
        first_word: For each field, the word that is its first value.
        count: For each field, its number of values.
        has_pipe: For each line, whether it has a pipe.
        heads: For each line, the text before its first pipe, without the blanks around it.
    """

    def __init__(self, block: LineBlock) -> None:
        self.block = block
        content = self.content = np.frombuffer(block.data, np.uint8)
        is_gap = content == ord("|")
        pipes = np.flatnonzero(is_gap)
        for blank in b" \t\n":
            is_gap |= content == blank
        edges = np.flatnonzero(np.diff(is_gap, prepend=True))
        self.word_starts, self.word_ends = edges[0::2].copy(), edges[1::2].copy()

        line = np.searchsorted(block.ends, pipes)
        stops = np.minimum(np.append(pipes[1:], len(content)), block.ends[line])
        is_comment = content[pipes + 1] == ord("#")
        self._comments = line[is_comment], pipes[is_comment], stops[is_comment]
        self.line = line[~is_comment]
        starts = pipes[~is_comment] + 1
        self.is_named = ~is_gap[starts]
        # The values begin one word later in a field that has a name.
        self.first_word = np.searchsorted(self.word_starts, starts) + self.is_named
        self.count = np.searchsorted(self.word_starts, stops[~is_comment]) - self.first_word
        name_ends = np.append(0, self.word_ends)[self.first_word]
        self.names = self.texts(starts, np.where(self.is_named, name_ends, starts))

        line_starts = np.append(0, block.ends[:-1] + 1)
        next_pipes = np.append(pipes, len(content))[np.searchsorted(pipes, line_starts)]
        self.has_pipe = next_pipes < block.ends
        heads = self.texts(line_starts, np.minimum(next_pipes, block.ends))
        self.heads = pc.ascii_trim(heads, " \t")

    def texts(self, starts: Array, ends: Array) -> pa.Array:
        """Return the text in each range of bytes. The ranges must rise and not overlap."""
        # Arrow's strings lie end to end, so the gaps become strings too, and are then dropped.
        offsets = np.full(2 * len(starts) + 1, len(self.content), np.int64)
        offsets[:-1:2], offsets[1::2] = starts, ends
        buffers = pa.py_buffer(offsets), pa.py_buffer(self.block.data)
        with_gaps = pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)
        return pc.take(with_gaps, np.arange(0, len(with_gaps), 2), boundscheck=False)

    def word(self, number: int) -> str:
        """Return the text of one word."""
        return self.block.data[self.word_starts[number] : self.word_ends[number]].decode()

    def comments(self) -> list[tuple[int, str]]:
        """Return the line and the text of each comment that is not blank."""
        found: list[tuple[int, list[str]]] = []
        last_stop = -1
        for line, pipe, stop in np.column_stack(self._comments).tolist():
            if pipe != last_stop:  # inside a comment, "|#" stands for a pipe and starts no new one
                found.append((line, []))
            found[-1][1].append(self.block.data[pipe + len("|#") : stop].decode())
            last_stop = stop
        return [(line, text) for line, parts in found if (text := "|".join(parts).strip(" \t"))]


@dataclass(frozen=True)
class CtfStream:
    """How to read one stream."""

    alias: str  # its name in the files
    dim: int
    sparse: bool = False  # True if the files have index:value pairs
    as_ids: bool = False  # True if each sample is one-hot, and only its index is kept
    dtype: str = "float32"
    pads: bool = True  # True if a short dense sample is filled with zeros, and is no fault

    @property
    def stays_sparse(self) -> bool:
        """True if the parsed samples are indices and values, and not ids or dense rows."""
        return self.sparse and not self.as_ids


@dataclass(frozen=True)
class Samples:
    """The samples of one stream in one block.

    Usually `values` has a row or an id for each sample, and `counts` and `indices` are empty. If
    the stream stays sparse, sample i has `counts[i]` of the `indices` and `values`, in the order
    of their indices.
    """

    lines: Array
    values: Array
    counts: Array
    indices: Array


class SampleParser:
    """Parses the `chosen` fields as the samples of a stream, and leaves out the faulty ones.

    On the way, the values are *entries*: three arrays of each value's sample, index and number.

    Attributes:
        faults: The line and the problem of the faulty samples, up to `max_faults` of each kind.
    """

    def __init__(self, fields: Fields, chosen: Array, stream: CtfStream, max_faults: int) -> None:
        self._fields, self._stream, self._max_faults = fields, stream, max_faults
        # These have an element for each sample.
        self._lines, self._counts = fields.line[chosen], fields.count[chosen]
        self._is_bad = np.zeros(len(chosen), bool)
        # These have an element for each value.
        self._sample_of, self._place_in_sample = expand_runs(self._counts)
        self._words = fields.first_word[chosen][self._sample_of] + self._place_in_sample
        self.faults: list[tuple[int, str]] = []

    def padding(self) -> Array:
        """Return the number of zeros that each sample would be filled with."""
        if self._stream.sparse or self._stream.as_ids or not self._stream.pads:
            return np.zeros_like(self._counts)
        return np.maximum(self._stream.dim - self._counts, 0)

    def parse(self) -> Samples:
        """Return the samples that have no fault."""
        stream = self._stream
        self._refuse(np.diff(self._lines, prepend=-1) == 0, "is on the line twice")
        sample, indices, values = self._sparse_entries() if stream.sparse else self._dense_entries()
        if stream.as_ids:
            is_set = values != 0
            sample, indices, values = sample[is_set], indices[is_set], values[is_set]
            is_bad = np.bincount(sample, minlength=len(self._lines)) != 1
            is_bad[sample[values != 1]] = True
            self._refuse(is_bad, "is not one-hot, which 'as_ids' needs")

        is_good = ~self._is_bad
        if not is_good.all():  # drop the entries of bad samples, and number the others anew
            is_kept = is_good[sample]
            sample = (np.cumsum(is_good) - 1)[sample[is_kept]]
            indices, values = indices[is_kept], values[is_kept]
        lines = self._lines[is_good]

        if stream.as_ids:
            return Samples(lines, indices.astype(np.int32), EMPTY, EMPTY)
        if stream.sparse:
            counts = np.bincount(sample, minlength=len(lines))
            return Samples(lines, values, counts.astype(np.int32), indices.astype(np.int32))
        if len(values) < len(lines) * stream.dim:
            padded = np.zeros(len(lines) * stream.dim, values.dtype)
            padded[sample * stream.dim + indices] = values
            values = padded
        return Samples(lines, values.reshape(len(lines), stream.dim), EMPTY, EMPTY)

    def _dense_entries(self) -> tuple[Array, Array, Array]:
        fields, dim = self._fields, self._stream.dim
        texts = fields.texts(fields.word_starts[self._words], fields.word_ends[self._words])
        values, is_bad = _numbers(texts, self._stream.dtype)
        if is_bad.any():
            is_pair = is_bad & np.asarray(pc.match_substring_regex(texts, "^[0-9]+:"))
            self._refuse_words(is_pair, "is sparse; give the stream a 'dim' and set its 'sparse'")
            self._refuse_words(is_bad, "is not a number such as 1.5")
        self._refuse(self._counts > dim, f"has {{count}} values, but its dim is {dim}")
        if not self._stream.pads:
            problem = f"has {{count}} values, but {dim} at first; with a 'dim', zeros fill it up"
            self._refuse(self._counts < dim, problem)
        return self._sample_of, self._place_in_sample, values

    def _sparse_entries(self) -> tuple[Array, Array, Array]:
        """Return the entries sorted by sample and index. Values of one index are added up."""
        fields, dim = self._fields, self._stream.dim
        starts, ends = fields.word_starts[self._words], fields.word_ends[self._words]
        colons = np.append(np.flatnonzero(fields.content == ord(":")), len(fields.content))
        index_ends = np.minimum(colons[np.searchsorted(colons, starts)], ends)
        index_texts = fields.texts(starts, index_ends)
        value_texts = fields.texts(np.minimum(index_ends + 1, ends), ends)
        is_index = np.asarray(pc.ascii_is_decimal(index_texts))
        indices, _ = _numbers(index_texts, "float64")  # an integer type could overflow
        values, is_bad = _numbers(value_texts, self._stream.dtype)
        self._refuse_words(is_bad | ~is_index, "is not index:value, such as 12:1.5")
        self._refuse_words(indices >= dim, f"has an index that is not below the dim, {dim}")
        indices = np.where(is_index & (indices < dim), indices, 0).astype(np.int64)

        cells = self._sample_of * dim + indices
        if (np.diff(cells) > 0).all():  # the usual case: sorted already, and no index twice
            return self._sample_of, indices, values
        order = np.argsort(cells, kind="stable")
        firsts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(values[order], firsts)
        return self._sample_of[order[firsts]], indices[order[firsts]], sums

    def _refuse(self, is_bad: Array, problem: str) -> None:
        """Refuse some samples. In `problem`, {count} stands for a sample's number of values."""
        for sample in self._mark_bad(np.flatnonzero(is_bad)):
            self._note(sample, problem.format(count=self._counts[sample]))

    def _refuse_words(self, is_bad: Array, problem: str) -> None:
        """Refuse the samples that hold a bad value, and quote the first such value of each."""
        bad_samples = self._sample_of[is_bad]  # sorted, with a repeat for each further bad value
        bad_words = self._words[is_bad]
        for sample in self._mark_bad(np.unique(bad_samples)):
            word = self._fields.word(bad_words[np.searchsorted(bad_samples, sample)])
            self._note(sample, f"holds {quoted(word)}, which {problem}")

    def _mark_bad(self, samples: Array) -> list[int]:
        """Mark the samples, and return those to report: the first that had no fault before."""
        samples = samples[~self._is_bad[samples]]
        self._is_bad[samples] = True
        return samples[: self._max_faults].tolist()

    def _note(self, sample: int, problem: str) -> None:
        self.faults.append((int(self._lines[sample]), f"{quoted(self._stream.alias)} {problem}"))


def _numbers(texts: pa.Array, dtype: str) -> tuple[Array, Array]:
    """Return the texts as numbers, and a mask of those that are no number and so became 0."""
    try:
        return np.asarray(pc.cast(texts, dtype)), np.zeros(len(texts), bool)
    except pa.ArrowInvalid:  # Arrow does not say where, and older versions refuse a plus sign too
        is_number = pc.match_substring_regex(texts, PATTERNS["float32"])
        usable = pc.if_else(is_number, pc.ascii_ltrim(texts, "+"), "0")
        return np.asarray(pc.cast(usable, dtype)), ~np.asarray(is_number)
