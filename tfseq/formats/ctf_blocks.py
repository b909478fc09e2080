"""Parsing CTF files a block of lines at a time, and grouping the lines into sequences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import bad_line, printable, quoted
from tfseq.formats.ctf_declarations import CtfReading, absent_stream
from tfseq.formats.ctf_fields import Fields
from tfseq.formats.ctf_samples import SampleParser, Samples
from tfseq.formats.files import File
from tfseq.formats.lines import read_line_blocks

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
