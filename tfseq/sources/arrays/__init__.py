"""Datasets of NumPy arrays, in memory or in .npy files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.errors import DataError, MissingFileError, printable
from tfseq.hparams.section import Section
from tfseq.io.files import File, is_url
from tfseq.io.in_place import OneByOne
from tfseq.io.lines import read_line_blocks
from tfseq.io.lists import read_shapes
from tfseq.sources.dataset_keys import Defaults, array_defaults, array_fields, optional_file
from tfseq.sources.scalars.numbers import parse_numbers
from tfseq.store.cache import Store


@dataclass(frozen=True, kw_only=True, eq=False)
class NumpySource(ArraySource):
    """`arrays`, or else `files`, hold one example each, unless they are `joined` or `stacked`."""

    unit: ClassVar[str] = "arrays"
    arrays: Any
    joined: Array | None  # the lengths of examples that lie end to end
    stacked: bool  # the first axis counts examples
    shape_file: File | None

    def read(self, store: Store) -> ArrayData:
        if self.is_sequence:
            return ArrayData(self._sequences())
        values = self._whole()
        return ArrayData(Sequences(values, np.arange(len(values)), np.ones(len(values), np.int64)))

    def _sequences(self) -> Sequences:
        if self.joined is not None:
            values = self._whole()
            if self.joined.sum() != len(values):
                problem = f"add up to {self.joined.sum()}, but {self} has {len(values)} steps"
                raise DataError(f"Hparam '{self.hparam_path('lengths')}': they {problem}")
            return Sequences(values, offsets_of(self.joined), self.joined)
        if self.stacked:
            values = self._whole()
            if values.ndim < 2:
                raise DataError(
                    f"{self} has no time axis; set '{self.hparam_path('sequence')}' to false"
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
            named = [(f"'{self.hparam_path('arrays')}'", self.arrays)]
        else:
            named = [
                (f"'{self.hparam_path('arrays')}[{i}]'", part) for i, part in enumerate(self.arrays)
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


def map_npy(file: File) -> Array:
    """The file's array, read only as far as it is used. One that needs unpickling is refused."""
    if file.compression or is_url(file.path):
        raise DataError(f"{file}: an .npy file is read in place, so it must be local and plain")
    try:
        return np.asarray(np.lib.format.open_memmap(file.path, "r"))
    except FileNotFoundError:
        raise MissingFileError(f"{file}: no such file") from None
    except Exception as error:  # the header is parsed as Python, which fails in many ways
        raise DataError(
            f"{file}: cut short, or no .npy file of numbers ({printable(error)})"
        ) from error


def numpy_defaults() -> Defaults:
    """A dataset of NumPy arrays."""
    own = {"arrays": None, "lengths": None, "stacked": False, "shape_file": None}
    return array_defaults() | own


def numpy_source(dataset: Section) -> NumpySource:
    """A dataset of arrays."""
    arrays = dataset["arrays"]
    if (arrays is None) == (not dataset["files"]):
        raise dataset.error("arrays", f"or {dataset.name('files')} must be given, and not both")
    if not (arrays is None or isinstance(arrays, list | tuple) or np.ndim(arrays)):
        raise dataset.must_be("arrays", "an array or a list of arrays")
    if dataset["stacked"]:
        dataset.refuse_with("stacked", ["lengths"])
    if dataset["shape_file"] is not None:
        dataset.refuse_with("shape_file", ["lengths", "stacked", "arrays"])
    is_one_array = not (arrays is None or isinstance(arrays, list | tuple))
    return NumpySource(
        **array_fields(dataset, needs_files=False, for_sequences=("lengths", "shape_file")),
        arrays=arrays,
        joined=_lengths(dataset),
        stacked=dataset["stacked"] or (is_one_array and np.asarray(arrays).dtype != object),
        shape_file=optional_file(dataset, "shape_file"),
    )


def _lengths(dataset: Section) -> Array | None:
    given = dataset["lengths"]
    if given is None:
        return None
    if not isinstance(given, list | tuple | np.ndarray):
        blocks = read_line_blocks([File.named(dataset.paths("lengths")[0])])
        given = np.concatenate(
            [np.zeros(0, np.int32), *(parse_numbers(b, "int32") for b in blocks)]
        )
    lengths = np.asarray(given)
    if lengths.ndim != 1 or (
        len(lengths) and (lengths.dtype.kind not in "iu" or lengths.min() < 0)
    ):
        raise dataset.must_be("lengths", "whole numbers of at least 0, or a file of them")
    return lengths.astype(np.int64)
