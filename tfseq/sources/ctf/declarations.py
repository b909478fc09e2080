"""Which streams of CTF files are read, and how: as declared, or as the files' start shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfseq.errors import DataError, bad_line, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, list_files
from tfseq.io.lines import MAX_LINE_BYTES, read_line_blocks
from tfseq.sources.ctf.fields import CtfStream, Fields
from tfseq.sources.ctf.writer import STREAM_NAME

MAX_DIM = 2**31 - 1

MAX_STREAMS = 256

_SURVEYED_BYTES = 4 << 20


def ctf_options() -> dict[str, Any]:
    """The options for whole files, with their defaults."""
    return {
        "dtype": "float32",
        "skip_sequence_ids": False,
        "max_errors": 0,
        "max_line_bytes": MAX_LINE_BYTES,
    }


def ctf_stream_options() -> dict[str, Any]:
    """The options of one stream, with their defaults."""
    return {"alias": None, "dim": None, "sparse": False, "as_ids": False}


@dataclass(frozen=True)
class CtfReading:
    """All that the result depends on, beside the files."""

    streams: dict[str, CtfStream]
    is_declared: bool  # then other streams are passed over
    skip_sequence_ids: bool
    max_errors: int
    max_line_bytes: int


def ctf_reading(
    files: Sequence[File], options: Section, declared: Mapping[str, Section] | None
) -> CtfReading:
    """Check the options, and take from the files what they leave open."""
    dtype = options.choice("dtype", ("float32", "float64"))
    max_errors = options.integer("max_errors", 0)
    max_line_bytes = options.integer("max_line_bytes", 1)
    if declared is None:
        dims = _surveyed_dims(files, max_line_bytes, None)
        streams = {
            name: CtfStream(name, dim, dtype=dtype, pads=False) for name, dim in dims.items()
        }
    else:
        aliases = _aliases(declared)
        given = {name: _declared_dim(own) for name, own in declared.items()}
        open_dims = {aliases[name] for name, dim in given.items() if dim is None}
        dims = _surveyed_dims(files, max_line_bytes, open_dims) if open_dims else {}
        streams = {
            name: CtfStream(
                aliases[name],
                given[name] or dims[aliases[name]],
                own["sparse"],
                own["as_ids"],
                dtype,
                pads=given[name] is not None,
            )
            for name, own in declared.items()
        }
    skips_ids = options["skip_sequence_ids"]
    return CtfReading(streams, declared is not None, skips_ids, max_errors, max_line_bytes)


def _aliases(declared: Mapping[str, Section]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for name, own in declared.items():
        alias = own.optional_text("alias") or name
        if not STREAM_NAME.fullmatch(alias):
            problem = f"must have no blank or pipe, and not start with #, but is {quoted(alias)}"
            raise own.error("alias", problem)
        if alias in aliases.values():
            raise own.error("alias", f"repeats that of another stream: {quoted(alias)}")
        aliases[name] = alias
    return aliases


def _declared_dim(own: Section) -> int | None:
    dim = own.optional_integer("dim", 1)
    if dim is None and own["sparse"]:
        raise own.error("sparse", f"needs {own.name('dim')}")
    if dim is not None and dim > MAX_DIM:
        raise own.must_be("dim", f"at most {MAX_DIM}")
    return dim


def _surveyed_dims(
    files: Sequence[File], max_line_bytes: int, wanted: set[str] | None
) -> dict[str, int]:
    """The size of the first sample of each stream that is wanted, or of all at the files' start."""
    dims: dict[str, int] = {}
    surveyed = 0
    for block in read_line_blocks(files, max_line_bytes):
        for name, line, count, first_word in _first_samples(Fields(block)):
            if name in dims or not (wanted is None or name in wanted):
                continue
            if not count or ":" in first_word:
                why = (
                    "is sparse, so it needs 'sparse' and" if count else "has no value, so it needs"
                )
                raise bad_line(block.path, line, f"{quoted(name)} {why} a 'dim' in 'streams'")
            if len(dims) == MAX_STREAMS:
                raise bad_line(block.path, line, f"over {MAX_STREAMS} streams; pick some 'streams'")
            dims[name] = count
        surveyed += len(block.data)
        if dims.keys() == wanted or (wanted is None and dims and surveyed >= _SURVEYED_BYTES):
            break
    if missing := (wanted or set()) - dims.keys():
        raise absent_stream(files, min(missing))
    if not dims:
        raise DataError(f"{list_files(tuple(files))}: no line has a stream, such as |name 1 2")
    return dims


def _first_samples(fields: Fields) -> Iterator[tuple[str, int, int, str]]:
    """For each name: itself, and its first sample's line, size and first word."""
    names = pc.unique(fields.names.filter(fields.is_named))
    firsts = np.asarray(pc.index_in(names, value_set=fields.names)).tolist()
    for name, field in zip(names.to_pylist(), firsts, strict=True):
        count, line = int(fields.count[field]), fields.block.first_line + int(fields.line[field])
        yield name, line, count, fields.word(fields.first[field]) if count else ""


def absent_stream(files: Sequence[File], alias: str) -> DataError:
    """The error for a declared stream that no line has."""
    problem = f"no line has the stream {quoted(alias)}; a stream's 'alias' is its name in the file"
    return DataError(f"{list_files(tuple(files))}: {problem}")
