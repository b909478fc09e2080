"""Datasets of numbers, whatever format they come from."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Kind, Sequences, Source, ValueColumn
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.store.cache import Store


@dataclass(frozen=True)
class Stacking:
    """Each step is joined with its neighbours. Past an end, the edge repeats or zeros stand in."""

    left: int
    right: int
    repeats_edge: bool


@dataclass(frozen=True, eq=False)
class SparseSteps:
    """Step `i` has the entries from `bounds[i]` up to `bounds[i + 1]`, by rising index."""

    bounds: Array
    indices: Array
    values: Array
    dim: int


@dataclass(frozen=True, eq=False)
class ArrayData:
    """What a format has read. With `sparse`, the sequences' values are step numbers in it."""

    sequences: Sequences
    keys: Any = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Sequences] = field(default_factory=dict)  # more for each step, by suffix
    sparse: SparseSteps | None = None
    is_frame_aligned: bool = False  # unless the hparams say otherwise
    skipped: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class ArraySource(Source):
    """Unless it `is_sequence`, each example is a single step."""

    unit: ClassVar[str] = "sequences"
    is_sequence: bool
    repeat_over: str | None
    is_frame_aligned: bool | None
    pad: Any
    stacking: Stacking | None
    truncate_at: int | None

    @abstractmethod
    def read(self, store: Store) -> ArrayData:
        """The sequences as the files have them."""

    @property
    def kind(self) -> Kind:
        return Kind.SEQUENCE if self.is_sequence or self.repeat_over is not None else Kind.VALUE

    def load(self, store: Store) -> Column:
        stream = self.read(store)
        values, lengths = stream.sequences.values, stream.sequences.lengths
        if stream.sparse and (self.stacking or not self.is_sequence):
            raise HParamsError(
                f"{self} is sparse, so it takes no 'stack_frames', 'sequence' or 'repeat_over'"
            )
        step = (stream.sparse.dim,) if stream.sparse else values.shape[1:]
        dtype = (stream.sparse.values if stream.sparse else values).dtype.name
        common: dict[str, Any] = {
            "source": self,
            "size": len(lengths),
            "keys": stream.keys,
            "metadata": {"dtype": dtype, "shape": step, **stream.metadata},
            "skipped": stream.skipped,
        }
        if not self.is_sequence:
            values = self._single_steps(stream)
            return ValueColumn(
                **common, key=self.key("values"), values=values, pad=self._pad(values)
            )
        is_aligned = (
            stream.is_frame_aligned if self.is_frame_aligned is None else self.is_frame_aligned
        )
        frames, cut = lengths if is_aligned else None, {}
        if self.truncate_at is not None:
            cut[self.hparam_path("max_seq_length")] = lengths > self.truncate_at
            lengths = np.minimum(lengths, self.truncate_at)
        pad = -1 if stream.sparse else self._pad(values)
        return ArrayColumn(
            **common,
            lengths=lengths,
            frames=frames,
            fixed_width=self.fixed_width,
            step_size=int(np.prod(step)),
            rejected=self.rejected_by_length(lengths),
            cut=cut,
            sequences=replace(stream.sequences, lengths=lengths, pad=pad),
            extras={suffix: replace(own, lengths=lengths) for suffix, own in stream.extras.items()},
            sparse=stream.sparse,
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
            metadata=column.metadata,
            skipped=column.skipped,
            sequences=Sequences(column.values, np.arange(column.size), other.lengths, column.pad),
        )

    def _single_steps(self, stream: ArrayData) -> Array:
        sequences = stream.sequences
        places = np.arange(len(sequences.lengths))
        for place in places[sequences.lengths != 1][:1].tolist():
            name = place + 1 if stream.keys is None else quoted(stream.keys[place].as_py())
            cause = self.hparam_path("sequence" if self.repeat_over is None else "repeat_over")
            raise DataError(
                f"{self}: example {name} has {sequences.lengths[place]} steps, but '{cause}' "
                "needs exactly one"
            )
        values, starts = sequences.ranges(places, np.zeros_like(places), sequences.lengths)
        is_in_order = np.array_equal(starts, places)
        return values[: len(places)] if is_in_order else values[starts]

    def _pad(self, values: Array) -> Any:
        with np.errstate(all="ignore"):
            pad = np.array(self.pad).astype(values.dtype)
        if values.dtype.kind != "f" and pad != self.pad:
            raise HParamsError(
                f"Hparam '{self.hparam_path('pad_value')}' does not fit {values.dtype}"
            )
        return pad


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayColumn(Column):
    """Sequences of numbers or of arrays."""

    source: ArraySource
    sequences: Sequences
    extras: Mapping[str, Sequences] = field(default_factory=dict)
    sparse: SparseSteps | None = None

    def own_fields_at(self, places: Array) -> dict[str, Any]:
        extras = {suffix: own.taken(places) for suffix, own in self.extras.items()}
        return {"sequences": self.sequences.taken(places), "extras": extras}
