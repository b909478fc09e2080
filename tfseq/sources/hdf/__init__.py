"""The data type "hdf": HDF5 files in RETURNN's layout.

A file holds several *keys*: `inputs`, whose key is "data", and each dataset in `targets/data`. A
key has the steps of all sequences end to end. The table `seqLengths` has a row for each sequence
and a column for each key, and `seqTags` may name the sequences. Numbers stay in the files until a
batch needs them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData, refuse_huge_empty
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.corpus.locations import Locations
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.in_place import FileWatch, MappedRows, OneByOne, RangeReader
from tfseq.sources.dataset_keys import Defaults, keyed_array_defaults
from tfseq.sources.hdf.hdf5 import HdfFile, open_hdf
from tfseq.sources.streams import FileStreams, FileStreamSource

if TYPE_CHECKING:
    import h5py

_INPUTS_KEY = "data"


def hdf_defaults() -> Defaults:
    """Return the hparams of an HDF dataset, with their defaults."""
    return keyed_array_defaults() | {"streams": None}


def hdf_source(dataset: Section) -> list[FileStreamSource]:
    """Check the hparams of an HDF dataset, and return a source for each stream."""
    streams = FileStreams(dataset, {"alias": None})
    with open_hdf(streams.files[0]) as hdf:
        keys = list(_key_paths(hdf))
    aliases = streams.aliases(keys)
    takes_all = streams.declared is None
    return streams.sources(aliases, lambda _: _read_streams(streams.files, aliases, takes_all))


@dataclass(frozen=True, eq=False)
class _Key:
    """What is known about one key of one file."""

    file: File
    path: str  # the dataset's path inside the file
    lengths: Array
    dtype: np.dtype[np.generic]
    step_shape: tuple[int, ...] = ()
    dim: int | None = None  # the size of a step, or the number of classes
    labels: Sequence[str] = ()
    offset: int | None = None  # the first byte of the values, if they can be mapped
    text: Array | None = None  # the bytes of all sequences, if the key holds strings

    @property
    def form(self) -> str:
        """What all files must agree on, in the words of an error message."""
        if self.text is not None:
            return "strings"
        return f"{self.dtype.name}{list(self.step_shape)} of dim {self.dim}"


def _read_streams(
    files: Sequence[File], aliases: Mapping[str, str], takes_all: bool
) -> dict[str, ArrayData]:
    """Return each stream, with the files one after another.

    `aliases` has each stream's key. With `takes_all`, a file may have no further key.
    """
    wanted = set(aliases.values())
    watch = FileWatch()
    watch.add_unopened(files)
    indexes = [_read_index(file, None if takes_all else wanted) for file in files]
    first_has_tags = indexes[0][0] is not None
    for file, (tags, keys) in zip(files, indexes, strict=True):
        if mismatched := wanted ^ set(keys):
            verb = "has" if min(mismatched) in keys else "lacks"
            raise DataError(f"{file}: {verb} {quoted(min(mismatched))}, unlike {files[0]}")
        if (tags is not None) != first_has_tags:
            verb = "lacks" if first_has_tags else "has"
            raise DataError(f"{file}: {verb} 'seqTags', unlike {files[0]}")
    all_tags = [tag for tags, _ in indexes for tag in tags or ()]
    names = pa.array(all_tags, pa.large_string()) if first_has_tags else None
    streams = {}
    for name, alias in aliases.items():
        streams[name] = _join_files([keys[alias] for _, keys in indexes], names, watch)
    return streams


def _join_files(keys: Sequence[_Key], tags: pa.Array | None, watch: FileWatch) -> ArrayData:
    """Make one stream of the same key in each file."""
    first = keys[0]
    for key in keys:
        if key.form != first.form:
            problem = f"holds {key.form}, but in {first.file} {first.form}"
            raise DataError(f"{key.file}: {quoted(key.path)} {problem}")
    lengths = np.concatenate([key.lengths for key in keys])
    metadata = {"dim": first.dim, "labels": list(first.labels)}
    counts = np.array([len(key.lengths) for key in keys], np.int64)
    locations = Locations.by_file([key.file for key in keys], "sequence", counts)
    if texts := [key.text for key in keys if key.text is not None]:
        sequences = Sequences(np.concatenate(texts), offsets_of(lengths), lengths)
        return ArrayData(sequences, tags, metadata, locations=locations)
    sequences = ReadSequences.of(_reader(keys, watch), lengths, first.dtype.name, first.step_shape)
    return ArrayData(sequences, tags, metadata, locations=locations, watch=watch)


def _read_index(
    file: File, wanted: Collection[str] | None
) -> tuple[list[str] | None, dict[str, _Key]]:
    """Return the sequences' tags, if the file has any, and the `wanted` keys, or else all."""
    with open_hdf(file) as hdf:
        paths = _key_paths(hdf)
        table = _length_table(hdf, len(paths))
        tags = hdf.strings("seqTags")
        if tags is not None and len(tags) != len(table):
            raise hdf.error("seqTags", f"has {len(tags)} names for {len(table)} sequences")
        keys = {}
        for column, (name, path) in enumerate(paths.items()):
            if wanted is None or name in wanted:
                keys[name] = _read_key(hdf, name, path, table[:, column])
        return tags, keys


