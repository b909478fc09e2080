"""What the store keeps of Kaldi's files: where each matrix lies, or else the parsed values."""

from __future__ import annotations

import math
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.in_place import OneByOne
from tfseq.io.lists import key_array, read_shapes
from tfseq.sources.arrays import npy_sequences
from tfseq.sources.dataset_keys import Defaults, array_fields, keyed_array_defaults, optional_file
from tfseq.sources.kaldi.archives import MOST_MAPPED_ARCHIVES, Archive, MatrixReader, Stored, Tensor
from tfseq.sources.kaldi.lists import Pointer, read_number_lines, read_pointers
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces


class Found(NamedTuple):
    """An utterance's object. `error` names the line or the offset that led to it."""

    key: str
    archive: Archive
    tensor: Tensor
    error: Callable[[str], DataError]

    def check_like(self, first: Tensor) -> None:
        """Its steps must be like the first's. Kaldi gives an empty matrix no columns."""
        own = self.tensor
        is_odd = own.shape[0] and first.shape[0] and own.shape[1:] != first.shape[1:]
        if is_odd or own.is_whole != first.is_whole:
            has, wanted = (
                f"{'integers' if t.is_whole else 'floats'} of shape {list(t.shape)}"
                for t in (own, first)
            )
            raise self.error(f"{quoted(self.key)} holds {has}, but the first holds {wanted}")


def index_pieces(archives: Sequence[File], found: Callable[[], Iterable[Found]]) -> Pieces:
    """The places of the objects. If any cannot be read in place, the values of all."""
    numbers = {file: number for number, file in enumerate(archives)}
    table, shapes = array("q"), _Shapes()
    for each in _checked(found()):
        if not (isinstance(each.tensor.data, Stored) and each.archive.is_mapped):
            return value_pieces((f.key, f.archive.values(f.tensor)) for f in _checked(found()))
        table.extend((numbers[each.archive.file], *each.tensor.data))
        shapes.add(each.key, each.tensor.shape)
    return [("table", np.array(table, np.int64)), *shapes.pieces()]


def value_pieces(parsed: Iterable[tuple[str, Array]]) -> Pieces:
    """The values of arrays that have keys."""
    shapes = _Shapes()
    for key, values in parsed:
        shapes.add(key, values.shape)
        yield "values", values.ravel()
    yield from shapes.pieces()


def sequences_of(
    index: Mapping[str, Array], archives: Sequence[File], dtype: str
) -> tuple[Any, Sequences]:
    """The keys and the sequences that the pieces describe."""
    keys = key_array(index["keys"].tobytes().decode().split("\n")[:-1])
    lengths, step = index["lengths"], tuple(index["step"].tolist())
    if "values" in index:
        values = index["values"].reshape(lengths.sum(), *step)
        return keys, Sequences(values, offsets_of(lengths)[:-1], lengths)
    table = index["table"].reshape(len(lengths), 1 + len(Stored._fields))
    reader = MatrixReader(archives, table[:, 0], table[:, 1:], math.prod(step))
    return keys, ReadSequences.of(reader, lengths, dtype, step)


class _Shapes:
    def __init__(self) -> None:
        self._keys, self._lengths = bytearray(), array("q")
        self._step: tuple[int, ...] = ()

    def add(self, key: str, shape: tuple[int, ...]) -> None:
        self._keys += f"{key}\n".encode()
        self._lengths.append(shape[0])
        self._step = shape[1:] if shape[0] else self._step

    def pieces(self) -> Pieces:
        yield "keys", np.frombuffer(self._keys, np.uint8)
        yield "lengths", np.array(self._lengths, np.int64)
        yield "step", np.array(self._step, np.int64)


def _checked(found: Iterable[Found]) -> Iterator[Found]:
    first, files = None, dict[str, File]()
    for each in found:
        if each.key in files:
            raise each.error(f"the key {quoted(each.key)} is in {files[each.key]} already")
        files[each.key] = each.archive.file
        each.check_like(first or each.tensor)
        first = first if first and first.shape[0] else each.tensor
        yield each


FORMATS = ("scp", "ark", "text_int", "text_float", "csv_int", "csv_float")

_VERSION = "1"


