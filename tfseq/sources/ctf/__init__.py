"""The streams of CTF files, parsed once and kept in the store."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData, SparseSteps
from tfseq.corpus.columns import Sequences
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.lines import NEWLINE, cut_after
from tfseq.sources.ctf.declarations import CtfReading, ctf_options, ctf_reading, ctf_stream_options
from tfseq.sources.ctf.reader import Fault, read_ctf_blocks
from tfseq.sources.dataset_keys import Defaults, keyed_array_defaults
from tfseq.sources.streams import FileStreams, FileStreamSource
from tfseq.store.cache import Store


def ctf_streams(files: Sequence[File], reading: CtfReading, store: Store) -> dict[str, ArrayData]:
    """A sequence is left out if a fault took all that it has of some stream."""
    recipe = ["ctf", asdict(reading), [file.path for file in files]]  # faults name the paths
    kept = store.open(files).load(recipe, lambda: _pieces(files, reading))
    lengths = {name: np.zeros(kept["opened"].sum(), np.int64) for name in reading.streams}
    for name, own in lengths.items():
        np.add.at(own, kept[f"{name} owners"], kept[f"{name} sizes"])
    is_kept, skipped = np.ones(kept["opened"].sum(), bool), dict[str, str]()
    for fault in (Fault(*fields) for fields in json.loads(kept["faults"].tobytes())):
        why = fault.problem
        if fault.stream is not None and not lengths[fault.stream][fault.sequence]:
            is_kept[fault.sequence], why = False, f"{why}, so its sequence is left out"
        skipped[fault.where] = f"{skipped[fault.where]}; {why}" if fault.where in skipped else why
    keys = _keys(kept["ids"], is_kept)
    streams = {}
    for name, stream in reading.streams.items():
        values, sparse = kept[f"{name} values"], None
        if stream.stays_sparse:
            sparse = _sparse(kept, name, stream.dim)
            values = np.arange(len(sparse.bounds) - 1)
        elif not stream.as_ids:
            values = values.reshape(-1, stream.dim)
        offsets = offsets_of(lengths[name])[:-1]
        sequences = Sequences(values, offsets[is_kept], lengths[name][is_kept])
        streams[name] = ArrayData(
            sequences, keys, {"dim": stream.dim}, sparse=sparse, skipped=skipped
        )
    return streams


def _keys(ids: Array, is_kept: Array) -> Any:
    if not len(ids):
        return None
    lines = cut_after(ids, np.flatnonzero(ids == NEWLINE)).view(pa.large_string())
    return pc.ascii_rtrim(lines, "\n").filter(is_kept)


def _sparse(kept: Mapping[str, Array], name: str, dim: int) -> SparseSteps:
    bounds = offsets_of(kept[f"{name} counts"])
    return SparseSteps(bounds, kept[f"{name} indices"], kept[f"{name} values"], dim)


def _pieces(files: Sequence[File], reading: CtfReading) -> Iterator[tuple[str, Array]]:
    # The store never copies the first array, so that should be the largest.
    by_size = sorted(reading.streams.items(), key=lambda s: (s[1].as_ids, s[1].sparse, -s[1].dim))
    for name, stream in by_size:
        yield f"{name} values", np.zeros(0, np.int32 if stream.as_ids else stream.dtype)
        yield from ((f"{name} {part}", np.zeros(0, np.int32)) for part in ("counts", "indices"))
        yield from ((f"{name} {part}", np.zeros(0, np.int64)) for part in ("owners", "sizes"))
    yield "ids", np.zeros(0, np.uint8)
    opened, faults = 0, []
    for block in read_ctf_blocks(files, reading):
        opened += len(block.opening_lines)
        faults += block.faults
        if block.ids is not None:
            lines = "".join(f"{own}\n" for own in block.ids.to_pylist())
            yield "ids", np.frombuffer(lines.encode(), np.uint8)
        for name, samples in block.samples.items():
            owners, sizes = block.runs_of(name)
            parts = {"values": samples.values.ravel(), "counts": samples.counts}
            parts |= {"indices": samples.indices, "owners": owners, "sizes": sizes}
            yield from ((f"{name} {part}", piece) for part, piece in parts.items())
    yield "opened", np.array([opened])
    yield "faults", np.frombuffer(json.dumps(faults).encode(), np.uint8)


def ctf_defaults() -> Defaults:
    """A dataset in the CNTK Text Format."""
    return keyed_array_defaults() | {"streams": None} | ctf_options()


def ctf_source(dataset: Section) -> list[FileStreamSource]:
    """A source for each stream."""
    streams = FileStreams(dataset, ctf_stream_options())
    reading = ctf_reading(streams.files, dataset, streams.declared)
    return streams.sources(reading.streams, partial(ctf_streams, streams.files, reading))