def _key_paths(hdf: HdfFile) -> dict[str, str]:
    """Return the path of each key's dataset, in the order of the columns of `seqLengths`."""
    paths = {} if hdf.dataset("inputs") is None else {_INPUTS_KEY: "inputs"}
    targets = hdf.group("targets/data")
    for name in sorted(() if targets is None else targets):
        if name in paths:
            raise hdf.error("inputs", f"is the key '{name}', but a target has that name too")
        paths[name] = f"targets/data/{name}"
    if not paths:
        raise DataError(f"{hdf.file}: has neither 'inputs' nor 'targets/data', as RETURNN's have")
    return paths


def _length_table(hdf: HdfFile, num_keys: int) -> Array:
    """Return `seqLengths` with a column for each key. Further columns must hold only zeros."""
    dataset = hdf.dataset("seqLengths")
    if dataset is None or dataset.dtype.kind not in "iu" or dataset.ndim > 2:
        raise hdf.error("seqLengths", "is missing, or not a table of whole numbers")
    table = dataset[()].astype(np.int64)
    if table.ndim == 1:  # one length serves all keys
        table = np.broadcast_to(table[:, None], (len(table), num_keys))
    if table.shape[1] < num_keys or table[:, num_keys:].any():
        raise hdf.error("seqLengths", f"has {table.shape[1]} columns for {num_keys} keys")
    if len(bad_cells := np.argwhere((table < 0) | (table >= 2**31))):
        row, column = bad_cells[0]
        raise hdf.error("seqLengths", f"holds the length {table[row, column]} in row {row}")
    return table


def _read_key(hdf: HdfFile, name: str, path: str, lengths: Array) -> _Key:
    dataset: h5py.Dataset = hdf.dataset(path)  # `_key_paths` has found it
    if lengths.sum() != len(dataset):
        problem = f"has {len(dataset)} steps, but its 'seqLengths' add up to {lengths.sum()}"
        raise hdf.error(path, problem)
    if hdf.is_text(dataset):  # a sequence becomes the bytes of its strings, joined by spaces
        words = hdf.strings(path) or []
        bounds = pairwise(offsets_of(lengths).tolist())
        texts = [" ".join(words[start:stop]).encode() for start, stop in bounds]
        sizes = np.array([len(text) for text in texts], np.int64)
        content = np.frombuffer(b"".join(texts), np.uint8)
        return _Key(hdf.file, path, sizes, content.dtype, text=content)

    step_shape = dataset.shape[1:]
    if dataset.dtype.kind not in "biuf" or dataset.dtype.itemsize > 8 or 0 in step_shape:
        raise hdf.error(path, f"holds {dataset.dtype}{list(step_shape)}, not numbers")
    refuse_huge_empty(dataset.shape, f"{hdf.file}: {quoted(path)}")
    is_inputs = path == "inputs"
    if is_inputs:
        stated_dims = hdf.integers(hdf.root, "inputPattSize")
    else:
        stated_dims = hdf.integers(hdf.group("targets/size"), name)
    labels = hdf.strings("labels" if is_inputs else f"targets/labels/{name}") or []
    dim = step_shape[0] if step_shape else None
    # The dim that the file states comes first, except for inputs that show theirs by their shape.
    if stated_dims and not (is_inputs and step_shape):
        dim = stated_dims[0]
    offset = hdf.plain_offset(dataset)
    return _Key(hdf.file, path, lengths, dataset.dtype, step_shape, dim, labels, offset)


def _reader(keys: Sequence[_Key], watch: FileWatch) -> RangeReader:
    """Return a reader of one key in several files, whose sequences are numbered through."""
    file_of = np.arange(len(keys)).repeat([len(key.lengths) for key in keys])
    starts = np.concatenate([offsets_of(key.lengths)[:-1] for key in keys])
    if any(key.offset is None and key.lengths.any() for key in keys):
        return _LibraryReader(keys, file_of, starts, watch)
    step_bytes = keys[0].dtype.itemsize * int(np.prod(keys[0].step_shape))
    offsets = np.array([key.offset or 0 for key in keys])[file_of] + starts * step_bytes
    files = [key.file for key in keys]
    return MappedRows(files, [key.dtype for key in keys], file_of, offsets, watch)


@dataclass(frozen=True, eq=False)
class _LibraryReader(RangeReader):
    """Reads values that cannot be mapped, such as chunked ones, through the HDF5 library.

    No file stays open between reads, since a corpus may have thousands.
    """

    keys: Sequence[_Key]
    file_of: Array  # for each sequence, its file
    starts: Array  # for each sequence, its first step in that file
    watch: FileWatch

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        files = self.file_of[sequence]
        for number in np.unique(files).tolist():
            key = self.keys[number]
            here = files == number
            self.watch.check_file(key.file)
            with open_hdf(key.file) as hdf:
                dataset = hdf.dataset(key.path)
                if dataset is None or dataset.shape != (key.lengths.sum(), *key.step_shape):
                    raise hdf.error(key.path, "has changed since it was indexed")
                reader = _OpenDataset(dataset, self.starts)
                reader.read(sequence[here], start[here], length[here], out, target[here])


@dataclass(frozen=True, eq=False)
class _OpenDataset(OneByOne):
    """Reads the sequences of one file while it is open."""

    dataset: h5py.Dataset
    starts: Array

    def steps(self, sequence: int, start: int, stop: int) -> Array:
        first = int(self.starts[sequence])
        return self.dataset[first + start : first + stop]
