"""Reading CTF files: as blocks of parsed lines, and from those as single sequences.

`read_ctf` gives users the sequences. The data type "ctf" stores the blocks of `read_ctf_blocks`.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.errors import printable, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.section import Section
from tfseq.io.files import File, PathLike, find_files
from tfseq.io.lines import LineBlock, read_line_blocks
from tfseq.sources.ctf.declarations import (
    CtfReading,
    absent_stream,
    ctf_options,
    ctf_reading,
    ctf_stream_options,
)
from tfseq.sources.ctf.fields import EMPTY, CtfStream, Fields, SampleParser, Samples
from tfseq.sources.streams import declared_streams
from tfseq.warning_log import warn

# Short dense samples are filled with zeros. So that a small file cannot claim much memory, there
# is an allowance of zeros, which grows with each byte that is read.
_FREE_ZEROS = 1 << 24
_ZEROS_PER_BYTE = 16

_MAX_ID_DIGITS = 40


class SparseRows(NamedTuple):
    """A sparse array of shape [steps, dim]. `tf.SparseTensor(*rows)` converts it."""

    indices: Array
    values: Array
    dense_shape: tuple[int, int]


class CtfSequence(NamedTuple):
    """One sequence of a CTF file."""

    id: int | None  # None if each line is a sequence
    line: int  # its first line, counted from 1
    comments: list[str]
    streams: dict[str, Array | SparseRows]


def read_ctf(
    files: PathLike | Sequence[PathLike],
    streams: Mapping[str, Any] | Sequence[str] | None = None,
    **options: Any,
) -> Iterator[CtfSequence]:
    """Read files in the CNTK Text Format one sequence at a time, without holding them in memory.

    Args:
        files: A path or a pattern, or a list of them.
        streams: The names of the streams to read, or a dict from each name to its options: `alias`,
            `dim`, `sparse` and `as_ids`. By default all streams are read, and must be dense.
        **options: `dtype`, `skip_sequence_ids`, `max_errors` and `max_line_bytes`, as for the data
            type "ctf". Each fault that `max_errors` lets pass gives a warning.

    Returns:
        An iterator of named tuples. `id` is the sequence id, or None if each line is a sequence.
        `line` is the first line, counted from 1. `comments` is a list of strings. `streams` holds,
        by name, an array of [steps, dim], or of [steps] with `as_ids`; a sparse stream is a named
        tuple of `indices`, `values` and `dense_shape`.

    Raises:
        HParamsError: An option is unknown or has a bad value.
        DataError: A file is missing, or no line has a declared stream, or more lines are faulty
            than `max_errors` allows. The last two may be raised while iterating.

    Example:
        >>> tfseq.write_ctf("train.ctf", [{"word": [3, 1], "#": "hi"}], one_hot=["word"])
        >>> streams = {"word": {"dim": 943, "sparse": True, "as_ids": True}}
        >>> for sequence in tfseq.read_ctf("train.ctf", streams):
        ...     print(sequence.id, sequence.line, sequence.comments, sequence.streams["word"])
        0 1 ['hi'] [3 1]
    """
    section = Section(merge(options, ctf_options()) | {"streams": streams})
    found = find_files(files)
    declared = declared_streams(section, ctf_stream_options())
    return _sequences(found, ctf_reading(found, section, declared))


def _sequences(files: Sequence[File], reading: CtfReading) -> Iterator[CtfSequence]:
    drafts: dict[int, _Draft] = defaultdict(_Draft)
    for _, block in read_ctf_blocks(files, reading):
        _add_to_drafts(block, drafts, reading)
        for fault in block.faults:
            drafts[fault.sequence].faulty_streams.add(fault.stream)
            warn(f"{fault.where}: {fault.problem}")
        # The block's last sequence may go on in the next block.
        for number in sorted(number for number in drafts if number < block.sequence_of[-1]):
            yield from drafts.pop(number).finish(reading)
    for number in sorted(drafts):
        yield from drafts[number].finish(reading)


@dataclass
class _Draft:
    """A sequence that is being read. Each stream has a piece for each block that it is in."""

    id: int | None = None
    line: int = 0  # it stays 0 if only comments or faults were found
    comments: list[str] = dataclasses.field(default_factory=list)
    pieces: dict[str, list[Samples]] = dataclasses.field(default_factory=dict)
    faulty_streams: set[str | None] = dataclasses.field(default_factory=set)

    def finish(self, reading: CtfReading) -> Iterator[CtfSequence]:
        """Yield the sequence, unless faults took all its samples of some stream."""
        if self.line and all(name is None or name in self.pieces for name in self.faulty_streams):
            streams = {}
            for name, stream in reading.streams.items():
                streams[name] = _join_pieces(self.pieces.get(name, []), stream)
            yield CtfSequence(self.id, self.line, self.comments, streams)


def _add_to_drafts(block: CtfBlock, drafts: dict[int, _Draft], reading: CtfReading) -> None:
    """Hand the block's ids, comments and samples to the sequences that they belong to."""
    sequence_of = block.sequence_of.tolist()
    lines = block.opening_lines.tolist()
    ids = [None] * len(lines) if block.ids is None else map(int, block.ids.to_pylist())
    for line, sequence_id in zip(lines, ids, strict=True):
        drafts[sequence_of[line]].id = sequence_id
        drafts[sequence_of[line]].line = block.fields.block.first_line + line
    for line, comment in block.fields.comments():
        if not block.is_lost[line]:
            drafts[sequence_of[line]].comments.append(comment)
    for name, samples in block.samples.items():
        owners, sizes = block.runs_of(name)
        bounds = pairwise(offsets_of(sizes).tolist())
        entry_offsets = offsets_of(samples.counts)
        for owner, (start, stop) in zip(owners.tolist(), bounds, strict=True):
            steps = entries = slice(start, stop)
            if reading.streams[name].stays_sparse:
                entries = slice(entry_offsets[start], entry_offsets[stop])
            values, indices = samples.values[entries], samples.indices[entries]
            piece = Samples(samples.lines[steps], values, samples.counts[steps], indices)
            drafts[owner].pieces.setdefault(name, []).append(piece)


