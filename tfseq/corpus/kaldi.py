"""Datasets in Kaldi's archives and lists, and in ESPnet's lists of numbers or of .npy files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import npy_sequences
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.corpus.kaldi_index import Found, index_pieces, sequences_of, value_pieces
from tfseq.corpus.store import Store
from tfseq.corpus.streams import Stream, StreamSource
from tfseq.errors import DataError, quoted
from tfseq.formats.files import File
from tfseq.formats.in_place import OneByOne
from tfseq.formats.kaldi import Archive, Tensor
from tfseq.formats.kaldi_lists import Pointer, read_number_lines, read_pointers
from tfseq.formats.kaldi_matrices import MOST_MAPPED_ARCHIVES
from tfseq.formats.lists import key_array
from tfseq.formats.shapes import read_shapes

FORMATS = ("scp", "ark", "text_int", "text_float", "csv_int", "csv_float")
_VERSION = "1"


@dataclass(frozen=True, kw_only=True, eq=False)
class KaldiSource(StreamSource):
    """`dtype` is that of floats; integers are int32."""

    unit: ClassVar[str] = "utterances"
    file_format: str
    base_dir: str | None
    shape_file: File | None
    dtype: str

    def read(self, store: Store) -> Stream:
        if self.file_format == "scp":
            keys, sequences = self._listed(store)
        elif self.file_format == "ark":
            keys, sequences = self._indexed(store, self.files, self._archived)
        else:
            keys, sequences = self._number_lines(store)
        if not self.is_sequence and sequences.values.ndim == 1:
            sequences = self._as_single_steps(keys, sequences)
        return Stream(sequences, keys, is_frame_aligned=self.file_format in ("scp", "ark"))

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
