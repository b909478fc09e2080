"""Sources and columns of numbers, whatever format they come from.

A format subclasses `ArraySource` and writes `read`. Length limits, padding, stacked frames and
values that repeat along another dataset are then done here, once for all formats.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Kind, ReadSequences, Sequences, Source, ValueColumn
from tfseq.corpus.locations import Locations
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.io.in_place import FileWatch
from tfseq.store.cache import Store

# An array without values takes no room in its file, so the file's size does not limit its shape.
_MOST_EMPTY_ROWS = 1 << 20
_MOST_EMPTY_STEP_SIZE = 1 << 26


@dataclass(frozen=True)
class Stacking:
    """The hparam `stack_frames`: each step is joined with so many neighbours on each side."""

    left: int
    right: int
    repeats_edge: bool  # past an end, the last step stands in; if False, zeros do

    @property
    def window(self) -> int:
        """The number of steps that are joined into one."""
        return self.left + 1 + self.right


@dataclass(frozen=True, eq=False)
class SparseSteps:
    """Sparse vectors of size `dim`. Step `i` has the entries `bounds[i]` up to `bounds[i + 1]`."""

    bounds: Array
    indices: Array  # they rise within a step
    values: Array
    dim: int


@dataclass(frozen=True, eq=False)
class ArrayData:
    """What a format has read."""

    sequences: Sequences
    keys: pa.LargeStringArray | None = None  # the examples' names, to join datasets by
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # Further values for each step, by the suffix of their batch key.
    extras: Mapping[str, Sequences] = field(default_factory=dict)
    sparse: SparseSteps | None = None  # if given, the sequences hold step numbers in it
    is_frame_aligned: bool = False  # the default of the hparam `frame_aligned`
    skipped: Mapping[str, str] = field(default_factory=dict)  # faults passed over: where -> why
    locations: Locations | None = None  # where the examples stand in the files
    watch: FileWatch | None = None  # over the files that the sequences stay in
    # What to call examples that have no keys. Datasets are not joined by these, which may repeat.
    names: pa.LargeStringArray | None = None
    rejected: Mapping[str, Array] = field(default_factory=dict)  # examples to drop, by hparam
    steps_per_second: float | None = None

    @property
    def step_shape(self) -> tuple[int, ...]:
        """The shape of one step."""
        return (self.sparse.dim,) if self.sparse else self.sequences.values.shape[1:]


@dataclass(frozen=True, kw_only=True, eq=False)
class ArraySource(Source):
    """A dataset of sequences of numbers or, if not `is_sequence`, of a single step an example."""

    unit: ClassVar[str] = "sequences"

    is_sequence: bool
    repeat_over: str | None  # the dataset along whose steps the single step is repeated
    is_frame_aligned: bool | None  # None leaves it to the format
    pad: float
    stacking: Stacking | None
    truncate_at: int | None
    frame_tolerance: int = 0  # the frames by which it may differ from other frame-aligned datasets
    # The hparams that were given in place of others, as `max_seconds` for `max_seq_length`.
    renamed_hparams: Mapping[str, str] = field(default_factory=dict)

    @abstractmethod
    def read(self, store: Store) -> ArrayData:
        """The sequences as the files have them."""

    @property
    def kind(self) -> Kind:
        return Kind.SEQUENCE if self.is_sequence or self.repeat_over is not None else Kind.VALUE

    def hparam_path(self, key: str) -> str:
        return super().hparam_path(self.renamed_hparams.get(key, key))

    def load(self, store: Store) -> Column:
        return self.column_of(self.read(store))

    def column_of(self, data: ArrayData) -> Column:
        """Apply the length limits and the padding to what `read` gave."""
        if data.sparse and (self.stacking or not self.is_sequence):
            raise HParamsError(
                f"{self} is sparse, so it takes no 'stack_frames', 'sequence' or 'repeat_over'"
            )
        dtype = (data.sparse or data.sequences).values.dtype.name
        column = self._sequence_column(data) if self.is_sequence else self._value_column(data)
        metadata = {"dtype": dtype, "shape": data.step_shape, **data.metadata}
        return replace(
            column,
            keys=data.keys,
            locations=data.locations,
            metadata=metadata,
            skipped=data.skipped,
        )

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        """With `repeat_over`, each example's value becomes a sequence as long as the other's."""
        if self.repeat_over is None:
            return column
        other = others[self.repeat_over]
        assert isinstance(column, ValueColumn)
        assert other.lengths is not None
        # The gather indexes these values directly, which is not safe on a file that may change.
        values = column.values.copy() if isinstance(column, MappedValueColumn) else column.values
        return ArrayColumn(
            source=self,
            size=column.size,
            lengths=other.lengths,
            fixed_width=other.fixed_width,
            step_size=int(np.prod(column.values.shape[1:])),
            locations=column.locations,
            metadata=column.metadata,
            skipped=column.skipped,
            sequences=Sequences(values, np.arange(column.size), other.lengths, column.pad),
        )

    def _sequence_column(self, data: ArrayData) -> ArrayColumn:
        lengths = whole_lengths = data.sequences.lengths
        cut = {}
        if self.truncate_at is not None:
            cut[self.hparam_path("max_seq_length")] = whole_lengths > self.truncate_at
            lengths = np.minimum(whole_lengths, self.truncate_at)
        is_frame_aligned = self.is_frame_aligned
        if is_frame_aligned is None:
            is_frame_aligned = data.is_frame_aligned
        pad = -1 if data.sparse else self._pad_like(data.sequences.values)
        return ArrayColumn(
            source=self,
            size=len(lengths),
            lengths=lengths,
            frames=whole_lengths if is_frame_aligned else None,
            fixed_width=self.fixed_width,
            step_size=int(np.prod(data.step_shape)),
            steps_per_second=data.steps_per_second,
            rejected={**data.rejected, **self.rejected_by_length(lengths)},
            cut=cut,
            sequences=replace(data.sequences, lengths=lengths, pad=pad),
            extras={key: replace(extra, lengths=lengths) for key, extra in data.extras.items()},
            sparse=data.sparse,
            watch=data.watch,
            names=data.names,
        )

    def _value_column(self, data: ArrayData) -> ValueColumn:
        lengths = data.sequences.lengths
        if (lengths != 1).any():
            place = int((lengths != 1).argmax())
            name = place + 1 if data.keys is None else quoted(data.keys[place].as_py())
            cause = self.hparam_path("sequence" if self.repeat_over is None else "repeat_over")
            raise DataError(
                f"{self}: example {name} has {lengths[place]} steps, but '{cause}' needs "
                "exactly one"
            )
        places = np.arange(len(lengths))
        stored, starts = data.sequences.ranges(places, np.zeros_like(places), lengths)
        # A slice leaves a mapped file unread, where indexing would copy it.
        values = stored[: len(places)] if np.array_equal(starts, places) else stored[starts]
        size, key, pad = len(values), self.key("values"), self._pad_like(values)
        if data.watch is None or isinstance(data.sequences, ReadSequences):  # they are in memory
            return ValueColumn(source=self, size=size, key=key, values=values, pad=pad)
        return MappedValueColumn(
            source=self, size=size, key=key, values=values, pad=pad, watch=data.watch
        )

    def _pad_like(self, values: Array) -> Array:
        """The hparam `pad_value` in the dtype of the values."""
        with np.errstate(all="ignore"):
            pad = np.array(self.pad).astype(values.dtype)
        if values.dtype.kind != "f" and pad != self.pad:
            path = self.hparam_path("pad_value")
            raise HParamsError(f"Hparam '{path}' does not fit {values.dtype}")
        return pad


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayColumn(Column):
    """Sequences of numbers or of arrays. `ArrayData` describes the fields."""

    source: ArraySource
    sequences: Sequences
    extras: Mapping[str, Sequences] = field(default_factory=dict)
    sparse: SparseSteps | None = None
    watch: FileWatch | None = None
    names: pa.LargeStringArray | None = None

    def check_files(self) -> None:
        if self.watch is not None:
            self.watch.check()

    def subclass_fields_at(self, places: Array) -> dict[str, Any]:
        extras = {suffix: extra.taken(places) for suffix, extra in self.extras.items()}
        return {"sequences": self.sequences.taken(places), "extras": extras}


@dataclass(frozen=True, kw_only=True, eq=False)
class MappedValueColumn(ValueColumn):
    """Values that are a mapping of the file that `watch` is over."""

    watch: FileWatch

    def check_files(self) -> None:
        self.watch.check()


def refuse_huge_empty(shape: tuple[int, ...], name: str) -> None:
    """Raise `DataError` for a shape like (10**9, 0), whose rows or padding would fill memory."""
    if 0 not in shape:
        return
    empty_axis = shape.index(0)
    rows = math.prod(shape[:empty_axis])
    step_size = math.prod(max(size, 1) for size in shape[empty_axis:])
    if rows > _MOST_EMPTY_ROWS or step_size > _MOST_EMPTY_STEP_SIZE:
        raise DataError(
            f"{name} has the shape {list(shape)} and so no values; such an array may have at most "
            f"{_MOST_EMPTY_ROWS} rows, and steps of size {_MOST_EMPTY_STEP_SIZE}"
        )