@dataclass(frozen=True, kw_only=True, eq=False)
class KaldiSource(ArraySource):
    """`dtype` is that of floats; integers are int32."""

    unit: ClassVar[str] = "utterances"
    file_format: str
    base_dir: str | None
    shape_file: File | None
    dtype: str

    def read(self, store: Store) -> ArrayData:
        if self.file_format == "scp":
            keys, sequences = self._listed(store)
        elif self.file_format == "ark":
            keys, sequences = self._indexed(store, self.files, self._archived)
        else:
            keys, sequences = self._number_lines(store)
        if not self.is_sequence and sequences.values.ndim == 1:
            sequences = self._as_single_steps(keys, sequences)
        return ArrayData(sequences, keys, is_frame_aligned=self.file_format in ("scp", "ark"))

    def _listed(self, store: Store) -> tuple[Any, Sequences]:
        pointers = list(read_pointers(self.files, self.base_dir))
        self._refuse_empty(pointers)
        keys, lengths = key_array([pointer.entry.key for pointer in pointers]), None
        if self.shape_file is not None:
            shapes = read_shapes(self.shape_file)
            lengths = shapes.lengths[shapes.places_of(keys)]
        if pointers[0].file.path.lower().endswith(".npy"):
            return keys, self._npy_files(pointers, lengths)
        follow = _Follower(self.dtype)
        if lengths is not None:
            return keys, _unindexed(pointers, lengths, follow, self.dtype)
        archives = list(dict.fromkeys(pointer.file for pointer in pointers))
        return self._indexed(store, archives, lambda: map(follow, pointers))

    def _archived(self) -> Iterator[Found]:
        for file in self.files:
            archive = Archive(file, self.dtype)
            for key, offset, tensor in archive:
                yield Found(key, archive, tensor, partial(archive.error, offset))

    def _indexed(
        self, store: Store, archives: Sequence[File], found: Callable[[], Iterable[Found]]
    ) -> tuple[Any, Sequences]:
        entries = store.open([*self.files, *archives])
        index = entries.load(self._recipe, lambda: index_pieces(archives, found), _VERSION)
        return self._opened(index, archives)

    def _number_lines(self, store: Store) -> tuple[Any, Sequences]:
        separator = b"," if self.file_format.startswith("csv") else None
        dtype = "int32" if self.file_format.endswith("int") else self.dtype
        lines = read_number_lines(self.files, separator, dtype)
        index = store.open(self.files).load(self._recipe, lambda: value_pieces(lines), _VERSION)
        return self._opened(index, ())

    def _opened(
        self, index: Mapping[str, Array], archives: Sequence[File]
    ) -> tuple[Any, Sequences]:
        self._refuse_empty(index["lengths"])
        return sequences_of(index, archives, self.dtype)

    def _npy_files(self, pointers: Sequence[Pointer], lengths: Array | None) -> Sequences:
        for pointer in pointers:
            if pointer.offset or pointer.spans:
                raise pointer.entry.error("a list of .npy files takes no offsets or ranges")
        sequences = npy_sequences([pointer.file for pointer in pointers], lengths)
        if sequences.values.dtype.kind != "f":
            return sequences
        return replace(sequences, values=sequences.values.astype(self.dtype))

    def _as_single_steps(self, keys: Any, vectors: Sequences) -> Sequences:
        """A vector that describes a whole utterance is one step, not a step for each number."""
        sizes, places = vectors.lengths, np.arange(len(keys))
        for place in places[sizes != sizes[0]][:1].tolist():
            raise DataError(
                f"{self}: {quoted(keys[place].as_py())} has {sizes[place]} numbers and the first "
                f"utterance has {sizes[0]}, so they cannot be one vector an utterance"
            )
        values = np.empty(sizes.sum(), vectors.values.dtype)
        vectors.copy(places, np.zeros_like(places), sizes, values, offsets_of(sizes)[:-1])
        return Sequences(values.reshape(len(places), sizes[0]), places, np.ones_like(places))

    def _refuse_empty(self, utterances: Sized) -> None:
        if not len(utterances):
            raise DataError(f"{self} holds no utterance")

    @property
    def _recipe(self) -> list[str]:
        return ["kaldi", self.file_format, self.dtype]


class _Follower:
    """Finds what the lines of an scp file point to."""

    def __init__(self, dtype: str) -> None:
        self._archive = lru_cache(MOST_MAPPED_ARCHIVES)(partial(Archive, dtype=dtype))

    def __call__(self, pointer: Pointer) -> Found:
        entry = pointer.entry
        try:
            archive = self._archive(pointer.file)
            tensor, _ = archive.object_at(pointer.offset)
        except DataError as error:
            raise entry.error(str(error)) from None
        return Found(entry.key, archive, pointer.part_of(tensor), entry.error)


def _unindexed(
    pointers: Sequence[Pointer], lengths: Array, follow: _Follower, dtype: str
) -> Sequences:
    """Only the first object that has steps is looked at now, for its type."""
    like = follow(pointers[int((lengths > 0).argmax())]).tensor
    reader = _Unindexed(pointers, lengths, follow, like)
    return ReadSequences.of(reader, lengths, "int32" if like.is_whole else dtype, like.shape[1:])


@dataclass(frozen=True, eq=False)
class _Unindexed(OneByOne):
    pointers: Sequence[Pointer]
    lengths: Array
    follow: _Follower
    like: Tensor

    def steps(self, sequence: int, start: int, stop: int) -> Array:
        found, expected = self.follow(self.pointers[sequence]), self.lengths[sequence]
        found.check_like(self.like)
        if (length := found.tensor.shape[0]) != expected:
            raise found.error(f"there are {length} steps, but the shape file says {expected}")
        return found.archive.values(found.tensor.part([range(start, stop)]))


def kaldi_defaults() -> Defaults:
    """A dataset of Kaldi's matrices or vectors, or one of ESPnet's lists."""
    own = {"file_format": None, "base_dir": None, "shape_file": None, "dtype": "float32"}
    return keyed_array_defaults() | own


def kaldi_source(dataset: Section) -> KaldiSource:
    """The files' names tell their format, unless the hparams do."""
    fields = array_fields(dataset, for_sequences=["shape_file"])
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
        base_dir=dataset.optional_path("base_dir"),
        shape_file=optional_file(dataset, "shape_file"),
        dtype=dataset.choice("dtype", ("float32", "float64")),
    )


def _format_of(file: File) -> str:
    """The last part of the name that is a format, as in `feats.scp.gz` or `text_int`."""
    parts = os.path.basename(file.path).lower().split(".")
    return next((part for part in reversed(parts) if part in FORMATS), "ark")
