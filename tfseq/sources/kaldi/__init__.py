"""The `kaldi` data type: Kaldi's archives and scp files, and ESPnet's lists.

One pass over the files makes an index, which the cache keeps. If every object is binary floats in
a plain local file, the index says where each lies and batches are read from the archives.
Otherwise it holds the parsed values. With a `shape_file` there is no pass and no index.
"""

from __future__ import annotations

import math
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.in_place import FileWatch, MappedFiles, OneByOne
from tfseq.io.lists import key_array, read_shapes
from tfseq.sources.arrays import read_npy_files
from tfseq.sources.dataset_keys import Defaults, array_fields, keyed_array_defaults, optional_file
from tfseq.sources.kaldi.archives import Archive, MatrixReader, Stored, Tensor
from tfseq.sources.kaldi.lists import Pointer, read_number_lines, read_pointers
from tfseq.sources.seconds import seconds_defaults, seconds_fields, without_padding_to_seconds
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces

FORMATS = ("scp", "ark", "text_int", "text_float", "csv_int", "csv_float")

_VERSION = "1"  # Of the index in the cache.
_LEAST_STEP_MS = 0.001


def kaldi_defaults() -> Defaults:
    """Return the default hparams of a `kaldi` dataset."""
    keys = {"file_format": None, "base_dir": None, "shape_file": None, "dtype": "float32"}
    return keyed_array_defaults() | seconds_defaults() | keys | {"step_ms": None}


