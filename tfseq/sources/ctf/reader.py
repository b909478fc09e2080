"""Parsing CTF files a block of lines at a time, and grouping the lines into sequences."""

import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.errors import bad_line, printable, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.section import Section
from tfseq.io.files import File, PathLike, find_files
from tfseq.io.lines import read_line_blocks
from tfseq.sources.ctf.declarations import (
    CtfReading,
    absent_stream,
    ctf_options,
    ctf_reading,
    ctf_stream_options,
)
from tfseq.sources.ctf.fields import CtfStream, Fields, SampleParser, Samples
from tfseq.sources.streams import declared_streams

# The zeros that may fill up short dense samples: so many, and more for each byte read.
_FREE_ZEROS, _ZEROS_A_BYTE = 1 << 24, 16

_MAX_ID_DIGITS = 40


class Fault(NamedTuple):
    """A sample of `stream` that was left out. With no stream, a line or a stray field."""

    where: str
    problem: str
    sequence: int
    stream: str | None


@dataclass(frozen=True)
class CtfBlock:
    """Sequences are numbered through all files. One may go on in the next block."""

    fields: Fields
    sequence_of: Array  # for each line; before a file's first sequence, that one
    opening_lines: Array  # where sequences begin
    ids: Any  # of those, in Arrow, or None if each line is a sequence
    is_lost: Array  # for each line, whether it is left out whole
    samples: dict[str, Samples]
    faults: list[Fault]

    def runs_of(self, name: str) -> tuple[Array, Array]:
        """The sequences that a stream's samples belong to, and how many belong to each."""
        owners = self.sequence_of[self.samples[name].lines]
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        return owners[firsts], np.diff(firsts, append=len(owners))


def read_ctf_blocks(files: Sequence[File], reading: CtfReading) -> Iterator[CtfBlock]:
    """The files' blocks in order."""
    parser = _Parser(reading)
    for file in files:
        parser.begin_file()
        for block in read_line_blocks([file], reading.max_line_bytes):
            yield parser.parse(Fields(block))
    if parser.sequences and parser.unseen:
        raise absent_stream(files, min(parser.unseen))