def _join_pieces(pieces: list[Samples], stream: CtfStream) -> Array | SparseRows:
    # An empty array leads each list, to give the dtype and shape when there is no piece.
    values = [piece.values for piece in pieces]
    if stream.as_ids:
        return np.concatenate([EMPTY, *values])
    if not stream.sparse:
        return np.concatenate([np.zeros((0, stream.dim), stream.dtype), *values])
    counts = np.concatenate([EMPTY, *(piece.counts for piece in pieces)])
    indices = np.concatenate([EMPTY, *(piece.indices for piece in pieces)])
    cells = np.column_stack([np.arange(len(counts)).repeat(counts), indices])
    entries = np.concatenate([np.zeros(0, stream.dtype), *values])
    return SparseRows(cells, entries, (len(counts), stream.dim))


def read_ctf_blocks(files: Sequence[File], reading: CtfReading) -> Iterator[tuple[int, CtfBlock]]:
    """Parse the files in order. Yield each block of lines with the index of its file."""
    parser = _BlockParser(reading)
    for number, file in enumerate(files):
        parser.begin_file()
        for block in read_line_blocks([file], reading.max_line_bytes):
            yield number, parser.parse(Fields(block))
    if parser.num_sequences and parser.unseen_aliases:
        raise absent_stream(files, min(parser.unseen_aliases))


class Fault(NamedTuple):
    """Something that was left out, as `max_errors` allows."""

    where: str
    problem: str
    sequence: int
    stream: str | None  # the stream of a faulty sample; None for a whole line or a stray field


@dataclass(frozen=True)
class CtfBlock:
    """Some parsed lines. Sequences are numbered through all files, and may span blocks."""

    fields: Fields
    sequence_of: Array  # for each line; lines before a file's first sequence count towards it
    opening_lines: Array  # the lines on which a sequence begins
    ids: pa.Array | None  # the ids of those sequences, or None if each line is a sequence
    is_lost: Array  # for each line, whether all of it is left out
    samples: dict[str, Samples]
    faults: list[Fault]

    def runs_of(self, name: str) -> tuple[Array, Array]:
        """Return the sequences that own samples of a stream here, and how many each owns."""
        owners = self.sequence_of[self.samples[name].lines]
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        return owners[firsts], np.diff(firsts, append=len(owners))


