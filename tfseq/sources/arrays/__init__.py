"""The data type "array": NumPy arrays, in memory or in .npy files.

The examples may be laid out in three ways: an array for each example, one array whose first axis
counts the examples (`stacked`), or all examples end to end with a list of their `lengths`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData, ArraySource, refuse_huge_empty
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.corpus.locations import Locations
from tfseq.errors import DataError, MissingFileError, printable
from tfseq.hparams.section import Section
from tfseq.io.files import File, is_url
from tfseq.io.in_place import FileWatch, OneByOne
from tfseq.io.lines import read_line_blocks
from tfseq.io.lists import read_shapes
from tfseq.sources.dataset_keys import Defaults, array_defaults, array_fields, optional_file
from tfseq.sources.scalars.numbers import parse_numbers
from tfseq.store.cache import Store

_MOST_STEPS = 2**62  # of all `lengths` together, so that int64 can add them up


def numpy_defaults() -> Defaults:
    """Return the hparams of a dataset of NumPy arrays, with their defaults."""
    layout = {"arrays": None, "lengths": None, "stacked": False, "shape_file": None}
    return array_defaults() | layout


def numpy_source(dataset: Section) -> NumpySource:
    """Check the hparams of a dataset of NumPy arrays, and return its source."""
    arrays = dataset["arrays"]
    if (arrays is not None) == bool(dataset["files"]):
        raise dataset.error("arrays", f"or {dataset.name('files')} must be given, and not both")
    is_one_array = arrays is not None and not isinstance(arrays, list | tuple)
    if is_one_array and np.ndim(arrays) == 0:
        raise dataset.must_be("arrays", "an array or a list of arrays")
    if dataset["stacked"]:
        dataset.refuse_with("stacked", ["lengths"])
    if dataset["shape_file"] is not None:
        dataset.refuse_with("shape_file", ["lengths", "stacked", "arrays"])
    return NumpySource(
        **array_fields(dataset, needs_files=False, for_sequences=("lengths", "shape_file")),
        arrays=arrays,
        lengths=None if dataset["lengths"] is None else _read_lengths(dataset),
        # An array of objects stands for a list of arrays.
        stacked=dataset["stacked"] or (is_one_array and np.asarray(arrays).dtype != object),
        shape_file=optional_file(dataset, "shape_file"),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class NumpySource(ArraySource):
    """Each of the arrays or files is one example, unless `lengths` or `stacked` is set."""

    unit: ClassVar[str] = "arrays"
    arrays: Any  # the hparam as the user gave it, or None if there are files
    lengths: Array | None  # the lengths of examples that lie end to end
    stacked: bool  # True if the first axis counts the examples
    shape_file: File | None

    def read(self, store: Store) -> ArrayData:
        if self.is_sequence and self.files and not self._examples_share_arrays:
            return self._sequence_per_file()
        # A single file stays mapped. Several are copied, so they may change afterwards.
        watch = FileWatch(self.files) if len(self.files) == 1 else None
        parts = self._parts(add_axis=not self.is_sequence and not self._examples_share_arrays)
        if self.is_sequence:
            values, lengths = self._steps_and_lengths(parts)
        else:
            values = _concatenate(parts)
            lengths = np.ones(len(values), np.int64)
        offsets = offsets_of(lengths)
        if watch is None:
            sequences = Sequences(values, offsets, lengths)
        else:
            sequences = _MappedSequences(values, offsets, lengths, watch=watch)
        return ArrayData(sequences, locations=self._locations(parts, offsets), watch=watch)

    @property
    def _examples_share_arrays(self) -> bool:
        return self.lengths is not None or self.stacked

    def _steps_and_lengths(self, parts: Sequence[Array]) -> tuple[Array, Array]:
        """Return the steps of all sequences end to end, and each sequence's length."""
        values = _concatenate(parts)
        if self.lengths is not None:
            lengths = self.lengths
            if lengths.sum() != len(values):
                problem = f"add up to {lengths.sum()}, but {self} has {len(values)} steps"
                raise DataError(f"Hparam '{self.hparam_path('lengths')}': they {problem}")
        elif self.stacked:
            if values.ndim < 2:
                advice = f"set '{self.hparam_path('sequence')}' to false"
                raise DataError(f"{self} has no time axis; {advice}")
            count, steps, *step_shape = values.shape
            lengths = np.full(count, steps)
            values = values.reshape(count * steps, *step_shape)
        else:
            lengths = np.array([len(part) for part in parts], np.int64)
        return values, lengths

    def _locations(self, parts: Sequence[Array], offsets: Array) -> Locations | None:
        """Say which file each example is in. With `lengths`, it is the one where it begins."""
        if not self.files:
            return None
        counts = np.array([len(part) for part in parts], np.int64)
        if self.lengths is not None:
            firsts = np.searchsorted(offsets[:-1], offsets_of(counts)[:-1])
            counts = np.diff(firsts, append=len(offsets) - 1)
        unit = "example" if self._examples_share_arrays else ""
        return Locations.by_file(self.files, unit, counts)

    def _sequence_per_file(self) -> ArrayData:
        lengths = None if self.shape_file is None else read_shapes(self.shape_file).lengths
        if lengths is not None and len(lengths) != len(self.files):
            problem = f"has {len(lengths)} lines for {len(self.files)} files"
            raise DataError(f"{self.shape_file} {problem}")
        locations = Locations.by_file(self.files, "", np.ones(len(self.files), np.int64))
        return replace(read_npy_files(self.files, lengths), locations=locations)

    def _parts(self, add_axis: bool = False) -> list[Array]:
        """Return the checked arrays. With `add_axis`, each gains a first axis of size 1."""
        parts = []
        first = None
        for name, value in self._named_values():
            try:
                array = np.asarray(value)[None] if add_axis else np.asarray(value)
            except ValueError:
                raise DataError(f"{name} has rows of different lengths") from None
            # An empty list says nothing about the dtype or the shape of a step.
            if array.shape != (0,) or isinstance(value, np.ndarray):
                _checked(array, name, first, dtype_may_differ=not self.files)
                first = array if first is None else first
            parts.append(array)
        return parts

    def _named_values(self) -> list[tuple[str, object]]:
        """Return each unchecked array, after the name that error messages give it."""
        if len(self.files) == 1:
            return [(str(self.files[0]), _map_npy(self.files[0]))]
        if self.files:  # they are copied, since each mapping would hold a file open
            return [(str(file), np.array(_map_npy(file))) for file in self.files]
        path = self.hparam_path("arrays")
        if self._examples_share_arrays:
            return [(f"'{path}'", self.arrays)]
        return [(f"'{path}[{index}]'", value) for index, value in enumerate(self.arrays)]