def kaldi_source(dataset: Section) -> KaldiSource:
    """Make the source of a `kaldi` dataset. Without `file_format`, the file names tell it."""
    fields = array_fields(without_padding_to_seconds(dataset), for_sequences=["shape_file"])
    step_ms = dataset.optional_number("step_ms")
    if step_ms is None:
        for key in seconds_defaults():
            if dataset[key] is not None:
                raise dataset.error(key, f"needs {dataset.name('step_ms')}, which is usually 10")
    elif step_ms < _LEAST_STEP_MS:
        raise dataset.must_be("step_ms", f"at least {_LEAST_STEP_MS}")
    else:
        fields |= seconds_fields(dataset, lambda: 1000 / step_ms)
    if dataset["file_format"] is None:
        file_format, *others = sorted({_format_of(file) for file in fields["files"]})
        if others:
            raise dataset.error("files", f"mixes the formats '{file_format}' and '{others[0]}'")
    else:
        file_format = dataset.choice("file_format", FORMATS)
    for key in ("base_dir", "shape_file"):
        if dataset[key] is not None and file_format != "scp":
            raise dataset.error(key, f"is for scp files, but the format is '{file_format}'")
    return KaldiSource(
        **fields,
        file_format=file_format,
        steps_per_second=None if step_ms is None else 1000 / step_ms,
        base_dir=dataset.optional_path("base_dir"),
        shape_file=optional_file(dataset, "shape_file"),
        dtype=dataset.choice("dtype", ("float32", "float64")),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class KaldiSource(ArraySource):
    """A dataset of matrices or vectors by key. Floats become `dtype`, and integers int32."""

    unit: ClassVar[str] = "utterances"
    file_format: str
    steps_per_second: float | None
    base_dir: str | None
    shape_file: File | None
    dtype: str

    def read(self, store: Store) -> ArrayData:
        if self.file_format == "scp":
            data = self._read_scp(store)
        elif self.file_format == "ark":
            make_index = partial(_index_of_places, self.files, self._archived_objects)
            data = self._indexed(store, self.files, make_index)
        else:
            separator = b"," if self.file_format.startswith("csv") else None
            dtype = "int32" if self.file_format.endswith("int") else self.dtype
            lines = read_number_lines(self.files, separator, dtype)
            data = self._indexed(store, [], partial(_index_of_values, lines))
        if not self.is_sequence and data.sequences.values.ndim == 1:
            data = ArrayData(self._as_single_steps(data.keys, data.sequences), data.keys)
        is_archived = self.file_format in ("scp", "ark")
        return replace(data, is_frame_aligned=is_archived, steps_per_second=self.steps_per_second)

    def _read_scp(self, store: Store) -> ArrayData:
        """Return the keys and sequences of scp files, which list archives or `.npy` files."""
        pointers = list(read_pointers(self.files, self.base_dir))
        if not pointers:
            raise DataError(f"{self} holds no utterance")
        keys = key_array([pointer.entry.key for pointer in pointers])
        lengths = None if self.shape_file is None else read_shapes(self.shape_file).lengths_of(keys)
        if pointers[0].file.path.lower().endswith(".npy"):
            return replace(self._npy_files(pointers, lengths), keys=keys)
        watch = FileWatch()
        follow = partial(_follow, self.dtype, MappedFiles(watch))
        if lengths is None:
            archives = list(dict.fromkeys(pointer.file for pointer in pointers))
            make_index = partial(_index_of_places, archives, lambda: map(follow, pointers))
            return self._indexed(store, archives, make_index)
        # Only the first object that has steps is looked at now, to learn the type of all.
        first = follow(pointers[int((lengths > 0).argmax())]).tensor
        dtype = "int32" if first.holds_integers else self.dtype
        reader = _UnindexedReader(pointers, lengths, follow, first, watch)
        sequences = ReadSequences.of(reader, lengths, dtype, first.shape[1:])
        return ArrayData(sequences, keys, watch=watch)

    def _archived_objects(self) -> Iterator[_Utterance]:
        """Yield every object of the archives in `files`."""
        for file in self.files:
            archive = Archive(file, self.dtype, MappedFiles(FileWatch()))
            for key, offset, tensor in archive:
                yield _Utterance(key, archive, tensor, partial(archive.error, offset))

    def _indexed(
        self, store: Store, archives: Sequence[File], make_index: Callable[[], Pieces]
    ) -> ArrayData:
        """Return the keys and sequences of the index, which is made if the cache lacks it."""
        watch = FileWatch()
        watch.add_unopened(archives)
        recipe = ["kaldi", self.file_format, self.dtype]
        index = store.open([*self.files, *archives]).load(recipe, make_index, _VERSION)
        lengths = index["lengths"]
        if not len(lengths):
            raise DataError(f"{self} holds no utterance")
        keys = key_array(index["keys"].tobytes().decode().split("\n")[:-1])
        step = tuple(index["step"].tolist())
        if "values" in index:
            values = index["values"].reshape(lengths.sum(), *step)
            return ArrayData(Sequences(values, offsets_of(lengths)[:-1], lengths), keys)
        table = index["table"].reshape(len(lengths), 1 + len(Stored._fields))
        reader = MatrixReader(archives, table[:, 0], table[:, 1:], math.prod(step), watch)
        return ArrayData(ReadSequences.of(reader, lengths, self.dtype, step), keys, watch=watch)

    def _npy_files(self, pointers: Sequence[Pointer], lengths: Array | None) -> ArrayData:
        """Return the sequences of a list that names one `.npy` file for each utterance."""
        for pointer in pointers:
            if pointer.offset or pointer.spans:
                raise pointer.entry.error("a list of .npy files takes no offsets or ranges")
        data = read_npy_files([pointer.file for pointer in pointers], lengths)
        if data.sequences.values.dtype.kind != "f":
            return data
        floats = replace(data.sequences, values=data.sequences.values.astype(self.dtype))
        return replace(data, sequences=floats)

    def _as_single_steps(self, keys: pa.Array, vectors: Sequences) -> Sequences:
        """Make each vector one step, since it describes a whole utterance, as an x-vector does."""
        sizes = vectors.lengths
        if (differs := sizes != sizes[0]).any():
            place = int(differs.argmax())
            raise DataError(
                f"{self}: {quoted(keys[place].as_py())} has {sizes[place]} numbers and the first "
                f"utterance has {sizes[0]}, so they cannot be one vector an utterance"
            )
        places = np.arange(len(keys))
        values = np.empty(sizes.sum(), vectors.values.dtype)
        vectors.copy(places, np.zeros_like(places), sizes, values, offsets_of(sizes)[:-1])
        return Sequences(values.reshape(len(places), sizes[0]), places, np.ones_like(places))


class _Utterance(NamedTuple):
    """An utterance's object. `error` makes an error that names the line or offset it came from."""

    key: str
    archive: Archive
    tensor: Tensor
    error: Callable[[str], DataError]

    def check_matches(self, first: Tensor) -> None:
        """Raise an error unless the steps have the type and the shape of those of `first`."""
        tensor = self.tensor
        # Kaldi gives an empty matrix no columns, so its shape fits any other.
        shape_differs = tensor.shape[0] and first.shape[0] and tensor.shape[1:] != first.shape[1:]
        if shape_differs or tensor.holds_integers != first.holds_integers:
            raise self.error(f"{quoted(self.key)} holds {tensor}, but the first holds {first}")


@dataclass(frozen=True, eq=False)
class _UnindexedReader(OneByOne):
    """Follows scp lines only when a batch needs them, and checks them against the shape file."""

    pointers: Sequence[Pointer]
    lengths: Array
    follow: Callable[[Pointer], _Utterance]
    first: Tensor
    watch: FileWatch

    def steps(self, sequence: int, start: int, stop: int) -> Array:
        self.watch.check_file(self.pointers[sequence].file)
        utterance = self.follow(self.pointers[sequence])
        utterance.check_matches(self.first)
        length, expected = utterance.tensor.shape[0], self.lengths[sequence]
        if length != expected:
            raise utterance.error(f"there are {length} steps, but the shape file says {expected}")
        return utterance.archive.values(utterance.tensor.part([range(start, stop)]))


def _follow(dtype: str, mappings: MappedFiles, pointer: Pointer) -> _Utterance:
    """Find the object that a line of an scp file points to."""
    entry = pointer.entry
    try:
        archive = Archive(pointer.file, dtype, mappings)
        tensor, _ = archive.object_at(pointer.offset)
    except DataError as error:
        raise entry.error(str(error)) from None
    return _Utterance(entry.key, archive, pointer.part_of(tensor), entry.error)


def _index_of_places(archives: Sequence[File], scan: Callable[[], Iterable[_Utterance]]) -> Pieces:
    """Make an index whose `table` has each utterance's archive number and `Stored` fields.

    If an object cannot be read in place, `scan` is called again to index the values of all.
    """
    numbers = {file: number for number, file in enumerate(archives)}
    table = array("q")
    shapes = _Shapes()
    for key, archive, tensor, _ in _checked(scan()):
        if not (isinstance(tensor.data, Stored) and archive.is_mapped):
            again = _checked(scan())
            return _index_of_values((each.key, each.archive.values(each.tensor)) for each in again)
        table.extend((numbers[archive.file], *tensor.data))
        shapes.add(key, tensor.shape)
    return [("table", np.array(table, np.int64)), *shapes.pieces()]


def _index_of_values(arrays: Iterable[tuple[str, Array]]) -> Pieces:
    """Make an index that holds the `values` themselves, from pairs of a key and an array."""
    shapes = _Shapes()
    for key, values in arrays:
        shapes.add(key, values.shape)
        yield "values", values.ravel()
    yield from shapes.pieces()


class _Shapes:
    """Collects what both kinds of index have: the keys, the lengths and the shape of a step."""

    def __init__(self) -> None:
        self._keys = bytearray()
        self._lengths = array("q")
        self._step: tuple[int, ...] = ()

    def add(self, key: str, shape: tuple[int, ...]) -> None:
        self._keys += f"{key}\n".encode()
        self._lengths.append(shape[0])
        if shape[0]:
            self._step = shape[1:]

    def pieces(self) -> Pieces:
        yield "keys", np.frombuffer(self._keys, np.uint8)
        yield "lengths", np.array(self._lengths, np.int64)
        yield "step", np.array(self._step, np.int64)


def _checked(utterances: Iterable[_Utterance]) -> Iterator[_Utterance]:
    """Yield the utterances, checking that their keys differ and their steps are alike."""
    first = None  # In the end, the first object that has steps.
    file_of: dict[str, File] = {}
    for utterance in utterances:
        key = utterance.key
        if key in file_of:
            raise utterance.error(f"the key {quoted(key)} is in {file_of[key]} already")
        file_of[key] = utterance.archive.file
        if first is not None:
            utterance.check_matches(first)
        if first is None or not first.shape[0]:
            first = utterance.tensor
        yield utterance


def _format_of(file: File) -> str:
    """Return the last part of the name that is a format, as in `feats.scp.gz`, or else `ark`."""
    parts = os.path.basename(file.path).lower().split(".")
    return next((part for part in reversed(parts) if part in FORMATS), "ark")
