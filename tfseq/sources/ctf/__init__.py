"""The data type "ctf": the CNTK Text Format.

A line such as `7 |word 12:1 |pitch 0.5 2 |# a comment` has an optional sequence id, and then a
*field* after each pipe. A field is a comment, or one *sample* (a step) of a named *stream*. A
sample is dense (all its values) or sparse (`index:value` pairs). Successive lines with the same id
make a sequence; in a file without ids, each line is one.

This module parses the files once, keeps the result in the store, and makes a source of each stream.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData, SparseSteps
from tfseq.corpus.columns import Sequences
from tfseq.corpus.locations import Locations
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.lines import NEWLINE, cut_after
from tfseq.sources.ctf.declarations import CtfReading, ctf_options, ctf_reading, ctf_stream_options
from tfseq.sources.ctf.fields import CtfStream
from tfseq.sources.ctf.reader import Fault, read_ctf_blocks
from tfseq.sources.dataset_keys import Defaults, keyed_array_defaults
from tfseq.sources.streams import FileStreams, FileStreamSource
from tfseq.store.cache import Store


def ctf_defaults() -> Defaults:
    """Return the hparams of a CTF dataset, with their defaults."""
    return keyed_array_defaults() | {"streams": None} | ctf_options()


def ctf_source(dataset: Section) -> list[FileStreamSource]:
    """Check the hparams of a CTF dataset, and return a source for each stream."""
    streams = FileStreams(dataset, ctf_stream_options())
    reading = ctf_reading(streams.files, dataset, streams.declared)
    return streams.sources(reading.streams, partial(_read_streams, streams.files, reading))


def _read_streams(files: Sequence[File], reading: CtfReading, store: Store) -> dict[str, ArrayData]:
    """Return every stream. A sequence is left out if faults took all its samples of a stream."""
    # The paths are in the recipe because the stored faults name them.
    recipe = ["ctf with lines", asdict(reading), [file.path for file in files]]
    stored = store.open(files).load(recipe, lambda: _pieces(files, reading))
    num_sequences = len(stored["lines"])
    lengths = {name: np.zeros(num_sequences, np.int64) for name in reading.streams}
    for name in reading.streams:
        np.add.at(lengths[name], stored[f"{name} owners"], stored[f"{name} sizes"])

    is_kept = np.ones(num_sequences, bool)
    skipped: dict[str, str] = {}
    for fault in map(Fault._make, json.loads(stored["faults"].tobytes())):
        why = fault.problem
        if fault.stream is not None and lengths[fault.stream][fault.sequence] == 0:
            is_kept[fault.sequence] = False
            why += ", so its sequence is left out"
        skipped[fault.where] = f"{skipped[fault.where]}; {why}" if fault.where in skipped else why

    keys = _split_ids(stored["ids"]).filter(is_kept) if len(stored["ids"]) else None
    locations = Locations.by_number(
        files, "line", stored["file numbers"][is_kept], stored["lines"][is_kept]
    )
    streams = {}
    for name, stream in reading.streams.items():
        values = stored[f"{name} values"]
        sparse = None
        if stream.stays_sparse:
            bounds = offsets_of(stored[f"{name} counts"])
            sparse = SparseSteps(bounds, stored[f"{name} indices"], values, stream.dim)
            values = np.arange(len(bounds) - 1)  # the sequences then hold step numbers
        elif not stream.as_ids:
            values = values.reshape(-1, stream.dim)
        offsets = offsets_of(lengths[name])[:-1]
        sequences = Sequences(values, offsets[is_kept], lengths[name][is_kept])
        streams[name] = ArrayData(
            sequences,
            keys,
            locations=locations,
            metadata={"dim": stream.dim},
            sparse=sparse,
            skipped=skipped,
        )
    return streams


def _split_ids(id_lines: Array) -> pa.Array:
    lines = cut_after(id_lines, np.flatnonzero(id_lines == NEWLINE)).view(pa.large_string())
    return pc.ascii_rtrim(lines, "\n")


def _pieces(files: Sequence[File], reading: CtfReading) -> Iterator[tuple[str, Array]]:
    """Parse the files into named pieces. The store joins the pieces of a name into one array.

    Each stream has the `values`, `counts` and `indices` of its `Samples`, and the `owners` and
    `sizes` of `CtfBlock.runs_of`. For all streams together there are the sequences' `ids` as lines
    of text, their `file numbers` and first `lines`, and the `faults` as JSON.
    """
    # Empty pieces come first, so that every array exists and has its dtype. The store never copies
    # the first array, so the stream that is likely to be the largest leads.
    for name, stream in sorted(reading.streams.items(), key=lambda item: _size_rank(item[1])):
        yield f"{name} values", np.zeros(0, np.int32 if stream.as_ids else stream.dtype)
        yield from ((f"{name} {part}", np.zeros(0, np.int32)) for part in ("counts", "indices"))
        yield from ((f"{name} {part}", np.zeros(0, np.int64)) for part in ("owners", "sizes"))
    yield "ids", np.zeros(0, np.uint8)
    yield "file numbers", np.zeros(0, np.int32)
    yield "lines", np.zeros(0, np.int64)

    faults = []
    for file_number, block in read_ctf_blocks(files, reading):
        lines = block.fields.block.first_line + block.opening_lines.astype(np.int64)
        yield "file numbers", np.full(len(lines), file_number, np.int32)
        yield "lines", lines
        faults += block.faults
        if block.ids is not None:
            id_lines = "".join(f"{sequence_id}\n" for sequence_id in block.ids.to_pylist())
            yield "ids", np.frombuffer(id_lines.encode(), np.uint8)
        for name, samples in block.samples.items():
            owners, sizes = block.runs_of(name)
            yield f"{name} values", samples.values.ravel()
            yield f"{name} counts", samples.counts
            yield f"{name} indices", samples.indices
            yield f"{name} owners", owners
            yield f"{name} sizes", sizes
    yield "faults", np.frombuffer(json.dumps(faults).encode(), np.uint8)


def _size_rank(stream: CtfStream) -> tuple[bool, bool, int]:
    """Sort dense streams before sparse ones and those before ids, and wide before narrow."""
    return stream.as_ids, stream.sparse, -stream.dim