def read_npy_files(files: Sequence[File], lengths: Array | None) -> ArrayData:
    """Return a sequence for each file. If `lengths` are given, only the first is opened now."""
    empty = _concatenate([_checked(_map_npy(files[0]), str(files[0]))[:0]])
    watch = FileWatch()
    if lengths is None:
        watch.add_unopened(files)
        arrays = (_checked(_map_npy(file), str(file), empty) for file in files)
        lengths = np.array([len(array) for array in arrays], np.int64)
    reader = _NpyFiles(files, lengths, empty, watch)
    return ArrayData(ReadSequences.of(reader, lengths, empty.dtype, empty.shape[1:]), watch=watch)


@dataclass(frozen=True, kw_only=True, eq=False)
class _MappedSequences(Sequences):
    """Sequences in one mapped file, which is checked before every use of the mapping."""

    watch: FileWatch

    def ranges(self, sequence: Array, start: Array, length: Array) -> tuple[Array, Array]:
        self.watch.check()
        return super().ranges(sequence, start, length)

    def copy(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        self.watch.check()
        super().copy(sequence, start, length, out, target)


@dataclass(frozen=True, eq=False)
class _NpyFiles(OneByOne):
    """Opens and checks a sequence's file whenever some of its steps are needed."""

    files: Sequence[File]
    lengths: Array
    template: Array  # it has the dtype and the shape of a step that every file must have
    watch: FileWatch

    def steps(self, sequence: int, start: int, stop: int) -> Array:
        file = self.files[sequence]
        array = _checked(_map_npy(file), str(file), self.template)
        if len(array) != (expected := self.lengths[sequence]):
            raise DataError(f"{file} has {len(array)} steps, not {expected} as expected")
        self.watch.check_file(file)
        return array[start:stop]


def _read_lengths(dataset: Section) -> Array:
    """Return the hparam `lengths`, which holds the numbers or names a file of them."""
    if isinstance(dataset["lengths"], list | tuple | np.ndarray):
        lengths = np.asarray(dataset["lengths"])
    else:
        blocks = read_line_blocks([File.named(dataset.paths("lengths")[0])])
        parts = [parse_numbers(block, "int32") for block in blocks]
        lengths = np.concatenate([np.zeros(0, np.int32), *parts])
    are_counts = lengths.size == 0 or (lengths.dtype.kind in "iu" and lengths.min() >= 0)
    if lengths.ndim != 1 or not are_counts:
        raise dataset.must_be("lengths", "whole numbers of at least 0, or a file of them")
    if lengths.sum(dtype=np.float64) > _MOST_STEPS:
        raise dataset.error("lengths", f"adds up to more than {_MOST_STEPS} steps")
    return lengths.astype(np.int64)


def _map_npy(file: File) -> Array:
    """Map the file's array, so that only what is used is read. Pickled arrays are refused."""
    if file.compression or is_url(file.path):
        raise DataError(f"{file}: an .npy file is read in place, so it must be local and plain")
    try:
        array = np.asarray(np.lib.format.open_memmap(file.path, "r"))
    except FileNotFoundError:
        raise MissingFileError(f"{file}: no such file") from None
    except Exception as error:  # the header is parsed as Python, which fails in many ways
        problem = f"cut short, or no .npy file of numbers ({printable(error)})"
        raise DataError(f"{file}: {problem}") from error
    refuse_huge_empty(array.shape, str(file))
    return array


def _checked(
    array: Array, name: str, first: Array | None = None, dtype_may_differ: bool = False
) -> Array:
    """Return the array, if it is a sequence of numbers with steps like those of the `first`."""
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold numbers, not {array.dtype}")
    if array.ndim == 0:
        raise DataError(f"{name} is a single number, not a sequence; set 'sequence' to false")
    if first is None:
        return array
    dtype_fits = dtype_may_differ or array.dtype.name == first.dtype.name
    if array.shape[1:] != first.shape[1:] or not dtype_fits:
        found, wanted = (f"{each.dtype.name}{list(each.shape[1:])}" for each in (array, first))
        raise DataError(f"{name} holds {found}, but the first holds {wanted}")
    return array


def _concatenate(parts: Sequence[Array]) -> Array:
    """Join the parts into a contiguous array in this machine's byte order.

    A single part that is already such an array is not copied.
    """
    filled = [part for part in parts if len(part)]
    if not filled:  # the part with the most axes knows the shape of a step
        filled = [max(parts, key=np.ndim, default=np.zeros(0))]
    values = filled[0] if len(filled) == 1 else np.concatenate(filled)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
