"""What an ordering and a batching have to do, and checks that several of them share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from tfseq.arrays import Array, expand_runs, run_maxima
from tfseq.corpus.columns import Kind, Source
from tfseq.errors import DataError, HParamsError, printable
from tfseq.hparams.section import Section
from tfseq.plan.randomness import EpochContext
from tfseq.plan.segments import Items, Layout, Plan, Segments, Shapes


class Windows(NamedTuple):
    """An order in `number` parts, each of which is worked out when it is asked for."""

    number: int
    at: Callable[[int], Array]


class Ordering(ABC):
    """Puts the examples of a sweep in order."""

    @property
    @abstractmethod
    def is_random(self) -> bool:
        """Whether the order depends on the seed."""

    @property
    def shuffles_batches(self) -> bool:
        """Whether the batching should shuffle too, rather than follow the order."""
        return self.is_random

    @property
    def is_permutation(self) -> bool:
        """Whether every example comes exactly once."""
        return True

    @abstractmethod
    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        """Places in `examples`."""

    def windows(self, examples: Items, seed: int, sweep: int) -> Windows:
        """The same order in parts."""
        return Windows(1, lambda _: self.order(examples, seed, sweep))


class Batching(ABC):
    """Puts items into batches."""

    layout: Layout
    rejected: Mapping[str, Array] = MappingProxyType({})  # reason -> mask of items it cannot take
    oversized: Array | None = None  # mask of items that break its budget even alone
    ignores_order = False  # whether the same items always make the same number of batches
    takes_windows = False  # whether it can plan an order one window after another
    varies_by_epoch = False
    epoch_frames: int | None = None  # if it decides the size of an epoch

    @abstractmethod
    def plan(self, order: Array, turn: EpochContext) -> Plan:
        """Batches of the items at `order`."""

    def plan_part(self, order: Array, turn: EpochContext, is_last: bool) -> tuple[Plan, Array]:
        """Like `plan`, with the items that it holds back for the batches of the next part."""
        return self.plan(order, turn), np.zeros(0, np.int64)

    def most_batches(self, items: int, copies: int) -> int:
        """A bound on the batches that so many items make, if none occurs over `copies` times."""
        return items


class BatchingOptions(ABC):
    """A batching before it has seen the lengths."""

    @abstractmethod
    def __call__(self, items: Items) -> Batching: ...

    @abstractmethod
    def in_file_order(self) -> BatchingOptions:
        """The nearest batching whose rows follow the order, each with one item, and lose none."""

    def keeping_all(self) -> BatchingOptions:
        """The same batching without dropping a final batch, and free to reorder."""
        return self


def equal_lengths(items: Items, step: str) -> Array:
    """The lengths, for a step that needs all columns to agree on them."""
    first, *others = items.lengths.values()
    for other in others:
        if (differs := other != first).any():
            raise DataError(
                f"Hparam {step} needs datasets of equal lengths, but {_first_of(items, differs)}"
            )
    return first.astype(np.int64)


def oversized_error(items: Items, is_oversized: Array, limit: str) -> DataError:
    """The error for items that fit no batch."""
    return DataError(
        f"Hparam {limit} is too small for {int(is_oversized.sum())} examples; "
        f"{_first_of(items, is_oversized)}. Raise it, set max_seq_length, or set "
        "'batching.oversized' to 'drop'."
    )


def _first_of(items: Items, mask: Array) -> str:
    place = int(mask.argmax())
    lengths = {name: int(own[place]) for name, own in items.lengths.items()}
    return f"example {items.example[place]} (counted from 0) has the lengths {printable(lengths)}"


class RowPlan(Plan):
    """Cuts `members` into runs at `bounds`, and plays the runs that `played` lists as batches.

    `adjust` may enlarge the runs' shapes.
    """

    def __init__(
        self,
        items: Items,
        members: Array,
        bounds: Array,
        played: Array,
        adjust: Callable[[Shapes], Shapes] = lambda shapes: shapes,
    ) -> None:
        self._adjust = adjust
        self._items, self._members, self._bounds, self._played = items, members, bounds, played

    def __len__(self) -> int:
        return len(self._played)

    def _shapes(self) -> Shapes:
        rows = np.diff(self._bounds)
        widths = {
            name: np.full(len(rows), self._items.fixed_widths[name])
            if name in self._items.fixed_widths
            else run_maxima(lengths[self._members], self._bounds)
            for name, lengths in self._items.lengths.items()
        }
        depths = {
            name: run_maxima(counts[self._members], self._bounds)
            for name, counts in self._items.depths.items()
        }
        return self._adjust(Shapes(rows, widths, depths=depths))[self._played]

    def segments(self, first: int, stop: int) -> Segments:
        runs = self._played[first:stop]
        firsts = self._bounds[runs]
        batch, row = expand_runs(self._bounds[runs + 1] - firsts)
        chosen = self._members[firsts[batch] + row]
        spans = {name: self._items.span(name, chosen) for name in self._items.lengths}
        example = self._items.example[chosen]
        return Segments(self.shapes[first:stop], example, batch, row, np.zeros_like(row), spans)


@dataclass(frozen=True)
class Given:
    """What a batching's options are read from."""

    top: Section
    own: Section
    measured: Sequence[str]  # the datasets that have lengths
    bucket_by: Sequence[str]

    @property
    def rows(self) -> int:
        """The `batch_size`."""
        return self.top.integer("batch_size", 1)

    @property
    def keeps_rest(self) -> bool:
        """The opposite of `drop_last`."""
        return bool(self.top["allow_smaller_final_batch"])


@dataclass(frozen=True)
class BatchingType:
    """`refuses` lists the top-level keys that must keep their defaults."""

    read: Callable[[Given], BatchingOptions]
    defaults: Mapping[str, Any]
    refuses: Collection[str] = ()
    kinds: Collection[Kind] = field(default=tuple(Kind))
    needs_lengths: bool = True


BUCKET_KEYS = ("bucket_boundaries", "bucket_batch_sizes", "bucket_length_fn")

CHUNK_KEYS = ("chunking", "chunk_context")

POOL_KEY, REST_KEY = "shuffle_frames_of_nseqs", "allow_smaller_final_batch"

CUTTABLE = (Kind.SEQUENCE, Kind.VALUE)


_CAUSES = {Kind.NESTED: "variable_utterance", Kind.OPAQUE: "feature_original_types"}


def refuse_uncuttable(sources: Sequence[Source], step: str, only_joins: bool = False) -> None:
    """A step that cuts or joins examples takes plain sequences and values, at their own lengths."""
    for source in sources:
        if source.kind is Kind.BUNDLE and not only_joins:
            cause, why = "data_type", f"it cannot cut {source.kind.value}"
        elif source.kind in _CAUSES:
            cause, why = _CAUSES[source.kind], f"it cannot cut or join {source.kind.value}"
        elif source.fixed_width is not None:
            cause, why = "pad_to_max_seq_length", "it sets the widths itself"
        else:
            continue
        raise HParamsError(
            f"Hparam '{source.hparam_path(cause)}' cannot be combined with {step}: {why}"
        )