class _Parser:
    def __init__(self, reading: CtfReading) -> None:
        self._reading = reading
        self._aliases = pa.array([s.alias for s in reading.streams.values()], pa.large_string())
        self._faults_left, self._zeros_left = reading.max_errors, _FREE_ZEROS
        self._has_ids: bool | None = None
        self.sequences, self.unseen = 0, set(self._aliases.to_pylist())
        self.begin_file()

    def begin_file(self) -> None:
        self._last_id, self._before_file = "", self.sequences

    def parse(self, fields: Fields) -> CtfBlock:
        block, most = fields.block, self._faults_left + 1
        head_sizes = np.asarray(pc.binary_length(fields.heads))
        has_id = np.asarray(pc.ascii_is_decimal(fields.heads)) & fields.has_pipe
        has_id &= head_sizes <= _MAX_ID_DIGITS
        is_lost = (head_sizes > 0) & ~has_id
        faults: list[tuple[int, str, str | None]] = [
            (line, _bad_head(fields, line), None)
            for line in np.flatnonzero(is_lost)[:most].tolist()
        ]
        is_used = ~is_lost[fields.line]
        for line in fields.line[is_used & ~fields.is_named][:most].tolist():
            faults.append((line, "a stream's name, or #, must follow a pipe at once", None))
        is_used &= fields.is_named
        is_data = has_id.copy()
        is_data[fields.line[is_used]] = True
        opening_lines, ids = self._openings(fields, is_data, has_id)
        opened = np.cumsum(np.bincount(opening_lines, minlength=len(block)))
        sequence_of = np.maximum(self.sequences - 1 + opened, self._before_file)
        self.sequences += len(opening_lines)

        stream_of = np.asarray(pc.index_in(fields.names, value_set=self._aliases).fill_null(-1))
        if not self._reading.is_declared:
            for field in np.flatnonzero(is_used & (stream_of < 0))[:most].tolist():
                name = quoted(fields.names[field].as_py())
                problem = f"{name} is not among the streams at the start; declare the 'streams'"
                faults.append((int(fields.line[field]), problem, None))
        self._zeros_left += _ZEROS_A_BYTE * len(block.data)
        samples = {}
        for number, (name, stream) in enumerate(self._reading.streams.items()):
            chosen = np.flatnonzero(is_used & (stream_of == number))
            self.unseen -= {stream.alias} if len(chosen) else set()
            parser = SampleParser(fields, chosen, stream, most)
            zeros = np.cumsum(parser.padding())
            for line in fields.line[chosen[zeros > self._zeros_left]][:1].tolist():
                problem = f"{quoted(stream.alias)} is far too short for its dim, {stream.dim}"
                raise block.error(line, f"{problem}; lower that, or write the stream sparse")
            self._zeros_left -= int(zeros[-1:].sum())
            samples[name] = parser.parse()
            faults += [(line, problem, name) for line, problem in parser.faults]

        faults.sort(key=lambda fault: fault[0])
        for line, problem, _ in faults[self._faults_left :][:1]:
            allowed = self._reading.max_errors
            raise block.error(
                line, problem + f" (max_errors, {allowed}, is used up)" * (allowed > 0)
            )
        self._faults_left -= len(faults)
        place = f"{printable(block.path)}, line"
        noted = [
            Fault(f"{place} {block.first_line + line}", problem, int(sequence_of[line]), name)
            for line, problem, name in faults
        ]
        return CtfBlock(fields, sequence_of, opening_lines, ids, is_lost, samples, noted)

    def _openings(self, fields: Fields, is_data: Array, has_id: Array) -> tuple[Array, Any]:
        """The lines that begin a sequence, and their ids."""
        lines = np.flatnonzero(is_data)
        if len(lines) and self.sequences == self._before_file:
            has_ids = bool(has_id[lines[0]]) and not self._reading.skip_sequence_ids
            if self._has_ids not in (None, has_ids):
                raise bad_line(
                    fields.block.path,
                    fields.block.first_line + int(lines[0]),
                    f"the file has {'' if has_ids else 'no '}sequence ids, unlike those before it; "
                    "'skip_sequence_ids' makes a sequence of each line",
                )
            self._has_ids = has_ids
        if not self._has_ids:
            return lines, None
        lines = np.flatnonzero(has_id)
        ids = pc.ascii_lpad(pc.ascii_ltrim(fields.heads.take(lines), "0"), 1, "0")
        before = pa.concat_arrays([pa.array([self._last_id], ids.type), ids])
        self._last_id = before[-1].as_py()
        is_new = np.asarray(pc.not_equal(ids, before[:-1]))
        return lines[is_new], ids.filter(is_new)


def _bad_head(fields: Fields, line: int) -> str:
    head = quoted(fields.heads[line].as_py())
    if fields.has_pipe[line]:
        return f"{head} is not a sequence id, which is up to {_MAX_ID_DIGITS} digits"
    return f"{head} has no pipe; a line reads like 0 |name 1 2"


class SparseRows(NamedTuple):
    """A sparse array of [steps, dim]. `tf.SparseTensor(*rows)` takes it."""

    indices: Array
    values: Array
    dense_shape: tuple[int, int]


class CtfSequence(NamedTuple):
    """`id` is None if each line is a sequence. `line` is the first, counted from 1."""

    id: int | None
    line: int
    comments: list[str]
    streams: dict[str, Array | SparseRows]


