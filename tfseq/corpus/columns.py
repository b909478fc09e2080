"""What every dataset is before and after it is read: a source, then a column."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tfseq.arrays import Array
from tfseq.corpus.store import Store
from tfseq.formats.files import File, list_files
from tfseq.hparams.container import join
from tfseq.hparams.functions import Function


class Kind(enum.Enum):
    """What an example of a column is, which decides the plan steps that can take it."""

    SEQUENCE = "sequences"
    VALUE = "one value an example"
    NESTED = "utterances"
    OPAQUE = "records"


@dataclass(frozen=True, kw_only=True, eq=False)
class Source(ABC):
    """A dataset as the hparams describe it."""

    unit: ClassVar[str] = "lines"
    name: str  # "" if its batch keys have no prefix
    hparam: str  # where it sits in the hparams
    files: tuple[File, ...]
    transformations: tuple[Function, ...] = ()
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
        return self.kind is not Kind.VALUE

    def rejected_by_length(self, lengths: Any) -> dict[str, Any]:
        """For each limit, which of the lengths break it. They may be an array or a tensor."""
        rejected = {}
        if self.discard_under is not None:
            rejected[self.reason("min_seq_length")] = lengths < self.discard_under
        if self.discard_over is not None:
            rejected[self.reason("max_seq_length")] = lengths > self.discard_over
        return rejected

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        """The column as it is once the others are known."""
        return column

    @abstractmethod
    def load(self, store: Store) -> Column:
        """Read the files, or take what an earlier run made of them."""

    def key(self, suffix: str) -> str:
        """The batch key for one of the dataset's outputs."""
        return f"{self.name}_{suffix}" if self.name else suffix

    def reason(self, key: str) -> str:
        """The report names a reason by the full path of the hparam behind it."""
        return join(self.hparam, key)

    def __str__(self) -> str:
        return f"'{self.hparam}' ({list_files(self.files)})" if self.files else f"'{self.hparam}'"


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequences that lie end to end in `values`.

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

    @property
    def name(self) -> str:
        """The dataset's name, unique in its corpus."""
        return self.source.name


@dataclass(frozen=True, kw_only=True, eq=False)
class ValueColumn(Column):
    """One value, or one array of a fixed shape, for each example."""

    key: str
    values: Array
    pad: Any = 0
