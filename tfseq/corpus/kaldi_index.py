"""What the store keeps of Kaldi's files: where each matrix lies, or else the parsed values."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.corpus.store_file import Pieces
from tfseq.errors import DataError, quoted
from tfseq.formats.files import File
from tfseq.formats.kaldi import Archive, Tensor
from tfseq.formats.kaldi_matrices import MatrixReader, Stored
from tfseq.formats.lists import key_array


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