def read_ctf(
    files: PathLike | Sequence[PathLike],
    streams: Mapping[str, Any] | Sequence[str] | None = None,
    **options: Any,
) -> Iterator[CtfSequence]:
    """Each sequence, as the files are read. Without `streams`, dense ones are inferred.

    >>> for sequence in read_ctf("train.ctf", {"word": {"dim": 943, "sparse": True}}):
    ...     print(sequence.id, sequence.line, sequence.comments, sequence.streams["word"])

    `streams` and the options `dtype`, `skip_sequence_ids`, `max_errors` and `max_line_bytes` are
    those of the data type "ctf". Each fault that `max_errors` passes over gives a warning.
    """
    section, found = (
        Section(merge(options, ctf_options()) | {"streams": streams}),
        find_files(files),
    )
    declared = declared_streams(section, ctf_stream_options())
    return _sequences(found, ctf_reading(found, section, declared))


@dataclass
class _Draft:
    """A sequence, with a piece of each stream for each block that it is in."""

    id: int | None = None
    line: int = 0
    comments: list[str] = dataclasses.field(default_factory=list)
    pieces: dict[str, list[tuple[Array, ...]]] = dataclasses.field(
        default_factory=lambda: defaultdict(list)
    )
    faulty: set[str | None] = dataclasses.field(default_factory=set)


def _sequences(files: Sequence[File], reading: CtfReading) -> Iterator[CtfSequence]:
    drafts: dict[int, _Draft] = defaultdict(_Draft)
    for block in read_ctf_blocks(files, reading):
        _add(block, drafts, reading)
        for fault in block.faults:
            drafts[fault.sequence].faulty.add(fault.stream)
            warnings.warn(f"{fault.where}: {fault.problem}", stacklevel=2)
        for number in sorted(number for number in drafts if number < block.sequence_of[-1]):
            yield from _finished(drafts.pop(number), reading)
    for number in sorted(drafts):
        yield from _finished(drafts[number], reading)


def _add(block: CtfBlock, drafts: dict[int, _Draft], reading: CtfReading) -> None:
    sequence_of, lines = block.sequence_of.tolist(), block.opening_lines.tolist()
    ids = [None] * len(lines) if block.ids is None else map(int, block.ids.to_pylist())
    for line, own_id in zip(lines, ids, strict=True):
        draft = drafts[sequence_of[line]]
        draft.id, draft.line = own_id, block.fields.block.first_line + line
    for line, comment in block.fields.comments():
        if not block.is_lost[line]:
            drafts[sequence_of[line]].comments.append(comment)
    for name, samples in block.samples.items():
        numbers, sizes = block.runs_of(name)
        bounds, entries = offsets_of(sizes).tolist(), offsets_of(samples.counts)
        for number, low, high in zip(numbers.tolist(), bounds, bounds[1:], strict=False):
            piece: tuple[Array, ...] = (samples.values[low:high],)
            if reading.streams[name].stays_sparse:
                own = slice(entries[low], entries[high])
                piece = (samples.counts[low:high], samples.indices[own], samples.values[own])
            drafts[number].pieces[name].append(piece)


def _finished(draft: _Draft, reading: CtfReading) -> Iterator[CtfSequence]:
    """Nothing, if a fault took all that the sequence has of a stream."""
    if draft.line and all(name is None or name in draft.pieces for name in draft.faulty):
        streams = {name: _joined(draft.pieces[name], s) for name, s in reading.streams.items()}
        yield CtfSequence(draft.id, draft.line, draft.comments, streams)


def _joined(pieces: list[tuple[Array, ...]], stream: CtfStream) -> Array | SparseRows:
    none = np.zeros(0, np.int32)
    if not stream.stays_sparse:
        empty = none if stream.as_ids else np.zeros((0, stream.dim), stream.dtype)
        return np.concatenate([empty, *(values for (values,) in pieces)])
    parts = zip((none, none, np.zeros(0, stream.dtype)), *pieces, strict=True)
    counts, indices, values = map(np.concatenate, parts)
    cells = np.column_stack([np.arange(len(counts)).repeat(counts), indices])
    return SparseRows(cells, values, (len(counts), stream.dim))
