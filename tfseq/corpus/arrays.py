"""Datasets of NumPy arrays, in memory or in .npy files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import Column, Kind, Sequences, Source, ValueColumn
from tfseq.corpus.store import Store
from tfseq.errors import DataError, HParamsError
from tfseq.formats.files import File
from tfseq.formats.npy import map_npy
from tfseq.formats.shapes import read_shapes


@dataclass(frozen=True)
class Stacking:
    """Each step is joined with its neighbours. Past an end, the edge repeats or zeros stand in."""

    left: int
    right: int
    repeats_edge: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class ArraySource(Source):
    """`arrays`, or else `files`, hold one example each, unless they are `joined` or `stacked`."""

    unit: ClassVar[str] = "arrays"
    arrays: Any
    joined: Array | None  # the lengths of examples that lie end to end
    stacked: bool  # the first axis counts examples
    is_sequence: bool
    repeat_over: str | None
    shape_file: File | None
    pad: Any
    stacking: Stacking | None
    truncate_at: int | None

    @property
    def kind(self) -> Kind:
        return Kind.SEQUENCE if self.is_sequence or self.repeat_over is not None else Kind.VALUE

    def load(self, store: Store) -> Column:
        if not self.is_sequence:
            values, key = self._whole(), self.key("values")
            return ValueColumn(
                source=self, size=len(values), key=key, values=values, pad=self._pad(values)
            )
        sequences = self._sequences()
        lengths, cut = sequences.lengths, {}
        if self.truncate_at is not None:
            cut[self.reason("max_seq_length")] = lengths > self.truncate_at
            lengths = np.minimum(lengths, self.truncate_at)
        return ArrayColumn(
            source=self,
            size=len(lengths),
            lengths=lengths,
            fixed_width=self.fixed_width,
            step_size=int(np.prod(sequences.values.shape[1:])),
            rejected=self.rejected_by_length(lengths),
            cut=cut,
            sequences=replace(sequences, lengths=lengths, pad=self._pad(sequences.values)),
        )

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        if self.repeat_over is None:
            return column
        other = others[self.repeat_over]
        assert isinstance(column, ValueColumn)
        assert other.lengths is not None
        return ArrayColumn(
            source=self,
            size=column.size,
            lengths=other.lengths,
            fixed_width=other.fixed_width,
            step_size=int(np.prod(column.values.shape[1:])),
            sequences=Sequences(column.values, np.arange(column.size), other.lengths, column.pad),
        )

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
        first = _checked(map_npy(self.files[0]), str(self.files[0]))
        if self.shape_file is None:
            lengths = np.array(
                [len(_checked(map_npy(f), str(f), first)) for f in self.files], np.int64
            )
        else:
            lengths = read_shapes(self.shape_file).lengths
            if len(lengths) != len(self.files):
                raise DataError(
                    f"{self.shape_file} has {len(lengths)} lines for {len(self.files)} files"
                )
        return FileSequences(_joined([first[:0]]), lengths, lengths, files=self.files)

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

    def _pad(self, values: Array) -> Any:
        with np.errstate(all="ignore"):
            pad = np.array(self.pad).astype(values.dtype)
        if values.dtype.kind != "f" and pad != self.pad:
            raise HParamsError(f"Hparam '{self.reason('pad_value')}' does not fit {values.dtype}")
        return pad


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayColumn(Column):
    """Sequences of numbers or of arrays."""

    source: ArraySource
    sequences: Sequences


@dataclass(frozen=True, eq=False)
class FileSequences(Sequences):
    """One file a sequence. `values` is empty, and `offsets` holds the files' lengths."""

    files: Sequence[File] = ()

    def ranges(self, sequence: Array, start: Array, length: Array) -> tuple[Array, Array]:
        targets = offsets_of(length)
        values = np.empty((targets[-1], *self.values.shape[1:]), self.values.dtype)
        table = np.column_stack([sequence, start, length, targets[:-1]])[length > 0]
        opened, array = -1, values
        for number, first, count, target in table[np.argsort(table[:, 0])].tolist():
            if number != opened:
                file, opened = self.files[number], number
                array = _checked(map_npy(file), str(file), self.values)
                if len(array) != self.offsets[number]:
                    raise DataError(
                        f"{file} has {len(array)} steps, not {self.offsets[number]} as expected"
                    )
            values[target : target + count] = array[first : first + count]
        return values, targets[:-1]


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
