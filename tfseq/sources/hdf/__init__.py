"""RETURNN's layout of HDF5 files: for each key all sequences end to end, and a table of lengths."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.in_place import MappedRows, OneByOne, RangeReader
from tfseq.sources.dataset_keys import Defaults, keyed_array_defaults
from tfseq.sources.hdf.hdf5 import HdfFile, open_hdf
from tfseq.sources.streams import FileStreams, FileStreamSource

_INPUTS = "data"


@dataclass(frozen=True, eq=False)
class HdfKey:
    """One key of one file."""

    file: File
    path: str
    lengths: Array
    dtype: np.dtype[Any]
    step: tuple[int, ...]
    dim: int | None  # the size of a step, or the number of classes
    labels: list[str]
    offset: int | None  # of the first byte, if the values can be mapped
    text: Array | None  # if the key holds strings, their bytes


def hdf_keys(file: File) -> list[str]:
    """The keys, in the order of the columns of lengths."""
    with open_hdf(file) as hdf:
        return list(_paths(hdf))


def read_hdf_index(
    file: File, wanted: Collection[str] | None
) -> tuple[list[str] | None, dict[str, HdfKey]]:
    """The sequences' tags, if there are any, and the keys that are wanted, or all."""
    with open_hdf(file) as hdf:
        paths = _paths(hdf)
        table, tags = _length_table(hdf, len(paths)), hdf.strings("seqTags")
        if tags is not None and len(tags) != len(table):
            raise hdf.error("seqTags", f"has {len(tags)} names for {len(table)} sequences")
        return tags, {
            key: _key(hdf, key, path, lengths)
            for (key, path), lengths in zip(paths.items(), table.T, strict=False)
            if wanted is None or key in wanted
        }


def _paths(hdf: HdfFile) -> dict[str, str]:
    paths = {} if hdf.dataset("inputs") is None else {_INPUTS: "inputs"}
    targets = hdf.group("targets/data")
    for key in sorted(() if targets is None else targets):
        if key in paths:
            raise hdf.error("inputs", f"is the key '{_INPUTS}', but a target has that name too")
        paths[key] = f"targets/data/{key}"
    if not paths:
        raise DataError(f"{hdf.file}: has neither 'inputs' nor 'targets/data', as RETURNN's have")
    return paths


def _length_table(hdf: HdfFile, keys: int) -> Array:
    dataset = hdf.dataset("seqLengths")
    if dataset is None or dataset.dtype.kind not in "iu" or dataset.ndim > 2:
        raise hdf.error("seqLengths", "is missing, or not a table of whole numbers")
    table = dataset[()].astype(np.int64)
    if table.ndim == 1:
        table = np.broadcast_to(table[:, None], (len(table), keys))
    if table.shape[1] < keys or table[:, keys:].any():
        raise hdf.error("seqLengths", f"has {table.shape[1]} columns for {keys} keys")
    for row, column in np.argwhere((table < 0) | (table >= 2**31))[:1]:
        raise hdf.error("seqLengths", f"holds the length {table[row, column]} in row {row}")
    return table


def _key(hdf: HdfFile, key: str, path: str, lengths: Array) -> HdfKey:
    dataset = hdf.dataset(path)
    if lengths.sum() != len(dataset):
        problem = f"has {len(dataset)} steps, but its 'seqLengths' add up to {lengths.sum()}"
        raise hdf.error(path, problem)
    if hdf.is_text(dataset):
        words, bounds = hdf.strings(path) or [], offsets_of(lengths).tolist()
        texts = [" ".join(words[a:b]).encode() for a, b in pairwise(bounds)]
        sizes, text = (
            np.array(list(map(len, texts)), np.int64),
            np.frombuffer(b"".join(texts), "u1"),
        )
        return HdfKey(hdf.file, path, sizes, text.dtype, (), None, [], None, text)
    if dataset.dtype.kind not in "biuf" or dataset.dtype.itemsize > 8 or 0 in dataset.shape[1:]:
        raise hdf.error(path, f"holds {dataset.dtype}{list(dataset.shape[1:])}, not numbers")
    if path == "inputs":
        size, labels = hdf.integers(hdf.root, "inputPattSize"), hdf.strings("labels")
    else:
        size = hdf.integers(hdf.group("targets/size"), key)
        labels = hdf.strings(f"targets/labels/{key}")
    dims = [] if size is None or (path == "inputs" and dataset.ndim > 1) else size.tolist()
    dim = [*dims, *dataset.shape[1:], None][0]
    step, offset = dataset.shape[1:], hdf.plain_offset(dataset)
    return HdfKey(hdf.file, path, lengths, dataset.dtype, step, dim, labels or [], offset, None)