class _BlockParser:
    """Parses successive blocks, and holds what carries over from one to the next."""

    def __init__(self, reading: CtfReading) -> None:
        self._reading = reading
        aliases = [stream.alias for stream in reading.streams.values()]
        self._aliases = pa.array(aliases, pa.large_string())
        self._faults_left = reading.max_errors
        self._zeros_left = _FREE_ZEROS
        self._has_ids: bool | None = None  # the first line of data decides
        # The current block's faults, each as its line, its problem and its stream if it has one.
        self._faults: list[tuple[int, str, str | None]] = []
        self.num_sequences = 0
        self.unseen_aliases = set(aliases)

    def begin_file(self) -> None:
        """Call this before each file, since no sequence goes on from one file to the next."""
        self._last_id = ""
        self._first_sequence_of_file = self.num_sequences

    def parse(self, fields: Fields) -> CtfBlock:
        """Parse the next block."""
        max_faults = self._faults_left + 1  # one too many is enough for the error
        head_sizes = np.asarray(pc.binary_length(fields.heads))
        has_id = np.asarray(pc.ascii_is_decimal(fields.heads)) & fields.has_pipe
        has_id &= head_sizes <= _MAX_ID_DIGITS
        is_lost = (head_sizes > 0) & ~has_id
        lost_lines = np.flatnonzero(is_lost)[:max_faults].tolist()
        self._faults = [(line, _head_problem(fields, line), None) for line in lost_lines]

        is_on_good_line = ~is_lost[fields.line]
        for line in fields.line[is_on_good_line & ~fields.is_named][:max_faults].tolist():
            self._faults.append((line, "a stream's name, or #, must follow a pipe at once", None))
        is_sample = is_on_good_line & fields.is_named

        has_data = has_id.copy()
        has_data[fields.line[is_sample]] = True
        opening_lines, ids = self._openings(fields, has_data, has_id)
        opened = np.cumsum(np.bincount(opening_lines, minlength=len(fields.block)))
        sequence_of = np.maximum(self.num_sequences - 1 + opened, self._first_sequence_of_file)
        self.num_sequences += len(opening_lines)

        samples = self._samples(fields, is_sample, max_faults)
        faults = self._allowed_faults(fields.block, sequence_of)
        return CtfBlock(fields, sequence_of, opening_lines, ids, is_lost, samples, faults)

    def _openings(
        self, fields: Fields, has_data: Array, has_id: Array
    ) -> tuple[Array, pa.Array | None]:
        """Return the lines that begin a sequence, and their ids if the files have ids."""
        lines = np.flatnonzero(has_data)
        if len(lines) and self.num_sequences == self._first_sequence_of_file:
            has_ids = bool(has_id[lines[0]]) and not self._reading.skip_sequence_ids
            if self._has_ids is not None and has_ids != self._has_ids:
                problem = f"has {'' if has_ids else 'no '}sequence ids, unlike those before it"
                advice = "'skip_sequence_ids' makes a sequence of each line"
                raise fields.block.error(int(lines[0]), f"the file {problem}; {advice}")
            self._has_ids = has_ids
        if not self._has_ids:
            return lines, None
        lines = np.flatnonzero(has_id)
        # Ids are compared as text, so leading zeros must go; "000" becomes "0".
        ids = pc.ascii_lpad(pc.ascii_ltrim(fields.heads.take(lines), "0"), 1, "0")
        previous = pa.concat_arrays([pa.array([self._last_id], ids.type), ids])
        self._last_id = previous[-1].as_py()
        is_new = np.asarray(pc.not_equal(ids, previous[:-1]))
        return lines[is_new], ids.filter(is_new)

    def _samples(self, fields: Fields, is_sample: Array, max_faults: int) -> dict[str, Samples]:
        """Parse the fields of each stream, and note their faults."""
        stream_of = np.asarray(pc.index_in(fields.names, value_set=self._aliases).fill_null(-1))
        if not self._reading.is_declared:
            for field in np.flatnonzero(is_sample & (stream_of < 0))[:max_faults].tolist():
                name = quoted(fields.names[field].as_py())
                problem = f"{name} is not among the streams at the start; declare the 'streams'"
                self._faults.append((int(fields.line[field]), problem, None))
        self._zeros_left += _ZEROS_PER_BYTE * len(fields.block.data)
        samples = {}
        for number, (name, stream) in enumerate(self._reading.streams.items()):
            chosen = np.flatnonzero(is_sample & (stream_of == number))
            if len(chosen):
                self.unseen_aliases.discard(stream.alias)
            parser = SampleParser(fields, chosen, stream, max_faults)
            zeros = parser.padding()
            if len(too_short := chosen[np.cumsum(zeros) > self._zeros_left]):
                problem = f"{quoted(stream.alias)} is far too short for its dim, {stream.dim}"
                line = int(fields.line[too_short[0]])
                raise fields.block.error(line, f"{problem}; lower that, or write the stream sparse")
            self._zeros_left -= int(zeros.sum())
            samples[name] = parser.parse()
            self._faults += [(line, problem, name) for line, problem in parser.faults]
        return samples

    def _allowed_faults(self, block: LineBlock, sequence_of: Array) -> list[Fault]:
        """Return the block's faults by line, or raise the first that `max_errors` forbids."""
        faults = []
        for line, problem, stream in sorted(self._faults, key=lambda fault: fault[0]):
            if self._faults_left == 0:
                if self._reading.max_errors > 0:
                    problem += f" (max_errors, {self._reading.max_errors}, is used up)"
                raise block.error(line, problem)
            self._faults_left -= 1
            where = f"{printable(block.path)}, line {block.first_line + line}"
            faults.append(Fault(where, problem, int(sequence_of[line]), stream))
        return faults


def _head_problem(fields: Fields, line: int) -> str:
    """Say what is wrong with a line that starts with neither an id nor a pipe."""
    head = quoted(fields.heads[line].as_py())
    if fields.has_pipe[line]:
        return f"{head} is not a sequence id, which is up to {_MAX_ID_DIGITS} digits"
    return f"{head} has no pipe; a line reads like 0 |name 1 2"
