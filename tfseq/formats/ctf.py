"""Reading the CNTK Text Format one sequence at a time."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.formats.ctf_blocks import CtfBlock, read_ctf_blocks
from tfseq.formats.ctf_declarations import CtfReading, ctf_options, ctf_reading, ctf_stream_options
from tfseq.formats.ctf_samples import CtfStream
from tfseq.formats.files import File, PathLike, find_files
from tfseq.hparams.container import merge
from tfseq.hparams.section import Section
from tfseq.hparams.streams import declared_streams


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
    comments: list[str] = field(default_factory=list)
    pieces: dict[str, list[tuple[Array, ...]]] = field(default_factory=lambda: defaultdict(list))
    faulty: set[str | None] = field(default_factory=set)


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
