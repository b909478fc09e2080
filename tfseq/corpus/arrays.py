"""Datasets of NumPy arrays, in memory or in .npy files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.corpus.store import Store
from tfseq.corpus.streams import Stream, StreamSource
from tfseq.errors import DataError
from tfseq.formats.files import File
from tfseq.formats.in_place import OneByOne
from tfseq.formats.npy import map_npy
from tfseq.formats.shapes import read_shapes


@dataclass(frozen=True, kw_only=True, eq=False)
class ArraySource(StreamSource):
    """`arrays`, or else `files`, hold one example each, unless they are `joined` or `stacked`."""

    unit: ClassVar[str] = "arrays"
    arrays: Any
    joined: Array | None  # the lengths of examples that lie end to end
    stacked: bool  # the first axis counts examples
    shape_file: File | None

    def read(self, store: Store) -> Stream:
        if self.is_sequence:
            return Stream(self._sequences())
        values = self._whole()
        return Stream(Sequences(values, np.arange(len(values)), np.ones(len(values), np.int64)))

    def _sequences(self) -> Sequences:
        if self.joined is not None:
            values = self._whole()
            if self.joined.sum() != len(values):
                problem = f"add up to {self.joined.sum()}, but {self} has {len(values)} steps"
                raise DataError(f"Hparam '{self.reason('lengths')}': they {problem}")
            return Sequences(values, offsets_of(self.joined), self.joined)
        if self.stacked:
            values = self._whole()
            if values.ndim < 2:
                raise DataError(
                    f"{self} has no time axis; set '{self.reason('sequence')}' to false"
                )
            count, steps, *trailing = values.shape
            lengths = np.full(count, steps)
            return Sequences(values.reshape(count * steps, *trailing), offsets_of(lengths), lengths)
        if self.files:
            return self._one_a_file()
        parts = self._parts()
        lengths = np.array([len(part) for part in parts], np.int64)
        return Sequences(_joined(parts), offsets_of(lengths), lengths)

    def _one_a_file(self) -> Sequences:
        lengths = None if self.shape_file is None else read_shapes(self.shape_file).lengths
        if lengths is not None and len(lengths) != len(self.files):
            raise DataError(
                f"{self.shape_file} has {len(lengths)} lines for {len(self.files)} files"
            )
        return npy_sequences(self.files, lengths)

    def _whole(self) -> Array:
        """All examples along one first axis."""
        if self.joined is None and not self.stacked:
            return _joined([part[None] for part in self._parts(has_first_axis=False)])
        return _joined(self._parts())

    def _parts(self, has_first_axis: bool = True) -> list[Array]:
        if self.files:
            named = [
                (str(file), np.array(a) if len(self.files) > 1 else a)
                for file in self.files
                for a in [map_npy(file)]
            ]
        elif self.joined is not None or self.stacked:
            named = [(f"'{self.reason('arrays')}'", self.arrays)]
        else:
            named = [
                (f"'{self.reason('arrays')}[{i}]'", part) for i, part in enumerate(self.arrays)
            ]
        parts: list[Array] = []
        like = None
        for name, given in named:
            try:
                array = np.asarray(given)
            except ValueError:
                raise DataError(f"{name} has rows of different lengths") from None
            # An empty list says nothing of dtype or shape.
            if has_first_axis and array.shape == (0,) and not isinstance(given, np.ndarray):
                parts.append(array)
                continue
            checked = _checked(
                array if has_first_axis else array[None], name, like, self.files == ()
            )
            like = checked if like is None else like
            parts.append(array)
        return parts


def npy_sequences(files: Sequence[File], lengths: Array | None) -> Sequences:
    """One file a sequence. If the lengths are given, only the first file is opened now."""
    like = _joined([_checked(map_npy(files[0]), str(files[0]))[:0]])
    if lengths is None:
        lengths = np.array([len(_checked(map_npy(f), str(f), like)) for f in files], np.int64)
    return ReadSequences.of(_NpyFiles(files, lengths, like), lengths, like.dtype, like.shape[1:])


@dataclass(frozen=True, eq=False)
class _NpyFiles(OneByOne):
    files: Sequence[File]
    lengths: Array
    like: Array

    def steps(self, sequence: int, start: int, stop: int) -> Array:
        file, expected = self.files[sequence], self.lengths[sequence]
        array = _checked(map_npy(file), str(file), self.like)
        if len(array) != expected:
            raise DataError(f"{file} has {len(array)} steps, not {expected} as expected")
        return array[start:stop]


def _checked(array: Array, name: str, like: Array | None = None, promotes: bool = False) -> Array:
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold numbers, not {array.dtype}")
    if array.ndim == 0:
        raise DataError(f"{name} is a single number, not a sequence; set 'sequence' to false")
    if like is None:
        return array
    if array.shape[1:] != like.shape[1:] or not (promotes or array.dtype.name == like.dtype.name):
        found, wanted = (f"{a.dtype.name}{list(a.shape[1:])}" for a in (array, like))
        raise DataError(f"{name} holds {found}, but the first holds {wanted}")
    return array


def _joined(parts: Sequence[Array]) -> Array:
    """The parts end to end, contiguous and in this machine's byte order. One such is not copied."""
    filled = [part for part in parts if len(part)] or [max(parts, key=np.ndim, default=np.zeros(0))]
    values = filled[0] if len(filled) == 1 else np.concatenate(filled)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
