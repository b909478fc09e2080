"""What every dataset is before and after it is read: a source, then a column."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array, copy_ranges, offsets_of
from tfseq.hparams.container import join
from tfseq.hparams.section import Function
from tfseq.io.files import File, list_files
from tfseq.io.in_place import RangeReader
from tfseq.store.cache import Store


class Kind(enum.Enum):
    """What an example of a column is, which decides the plan steps that can take it."""

    SEQUENCE = "sequences"
    VALUE = "one value an example"
    NESTED = "utterances"
    BUNDLE = "lattices"
    OPAQUE = "records"


@dataclass(frozen=True, kw_only=True, eq=False)
class Source(ABC):
    """A dataset as the hparams describe it."""

    unit: ClassVar[str] = "lines"
    needs_other_columns: ClassVar[bool] = False  # whether it wants to be `told` of the others first
    name: str  # "" if its batch keys have no prefix
    hparam: str  # where it sits in the hparams
    files: tuple[File, ...]
    transformations: tuple[Function, ...] = ()
    allows_extra_keys: bool = False  # whether it may hold utterances that the corpus lacks
    planned_only: str | None = None  # a key of its own that the streamed route cannot honour
    # Limits on the length in a batch, which counts markers.
    discard_under: int | None = None
    discard_over: int | None = None
    fixed_width: int | None = None

    @property
    @abstractmethod
    def kind(self) -> Kind:
        """What its examples are."""

    @property
    def has_lengths(self) -> bool:
        """Whether its examples differ in length."""
        return self.kind not in (Kind.VALUE, Kind.BUNDLE)

    def rejected_by_length(self, lengths: Any) -> dict[str, Any]:
        """For each limit, which of the lengths break it. They may be an array or a tensor."""
        rejected = {}
        if self.discard_under is not None:
            rejected[self.hparam_path("min_seq_length")] = lengths < self.discard_under
        if self.discard_over is not None:
            rejected[self.hparam_path("max_seq_length")] = lengths > self.discard_over
        return rejected

    def after_seeing(self, others: Sequence[Column]) -> Source:
        """The source with what it takes over from the columns that do not load late."""
        return self

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        """The column as it is once all are joined."""
        return column

    @abstractmethod
    def load(self, store: Store) -> Column:
        """Read the files, or take what an earlier run made of them."""

    def key(self, suffix: str) -> str:
        """The batch key for one of the dataset's outputs."""
        return f"{self.name}_{suffix}" if self.name else suffix

    def hparam_path(self, key: str) -> str:
        """The report names a reason by the full path of the hparam behind it."""
        return join(self.hparam, key)

    def __str__(self) -> str:
        return f"'{self.hparam}' ({list_files(self.files)})" if self.files else f"'{self.hparam}'"


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequences that start at `offsets` in `values`.

    `first` and `last` are markers that frame each sequence without being stored. `lengths` count
    them, and may stop short of what is stored.
    """

    values: Array
    offsets: Array
    lengths: Array
    pad: Any = 0
    first: int | None = None
    last: int | None = None

    def ranges(self, sequence: Array, start: Array, length: Array) -> tuple[Array, Array]:
        """An array that holds these ranges of stored steps, and where each starts in it."""
        return self.values, self.offsets[sequence] + start

    def copy(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        """Put each of these ranges of stored steps at its `target` in `out`."""
        copy_ranges(self.values, self.offsets[sequence] + start, length, out, target)

    def taken(self, places: Array) -> Sequences:
        """The sequences at `places`. No step is copied."""
        return replace(self, offsets=self.offsets[places], lengths=self.lengths[places])


@dataclass(frozen=True, kw_only=True, eq=False)
class ReadSequences(Sequences):
    """Sequences that `reader` fetches by the numbers in `offsets`. `values` has no steps."""

    reader: RangeReader

    @classmethod
    def of(
        cls, reader: RangeReader, lengths: Array, dtype: Any, step: tuple[int, ...]
    ) -> Sequences:
        """All the reader's sequences, with steps of shape `step`."""
        return cls(np.zeros((0, *step), dtype), np.arange(len(lengths)), lengths, reader=reader)

    def ranges(self, sequence: Array, start: Array, length: Array) -> tuple[Array, Array]:
        targets = offsets_of(length)
        values = np.empty((targets[-1], *self.values.shape[1:]), self.values.dtype)
        self.copy(sequence, start, length, values, targets[:-1])
        return values, targets[:-1]

    def copy(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        if (used := np.flatnonzero(length > 0)).size:
            numbers = self.offsets[sequence[used]]
            self.reader.read(numbers, start[used], length[used], out, target[used])


@dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    """A dataset with random access to its examples."""

    source: Source
    size: int
    lengths: Array | None = None  # steps that each example takes up in a batch
    depths: Array | None = None  # utterances of each example, if it is nested
    fixed_width: int | None = None
    step_size: int = 1
    rejected: Mapping[str, Array] = field(default_factory=dict)  # reason -> mask of examples
    cut: Mapping[str, Array] = field(default_factory=dict)
    keys: Any = None  # an Arrow array of large strings, if its examples have names
    frames: Array | None = None  # the counts that have to agree with other columns' `frames`
    metadata: Mapping[str, Any] = field(default_factory=dict)
    skipped: Mapping[str, str] = field(default_factory=dict)  # faults passed over: where -> why

    @property
    def name(self) -> str:
        """The dataset's name, unique in its corpus."""
        return self.source.name

    def taken(self, places: Array) -> Column:
        """The examples at `places`, of a column that has keys."""
        per_example = {name: getattr(self, name) for name in ("lengths", "depths", "frames")}
        return replace(
            self,
            size=len(places),
            keys=self.keys.take(places),
            rejected={reason: mask[places] for reason, mask in self.rejected.items()},
            cut={reason: mask[places] for reason, mask in self.cut.items()},
            **{name: own[places] for name, own in per_example.items() if own is not None},
            **self.own_fields_at(places),
        )

    def own_fields_at(self, places: Array) -> dict[str, Any]:
        """The fields that the column's type adds, for the examples at `places`."""
        return {}


@dataclass(frozen=True, kw_only=True, eq=False)
class ValueColumn(Column):
    """One value, or one array of a fixed shape, for each example."""

    key: str
    values: Array
    pad: Any = 0

    def own_fields_at(self, places: Array) -> dict[str, Any]:
        return {"values": self.values[places]}


@dataclass(frozen=True, kw_only=True, eq=False)
class BundleColumn(Column):
    """For each example some arrays, which are never cut. The mappings are by batch key suffix."""

    parts: Mapping[str, Sequences]
    values: Mapping[str, Array]  # one for each example

    def own_fields_at(self, places: Array) -> dict[str, Any]:
        return {
            "parts": {suffix: part.taken(places) for suffix, part in self.parts.items()},
            "values": {suffix: values[places] for suffix, values in self.values.items()},
        }
