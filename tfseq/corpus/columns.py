"""What every dataset is before and after it is read: first a source, then a column."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from tfseq.arrays import Array, copy_ranges, offsets_of
from tfseq.corpus.locations import Locations
from tfseq.hparams.container import join
from tfseq.hparams.section import Function
from tfseq.io.files import File, list_files
from tfseq.io.in_place import RangeReader
from tfseq.store.cache import Store


class Kind(enum.Enum):
    """What an example of a column is, which decides the batchings that can take it.

    The values are the words that messages use.
    """

    SEQUENCE = "sequences"
    VALUE = "one value an example"
    NESTED = "utterances"
    BUNDLE = "lattices"
    OPAQUE = "records"


@dataclass(frozen=True, kw_only=True, eq=False)
class Source(ABC):
    """A dataset as the hparams describe it. `load` reads it into a column."""

    unit: ClassVar[str] = "lines"  # what messages call its examples
    # True if this source must see the other columns before it reads, as labels need the
    # features' frame period. It then gets them through `after_seeing`.
    needs_other_columns: ClassVar[bool] = False
    holds_ids: ClassVar[bool] = False  # True for a text whose files hold ids, and no strings

    name: str  # its `data_name`, or "" if its batch keys have no prefix
    hparam: str  # the path of its dict in the hparams, such as "datasets[0]"
    files: tuple[File, ...]
    is_globbed: bool = False  # True if a pattern found several files, and so chose their order
    transformations: tuple[Function, ...] = ()  # its `other_transformations`
    allows_extra_keys: bool = False  # True if it may hold utterances that the corpus lacks
    planned_only: str | None = None  # one of its hparams that the streamed route cannot honour
    aligned_with: str | None = None  # the dataset for each of whose steps it has one
    is_unaligned: bool = False  # True if `aligned_with` is false: it follows no other's steps
    opening: tuple[int, ...] = ()  # the ids of the markers before each sequence
    closing: tuple[int, ...] = ()  # and of those after it
    truncate_at: int | None = None  # the most steps that a sequence keeps, without its markers
    cuts_instead_of_dropping: bool = False  # True if only evaluation mode has set `truncate_at`
    truncates_left: bool = False  # True if it keeps the last steps, and not the first
    # If set, an example is stored as windows of so many steps, markers included, end to end.
    window: int | None = None
    pads_left: bool = False  # True if a row's padding comes before its steps
    drops_unlabelled: str | None = None  # the hparam under which texts without a label are dropped
    speed_factors: tuple[float, ...] = ()  # in training, each epoch draws one for each example
    crop_length: int | None = None  # in training, each epoch keeps a random range of so many steps
    # These three limit the length that an example has in a batch, with its markers.
    discard_under: int | None = None
    discard_over: int | None = None
    fixed_width: int | None = None

    def __post_init__(self) -> None:
        if self.aligned_with is not None:  # only columns can be aligned, whatever their format
            object.__setattr__(self, "planned_only", "aligned_with")
        elif self.pads_left or self.truncates_left:
            key = "pad_side" if self.pads_left else "truncate_side"
            object.__setattr__(self, "planned_only", key)
        elif self.varied_by is not None:
            object.__setattr__(self, "planned_only", self.varied_by)

    @property
    def varied_by(self) -> str | None:
        """An hparam of its own that changes its examples from epoch to epoch, if it has one."""
        if self.speed_factors:
            return "speed_factors"
        return None if self.crop_length is None else "crop_length"

    @property
    @abstractmethod
    def kind(self) -> Kind:
        """What its examples are."""

    @abstractmethod
    def load(self, store: Store) -> Column:
        """Read the files, or take from the store what an earlier run made of them."""

    def after_seeing(self, others: Sequence[Column]) -> Source:
        """This source, with what it has learnt from the columns that were read before it."""
        return self

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        """A last chance to change this source's column, once all columns are in one order."""
        return column

    @property
    def has_lengths(self) -> bool:
        """True if its examples have a time axis that batches are padded along."""
        return self.kind not in (Kind.VALUE, Kind.BUNDLE)

    def rejected_by_length(self, lengths: Any) -> dict[str, Array]:
        """For each length limit, a mask of the lengths (an array or a tensor) that break it."""
        rejected = {}
        if self.discard_under is not None:
            rejected[self.hparam_path("min_seq_length")] = lengths < self.discard_under
        if self.discard_over is not None:
            rejected[self.hparam_path("max_seq_length")] = lengths > self.discard_over
        return rejected

    def key(self, suffix: str) -> str:
        """The batch key of one of the dataset's outputs, such as "source_length" for "length"."""
        return f"{self.name}_{suffix}" if self.name else suffix

    def hparam_path(self, key: str) -> str:
        """The full path of one of the dataset's hparams, as errors and the report name it."""
        return join(self.hparam, key)

    def __str__(self) -> str:
        return f"'{self.hparam}' ({list_files(self.files)})" if self.files else f"'{self.hparam}'"


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequences that lie in one array: number `i` starts at `values[offsets[i]]`.

    `first` and `last` are markers that open and close each sequence without being stored.
    `lengths` count the markers, and leave out stored steps that truncation has cut off.
    """

    values: Array
    offsets: Array
    lengths: Array
    pad: float | Array = 0
    first: Any = None  # an id, or the pad value opposite another dataset's marker
    last: Any = None

    def ranges(self, sequence: Array, start: Array, length: Array) -> tuple[Array, Array]:
        """An array that holds these ranges of stored steps, and where each starts in it."""
        return self.values, self.offsets[sequence] + start

    def copy(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        """Copy each of these ranges of stored steps to its `target` in `out`."""
        copy_ranges(self.values, self.offsets[sequence] + start, length, out, target)

    def taken(self, places: Array) -> Sequences:
        """The sequences at `places`. No step is copied."""
        return replace(self, offsets=self.offsets[places], lengths=self.lengths[places])

    def starting_later(self, steps: Array) -> Sequences:
        """The sequences, each from so many stored steps on. Their `lengths` stay as they are."""
        return replace(self, offsets=self.offsets[: len(steps)] + steps)


@dataclass(frozen=True, kw_only=True, eq=False)
class ReadSequences(Sequences):
    """Sequences that stay in their files until `reader` is asked for a range of them.

    Here `offsets` are the reader's sequence numbers, and `values` is an empty array that gives
    only the dtype and the shape of a step.
    """

    reader: RangeReader
    skipped: Array | None = None  # the steps that truncation has cut off each sequence's start

    @classmethod
    def of(
        cls, reader: RangeReader, lengths: Array, dtype: DTypeLike, step: tuple[int, ...]
    ) -> Sequences:
        """All the reader's sequences, whose steps have the shape `step`."""
        return cls(np.zeros((0, *step), dtype), np.arange(len(lengths)), lengths, reader=reader)

    def ranges(self, sequence: Array, start: Array, length: Array) -> tuple[Array, Array]:
        targets = offsets_of(length)
        values = np.empty((targets[-1], *self.values.shape[1:]), self.values.dtype)
        self.copy(sequence, start, length, values, targets[:-1])
        return values, targets[:-1]

    def copy(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        filled = np.flatnonzero(length > 0)  # a reader takes no empty range
        if filled.size:
            if self.skipped is not None:
                start = start + self.skipped[sequence]
            numbers = self.offsets[sequence[filled]]
            self.reader.read(numbers, start[filled], length[filled], out, target[filled])

    def taken(self, places: Array) -> Sequences:
        skipped = None if self.skipped is None else self.skipped[places]
        offsets, lengths = self.offsets[places], self.lengths[places]
        return replace(self, offsets=offsets, lengths=lengths, skipped=skipped)

    def starting_later(self, steps: Array) -> Sequences:
        return replace(self, skipped=steps if self.skipped is None else self.skipped + steps)


@dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    """A dataset that has been read, with random access to its examples.

    This class holds what the planner and the report need. Its subclasses add the values.
    """

    source: Source
    size: int  # the number of examples
    lengths: Array | None = None  # the steps that each example takes up in a batch
    depths: Array | None = None  # the utterances of each example, if it is nested
    fixed_width: int | None = None  # the steps that every batch is padded to
    step_size: int = 1  # the numbers in one step
    steps_per_second: float | None = None  # of audio, and of features with a known frame period
    # Masks of the examples to drop, and of those that were shortened, by the hparam behind it.
    rejected: Mapping[str, Array] = field(default_factory=dict)
    cut: Mapping[str, Array] = field(default_factory=dict)
    keys: pa.LargeStringArray | None = None  # the examples' names, if they have any
    locations: Locations | None = None  # where they stand in the files
    frames: Array | None = None  # uncut lengths, which must equal other columns' `frames`
    metadata: Mapping[str, Any] = field(default_factory=dict)  # for `Builder.metadata`
    skipped: Mapping[str, str] = field(default_factory=dict)  # faults passed over: where -> why

    @property
    def name(self) -> str:
        """The dataset's name, which is unique in its corpus."""
        return self.source.name

    def check_files(self) -> None:
        """Raise `DataError` if a file that is read in place has changed. Each epoch asks first."""

    def taken(self, places: Array) -> Column:
        """The examples at `places`, in that order. Only a column with keys is ever reordered."""
        assert self.keys is not None
        return replace(
            self,
            size=len(places),
            keys=self.keys.take(places),
            locations=None,  # they no longer hold, and the keys name the examples
            lengths=None if self.lengths is None else self.lengths[places],
            depths=None if self.depths is None else self.depths[places],
            frames=None if self.frames is None else self.frames[places],
            rejected={reason: mask[places] for reason, mask in self.rejected.items()},
            cut={reason: mask[places] for reason, mask in self.cut.items()},
            **self.subclass_fields_at(places),
        )

    def subclass_fields_at(self, places: Array) -> dict[str, Any]:
        """For `taken`: the fields that a subclass adds, of the examples at `places`."""
        return {}


@dataclass(frozen=True, kw_only=True, eq=False)
class ValueColumn(Column):
    """One value, or one array of a fixed shape, for each example."""

    key: str  # its batch key
    values: Array
    pad: float | Array = 0  # for filler rows

    def subclass_fields_at(self, places: Array) -> dict[str, Any]:
        return {"values": self.values[places]}


@dataclass(frozen=True, kw_only=True, eq=False)
class BundleColumn(Column):
    """Several arrays for each example, such as a lattice's, which are never cut.

    The mappings are by the suffix of the batch key.
    """

    parts: Mapping[str, Sequences]
    values: Mapping[str, Array]  # each has one value for each example

    def subclass_fields_at(self, places: Array) -> dict[str, Any]:
        return {
            "parts": {suffix: part.taken(places) for suffix, part in self.parts.items()},
            "values": {suffix: values[places] for suffix, values in self.values.items()},
        }
