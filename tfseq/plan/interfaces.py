"""What a new batching or ordering implements, and what it reads its hparams from.

A batching goes through three stages. Its `BatchingType` reads the hparams and gives
`BatchingOptions`. Those are called with the items' lengths and give a `Batching`, which then
makes the `Plan` of each epoch.
"""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.join import Corpus
from tfseq.hparams.section import Section
from tfseq.plan.drawing import Draw, DrawnPlan
from tfseq.plan.randomness import EpochContext
from tfseq.plan.segments import Items, Layout, Plan

# Top-level hparams that several steps refuse.
BUCKET_KEYS = ("bucket_boundaries", "bucket_batch_sizes", "bucket_length_fn")
CHUNK_KEYS = ("chunking", "chunk_context")
BUFFER_KEYS = ("shuffle_buffer_size", "shard_and_shuffle")
SCHEDULE_KEYS = ("partition_epoch", "repeat_epoch")
POOL_KEY = "shuffle_frames_of_nseqs"
SHUFFLE_CHUNKS_KEY = "shuffle_chunks"
REST_KEY = "allow_smaller_final_batch"

# The `batching` hparams of all CNTK's batchings. The schedule and the ordering act on them.
CNTK_DEFAULTS = {"epoch_size": None, "randomization_window": None}


class Handling(enum.Enum):
    """What a step does to examples, which decides the kinds of dataset that it can take."""

    KEEPS_APART = enum.auto()  # each example has a row to itself
    JOINS = enum.auto()  # whole examples share rows
    CUTS = enum.auto()  # an example may be spread over several rows


class BufferUse(enum.Enum):
    """What `shuffle_buffer_size` means under a batching."""

    SLIDING = enum.auto()  # examples pass through a buffer, as in Texar
    CLOSED_WINDOWS = enum.auto()  # runs of examples are shuffled and batched each on their own
    REFUSED = enum.auto()  # the batching always mixes the whole corpus


@dataclass(frozen=True)
class BatchingType:
    """An entry of `BATCHINGS`: all that the other steps need to know about a batching.

    Attributes:
        read: Checks the hparams and returns the options.
        defaults: The keys of the `batching` dict, other than `type`, with their defaults.
        refuses: The top-level hparams that must keep their defaults.
        handling: Whether it joins or cuts examples.
        buffer_use: What it makes of `shuffle_buffer_size`.
        needs_lengths: True if some dataset must have lengths.
        rows_are_frames: True if it shuffles single frames and cuts `epoch_size` to the frame, so
            that the ordering and the schedule must leave both to it.
        variants: For a switch among `defaults`, the entry that applies when that switch is on.
    """

    read: Callable[[PlanRequest], BatchingOptions]
    defaults: Mapping[str, Any]
    refuses: Collection[str] = ()
    handling: Handling = Handling.KEEPS_APART
    buffer_use: BufferUse = BufferUse.REFUSED
    needs_lengths: bool = True
    rows_are_frames: bool = False
    variants: Mapping[str, BatchingType] = field(default_factory=dict)


@dataclass(frozen=True)
class PlanRequest:
    """What the steps read their options from. No data file has been opened yet."""

    hparams: Section  # the top level
    batching: Section  # the `batching` dict, with its type's defaults filled in
    batching_type: BatchingType
    measured: Sequence[str]  # the datasets whose examples have lengths
    bucket_by: Sequence[str]  # the datasets whose length picks an example's bucket

    @property
    def batch_size(self) -> int:
        """The checked `batch_size`."""
        return self.hparams.integer("batch_size", 1)

    @property
    def keeps_rests(self) -> bool:
        """True if a final batch that is not full is kept."""
        return bool(self.hparams[REST_KEY])

    @property
    def batching_name(self) -> str:
        """The batching as error messages name it."""
        return f"'batching.type' '{self.batching['type']}'"