def hdf_reader(keys: Sequence[HdfKey]) -> RangeReader:
    """One key of several files, with its sequences numbered through."""
    file_of = np.arange(len(keys)).repeat([len(key.lengths) for key in keys])
    starts = np.concatenate([offsets_of(key.lengths)[:-1] for key in keys])
    if any(key.offset is None and key.lengths.any() for key in keys):
        return _Chunked(keys, file_of, starts)
    step_bytes = keys[0].dtype.itemsize * int(np.prod(keys[0].step))
    offsets = np.array([key.offset or 0 for key in keys])[file_of] + starts * step_bytes
    return MappedRows([key.file for key in keys], [key.dtype for key in keys], file_of, offsets)


@dataclass(frozen=True, eq=False)
class _Chunked(RangeReader):
    """Through the library. No file stays open, since a corpus may have thousands."""

    keys: Sequence[HdfKey]
    file_of: Array
    starts: Array

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        files = self.file_of[sequence]
        for number in np.unique(files).tolist():
            key, own = self.keys[number], files == number
            with open_hdf(key.file) as hdf:
                dataset = hdf.dataset(key.path)
                if dataset is None or dataset.shape != (key.lengths.sum(), *key.step):
                    raise hdf.error(key.path, "has changed since it was indexed")
                reader = _OpenDataset(dataset, self.starts)
                reader.read(sequence[own], start[own], length[own], out, target[own])


@dataclass(frozen=True, eq=False)
class _OpenDataset(OneByOne):
    dataset: Any
    starts: Array

    def steps(self, sequence: int, start: int, stop: int) -> Array:
        first = int(self.starts[sequence])
        return self.dataset[first + start : first + stop]


def hdf_streams(
    files: Sequence[File], aliases: Mapping[str, str], takes_all: bool
) -> dict[str, ArrayData]:
    """The files one after another. They have to agree on each key."""
    wanted = set(aliases.values())
    indexes = [read_hdf_index(file, None if takes_all else wanted) for file in files]
    for file, (tags, keys) in zip(files, indexes, strict=True):
        differences = [(key, key in keys) for key in sorted(wanted ^ set(keys))]
        differences += [("seqTags", tags is not None)] * ((tags is None) != (indexes[0][0] is None))
        for name, is_there in differences:
            verb = "has" if is_there else "lacks"
            raise DataError(f"{file}: {verb} {quoted(name)}, unlike {files[0]}")
    all_tags = [tag for tags, _ in indexes for tag in tags or ()]
    names = None if indexes[0][0] is None else pa.array(all_tags, pa.large_string())
    return {
        name: _stream([keys[alias] for _, keys in indexes], names)
        for name, alias in aliases.items()
    }


def _stream(keys: Sequence[HdfKey], names: Any) -> ArrayData:
    first = keys[0]
    for key in (key for key in keys if _form(key) != _form(first)):
        raise DataError(
            f"{key.file}: {quoted(key.path)} holds {_form(key)}, but in {first.file} {_form(first)}"
        )
    lengths = np.concatenate([key.lengths for key in keys])
    if texts := [key.text for key in keys if key.text is not None]:
        sequences = Sequences(np.concatenate(texts), offsets_of(lengths), lengths)
    else:
        sequences = ReadSequences.of(hdf_reader(keys), lengths, first.dtype.name, first.step)
    return ArrayData(sequences, names, {"dim": first.dim, "labels": first.labels})


def _form(key: HdfKey) -> str:
    return f"{key.dtype.name}{list(key.step)} of dim {key.dim}" if key.text is None else "strings"


def hdf_defaults() -> Defaults:
    """A dataset in RETURNN's HDF layout."""
    return keyed_array_defaults() | {"streams": None}


def hdf_source(dataset: Section) -> list[FileStreamSource]:
    """A source for each key."""
    streams = FileStreams(dataset, {"alias": None})
    aliases, takes_all = streams.aliases(hdf_keys(streams.files[0])), streams.declared is None
    return streams.sources(aliases, lambda _: hdf_streams(streams.files, aliases, takes_all))
