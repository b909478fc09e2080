"""Deciding which streams of CTF files are read, and how.

The hparam `streams` may declare them. What it leaves open is taken from each stream's first sample.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tfseq.errors import DataError, bad_line, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, list_files
from tfseq.io.lines import MAX_LINE_BYTES, read_line_blocks
from tfseq.sources.ctf.fields import CtfStream, Fields
from tfseq.sources.ctf.writer import STREAM_NAME
from tfseq.sources.dataset_keys import Defaults

MAX_DIM = 2**31 - 1
MAX_STREAMS = 256  # the most that are inferred
_SURVEYED_BYTES = 4 << 20  # undeclared streams must appear within about this many bytes


@dataclass(frozen=True)
class CtfReading:
    """Everything that the result of parsing depends on, apart from the files."""

    streams: dict[str, CtfStream]
    is_declared: bool  # if true, other streams in the files are ignored; if false, they are faults
    skip_sequence_ids: bool
    max_errors: int
    max_line_bytes: int


def ctf_options() -> Defaults:
    """Return the options that hold for whole files, with their defaults."""
    limits = {"max_errors": 0, "max_line_bytes": MAX_LINE_BYTES}
    return {"dtype": "float32", "skip_sequence_ids": False, **limits}


def ctf_stream_options() -> Defaults:
    """Return the options of one stream, with their defaults."""
    return {"alias": None, "dim": None, "sparse": False, "as_ids": False}


def ctf_reading(
    files: Sequence[File], options: Section, declared: Mapping[str, Section] | None
) -> CtfReading:
    """Check the options, and take from the files whatever they leave open."""
    dtype = options.choice("dtype", ("float32", "float64"))
    max_errors = options.integer("max_errors", 0)
    max_line_bytes = options.integer("max_line_bytes", 1)
    streams = {}
    if declared is None:
        for name, dim in _surveyed_dims(files, max_line_bytes, wanted=None).items():
            streams[name] = CtfStream(name, dim, dtype=dtype, pads=False)
    else:
        aliases = _aliases(declared)
        declared_dims = {name: _declared_dim(stream) for name, stream in declared.items()}
        without_dim = {aliases[name] for name, dim in declared_dims.items() if dim is None}
        found_dims = _surveyed_dims(files, max_line_bytes, without_dim) if without_dim else {}
        for name, stream in declared.items():
            alias = aliases[name]
            dim = declared_dims[name] or found_dims[alias]
            pads = declared_dims[name] is not None
            streams[name] = CtfStream(alias, dim, stream["sparse"], stream["as_ids"], dtype, pads)
    skips_ids = options["skip_sequence_ids"]
    return CtfReading(streams, declared is not None, skips_ids, max_errors, max_line_bytes)


def _aliases(declared: Mapping[str, Section]) -> dict[str, str]:
    """Return the name that each declared stream has in the files."""
    aliases: dict[str, str] = {}
    for name, stream in declared.items():
        alias = stream.optional_text("alias") or name
        if not STREAM_NAME.fullmatch(alias):
            problem = f"must have no blank or pipe, and not start with #, but is {quoted(alias)}"
            raise stream.error("alias", problem)
        if alias in aliases.values():
            raise stream.error("alias", f"repeats that of another stream: {quoted(alias)}")
        aliases[name] = alias
    return aliases


def _declared_dim(stream: Section) -> int | None:
    dim = stream.optional_integer("dim", 1)
    if dim is None and stream["sparse"]:
        raise stream.error("sparse", f"needs {stream.name('dim')}")
    if dim is not None and dim > MAX_DIM:
        raise stream.must_be("dim", f"at most {MAX_DIM}")
    return dim


def _surveyed_dims(
    files: Sequence[File], max_line_bytes: int, wanted: set[str] | None
) -> dict[str, int]:
    """Return the number of values in each stream's first sample.

    The files are read until all `wanted` streams have appeared. If `wanted` is None, the result
    has the streams that appear near the start.
    """
    dims: dict[str, int] = {}
    bytes_read = 0
    for block in read_line_blocks(files, max_line_bytes):
        for name, line, count, first_word in _first_samples(Fields(block)):
            if name in dims or (wanted is not None and name not in wanted):
                continue
            if count == 0:
                problem = "has no value, so it needs a 'dim' in 'streams'"
                raise bad_line(block.path, line, f"{quoted(name)} {problem}")
            if ":" in first_word:
                problem = "is sparse, so it needs 'sparse' and a 'dim' in 'streams'"
                raise bad_line(block.path, line, f"{quoted(name)} {problem}")
            if len(dims) == MAX_STREAMS:
                raise bad_line(block.path, line, f"over {MAX_STREAMS} streams; pick some 'streams'")
            dims[name] = count
        bytes_read += len(block.data)
        if dims.keys() == wanted or (wanted is None and dims and bytes_read >= _SURVEYED_BYTES):
            break
    if wanted and (missing := wanted - dims.keys()):
        raise absent_stream(files, min(missing))
    if not dims:
        raise DataError(f"{list_files(tuple(files))}: no line has a stream, such as |name 1 2")
    return dims


def _first_samples(fields: Fields) -> Iterator[tuple[str, int, int, str]]:
    """Yield each stream's name, and the line, size and first word of its first sample here."""
    names = pc.unique(fields.names.filter(fields.is_named))
    firsts = np.asarray(pc.index_in(names, value_set=fields.names)).tolist()
    for name, field in zip(names.to_pylist(), firsts, strict=True):
        line = fields.block.first_line + int(fields.line[field])
        count = int(fields.count[field])
        yield name, line, count, fields.word(fields.first_word[field]) if count else ""


def absent_stream(files: Sequence[File], alias: str) -> DataError:
    """Return the error for a declared stream that no line has."""
    problem = f"no line has the stream {quoted(alias)}; a stream's 'alias' is its name in the file"
    return DataError(f"{list_files(tuple(files))}: {problem}")