class BatchingOptions(ABC):
    """A batching's checked hparams, before it has seen any lengths."""

    @abstractmethod
    def __call__(self, items: Items) -> Batching:
        """Do the work that all epochs share, and return the batching of these items."""

    @abstractmethod
    def in_file_order(self) -> BatchingOptions:
        """Return the most similar batching that keeps the order, with one item in each row.

        It drops the items that this one drops as oversized, and no others.
        """

    def for_corpus(self, corpus: Corpus) -> BatchingOptions:
        """Return the options with what only the data can tell, such as the steps in a second."""
        return self

    def keeping_all(self) -> BatchingOptions:
        """Return the same batching, but keeping a short final batch and free to reorder."""
        return self

    @property
    def takes_histograms(self) -> bool:
        """True if the batching heeds `Items.counts`, and has a `plan_drawn`."""
        return False

    def distinctions(self, lengths: Mapping[str, Array]) -> Sequence[Array]:
        """Return what must be equal for examples of nearly equal lengths to share a class."""
        return list(lengths.values())


class Batching(ABC):
    """Puts the items of one corpus into batches.

    Attributes:
        layout: What holds for all of its batches.
        rejected: For each reason, a mask of the items that it cannot take.
        oversized: A mask of the items that break its budget even alone.
        ignores_order: True if the same items make the same number of batches in any order.
        takes_windows: True if it can plan an order one window after another.
        varies_by_epoch: True if its settings, such as the number of rows, depend on the epoch.
        epoch_frames: The frames in an epoch, if the batching decides that.
        spare_batches: The most batches that a window of the order has beyond its items'
            `batch_shares`, since not all are full.
    """

    layout: Layout
    rejected: Mapping[str, Array] = MappingProxyType({})
    oversized: Array | None = None
    ignores_order = False
    takes_windows = False
    varies_by_epoch = False
    epoch_frames: int | None = None
    spare_batches = 0

    @abstractmethod
    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        """Return the batches of the items whose indices `order` lists."""

    def plan_part(self, order: Array, epoch: EpochContext, is_last: bool) -> tuple[Plan, Array]:
        """Plan one window. Also return the items that must wait for the next window's batches."""
        return self.plan(order, epoch), np.zeros(0, np.int64)

    def plan_drawn(
        self, draw: Draw, epoch: EpochContext, earlier_epochs: int, is_last: bool
    ) -> DrawnPlan:
        """Return the batches of a draw from a histogram, whose classes are the items.

        The last two arguments place the epoch in its pass, for batches that span epochs.
        """
        raise NotImplementedError

    def most_batches(self, items: int, copies: int) -> int:
        """Bound the batches that so many items make, if none occurs more than `copies` times."""
        return items

    def batch_shares(self) -> Array | None:
        """Return the part of a full batch that each item takes, if that bounds their number."""
        return None

    def large_batch(self) -> tuple[int, Mapping[str, int]]:
        """Return the rows of one of the largest batches, and any widths that it is padded to."""
        return self.layout.rows or 1, self.layout.widths


@dataclass(frozen=True)
class Windows:
    """An order in `count` parts. `at(number)` works a part out only when it is needed."""

    count: int
    at: Callable[[int], Array]


class Ordering(ABC):
    """Puts the examples of a sweep, which is one pass over the corpus, in order."""

    @property
    @abstractmethod
    def is_random(self) -> bool:
        """True if the order depends on the seed."""

    @property
    def shuffles_batches(self) -> bool:
        """True if the batching should shuffle too, rather than follow the order."""
        return self.is_random

    @property
    def is_permutation(self) -> bool:
        """True if every example comes exactly once in a sweep."""
        return True

    @property
    def most_examples(self) -> int | None:
        """A bound on the length of a sweep, if that can exceed the number of examples."""
        return None

    @abstractmethod
    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        """Return the order of a sweep, as indices into `examples`."""

    def windows(self, examples: Items, seed: int, sweep: int) -> Windows:
        """Return the same order in parts, so that it need not be in memory all at once."""
        return Windows(1, lambda _: self.order(examples, seed, sweep))
