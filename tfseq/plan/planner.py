"""Running the plan steps in turn: select, chunk, order, cut into epochs, and batch."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.join import Corpus
from tfseq.hparams.limits import INT64
from tfseq.plan.batching.examples import Carry, ExampleBatching
from tfseq.plan.chunk_shuffling import LongExampleCheck
from tfseq.plan.chunking import Chunking, Context
from tfseq.plan.corruption import Corruption
from tfseq.plan.frame_pools import PooledPlan
from tfseq.plan.in_windows import WindowedPlan
from tfseq.plan.interfaces import (
    BatchingOptions,
    Ordering,
    Windows,
)
from tfseq.plan.padding import LeftPaddedPlan
from tfseq.plan.randomness import EpochContext
from tfseq.plan.schedule import Schedule
from tfseq.plan.segments import Items, Plan
from tfseq.plan.selection import Selection
from tfseq.plan.sizes import SizeLimit
from tfseq.plan.variation import Variation
from tfseq.plan.varied import VariedBatching

# Raise this in a release that gives other batches for the same data, hparams and seed.
PLAN_VERSION = 1

# Prefetching reads two epochs at once, and another reader may be half-way through a third.
_PLANS_KEPT = 3

# The search for an epoch that has a batch gives up after this many.
_EMPTY_EPOCHS_SKIPPED = 1000


@dataclass(frozen=True)
class PlanOptions:
    """The checked hparams of each step."""

    seed: int
    selection: Selection
    ordering: Ordering
    batching: BatchingOptions
    chunking: Chunking | None = None
    context: Context = field(default_factory=dict)
    schedule: Schedule = field(default_factory=Schedule)
    pooled_examples: int = 0  # `shuffle_frames_of_nseqs`; 0 turns it off
    orders_chunks: bool = False  # `shuffle_chunks`: the ordering and the schedule take chunks
    long_example_check: LongExampleCheck | None = None
    left_padded: tuple[str, ...] = ()  # the datasets whose padding comes first
    size_limit: SizeLimit = field(default_factory=SizeLimit)
    corruption: Corruption | None = None
    variation: Variation | None = None  # the speeds and crops that each epoch draws

    def for_evaluation(self, ordering: Ordering, batching: BatchingOptions) -> "PlanOptions":
        """Return options under which each selected example comes once, with its own frames."""
        return replace(
            self,
            ordering=ordering,
            batching=batching,
            schedule=Schedule(),
            pooled_examples=0,
            orders_chunks=False,
            variation=None,
        )


class Planner:
    """Makes the plan of any epoch from its number, without planning the epochs before it.

    Attributes:
        corpus: The corpus that it plans.
        examples: The examples that the selection keeps.
        chunks: What the chunking makes of `examples`, or None without chunking.
        items: What the batching takes: the examples or their chunks, with any context.
        layout: What holds for all batches.
    """

    def __init__(self, corpus: Corpus, options: PlanOptions) -> None:
        self.corpus = corpus
        # Planners that are made from these options later need not warn again.
        self.options = replace(options, long_example_check=None)
        self.examples = self._select()
        if options.corruption:
            self.examples = options.corruption.without_markers(self.examples)
        self.chunks = options.chunking.apply(self.examples) if options.chunking else None
        self._first_chunks = offsets_of(self.chunks.counts if self.chunks else np.zeros(0, int))
        self.items = (self.chunks.items if self.chunks else self.examples).widened(options.context)
        if options.corruption:
            self.items = options.corruption.apply(self.items)
        self._ordered = self.items if options.orders_chunks else self.examples
        # One row is checked first, since a batching computes with the fixed widths.
        options.size_limit.check(1, self.items.fixed_widths, self.items, self.examples)
        if options.variation is None:
            self.batching = options.batching(self.items)
        else:
            self.batching = VariedBatching(options.variation, corpus, options.batching, self.items)
        options.size_limit.check(*self.batching.large_batch(), self.items, self.examples)
        self.layout = self.batching.layout
        if options.corruption:
            self.layout = options.corruption.layout(self.layout)
        epoch_frames = self.batching.epoch_frames or options.schedule.frames
        self.schedule = replace(options.schedule, frames=epoch_frames)
        self.schedule.check_size(self.items)
        if options.long_example_check:
            options.long_example_check(self.examples, self.chunks)
        if options.pooled_examples:
            self._frames = self.examples.equal_lengths("'shuffle_frames_of_nseqs'")
            self.layout = replace(self.layout, shares_rows=True)  # each step is a segment
        self._has_all_items = options.schedule.is_whole and options.ordering.is_permutation
        self._is_one_sweep = (
            self._has_all_items and options.schedule.repeats == 1 and not options.pooled_examples
        )
        self._forget_plans()

    def reseeded(self, seed: int) -> "Planner":
        """Return a planner with another seed. It shares the work that does not depend on that."""
        other = copy.copy(self)
        other.options = replace(self.options, seed=seed)
        other._forget_plans()
        return other

    def order(self, epoch: int) -> Array:
        """Return the epoch's items, in the order in which the batching meets them."""
        return self._items_of(self._scheduled(epoch))

    def is_batched(self) -> Array:
        """Return a mask of the items that the batching does not reject."""
        is_batched = np.ones(len(self.items), bool)
        for is_rejected in self.batching.rejected.values():
            is_batched &= ~is_rejected
        return is_batched

    def plan(self, epoch: int) -> Plan:
        """Return the batches of one epoch on its own, with nothing carried in or out."""
        return self._plans(epoch, epoch, True)  # a pass that begins and ends with it

    @cached_property
    def steady_count(self) -> int | None:
        """The number of batches if it is sure to be the same in every epoch, and otherwise None."""
        has_one_order = self._has_all_items and not self.options.ordering.is_random
        order_is_harmless = has_one_order or (self._has_all_items and self.batching.ignores_order)
        if order_is_harmless and not self.batching.varies_by_epoch:
            return len(self.plan(0))
        return None

    def num_batches(self, epoch: int) -> int:
        """Return the length of `plan(epoch)`, if possible without planning that epoch."""
        return len(self.plan(epoch)) if self.steady_count is None else self.steady_count

    def next_with_batches(self, epoch: int) -> int:
        """Return the first epoch from `epoch` on that has a batch, or where the search gave up."""
        ahead = range(epoch, epoch + _EMPTY_EPOCHS_SKIPPED)
        return next((number for number in ahead if self.num_batches(number)), ahead.stop)

    def most_batches(self) -> int:
        """Return a number of batches that no epoch exceeds."""
        items, copies = self.schedule.most(self._ordered)
        if not self.options.ordering.is_permutation:
            copies = items = self.options.ordering.most_examples or items
        if self.chunks and not self.options.orders_chunks:
            items *= int(self.chunks.counts.max(initial=0))
        as_one_window = self.batching.most_batches(min(items, copies * len(self.items)), copies)
        return as_one_window + (self._windows(0).count - 1) * self.batching.spare_batches

    def plan_in_pass(self, epoch: int, first_epoch: int, epochs: int | None) -> Plan:
        """Return the batches that `epoch` completes in a pass of `epochs` epochs (None: no end)."""
        if self._carry is None:
            return self.plan(epoch)
        return self._plans(epoch, first_epoch, epoch - first_epoch + 1 == epochs)

    def pass_length(self, epochs: int) -> int | None:
        """Return the number of batches in any pass of `epochs` epochs.

        It is None if passes differ, or if the number is too large for a dataset to declare.
        """
        if self._carry is not None:
            count = self._carry.batching.count_over(epochs)
        elif self.steady_count is not None:
            count = self.steady_count * epochs
        else:
            return None
        return count if count <= INT64 else None

    def is_empty(self) -> bool:
        """Return True if even an endless pass has no batch."""
        return not len(self.items) or (self._carry is None and self.steady_count == 0)

    def _select(self) -> Items:
        return self.options.selection.apply(self.corpus)

    def _forget_plans(self) -> None:
        # In Texar's batching, a batch that is not full at the end of an epoch fills in the next.
        self._carry = None
        batching = self.batching
        if self._is_one_sweep and isinstance(batching, ExampleBatching) and batching.spans_epochs:
            self._carry = Carry(batching, self._windows)
        self._plans = lru_cache(_PLANS_KEPT)(self._make_plan)

    def _finished(self, plan: Plan) -> Plan:
        """Add the steps that only rewrite the batching's segments and shapes."""
        if self.options.corruption:
            plan = self.options.corruption.plan(plan)
        return LeftPaddedPlan(plan, self.options.left_padded) if self.options.left_padded else plan

    def _scheduled(self, epoch: int) -> Array:
        """Return the epoch's order of examples, or with `orders_chunks` of chunks."""
        sweep = partial(self.options.ordering.order, self._ordered, self.options.seed)
        return self.schedule.examples_of(epoch, sweep, self._ordered)

    def _items_of(self, examples: Array) -> Array:
        """Replace each example in an order by its chunks, unless it is an order of chunks."""
        if self.chunks is None or self.options.orders_chunks:
            return examples
        place, number = expand_runs(self.chunks.counts[examples])
        return self._first_chunks[examples][place] + number

    def _windows(self, epoch: int) -> Windows:
        """Return the epoch's order of items, without those that the batching rejects."""
        examples = Windows(1, lambda _: self._scheduled(epoch))
        if self._is_one_sweep and self.batching.takes_windows:
            examples = self.options.ordering.windows(self._ordered, self.options.seed, epoch)

        def items(number: int) -> Array:
            order = self._items_of(examples.at(number))
            for is_rejected in self.batching.rejected.values():
                order = order[~is_rejected[order]]
            return order

        return Windows(examples.count, items)

    def _make_plan(self, epoch: int, first_epoch: int, ends_pass: bool) -> Plan:
        windows = self._windows(epoch)
        context = EpochContext(self.options.seed, epoch, self.options.ordering.shuffles_batches)

        def plan_part(number: int, waiting: Array) -> tuple[Plan, Array]:
            order = np.concatenate([waiting, windows.at(number)])
            is_last = ends_pass and number + 1 == windows.count
            return self.batching.plan_part(order, replace(context, window=number), is_last)

        waiting = self._carry.into(epoch, first_epoch) if self._carry else np.zeros(0, np.int64)
        if windows.count == 1:
            plan, _ = plan_part(0, waiting)
        else:
            plan = WindowedPlan(windows.count, plan_part, waiting)
        plan = self._finished(plan)
        if not self.options.pooled_examples:
            return plan
        examples = self._scheduled(epoch)
        # Pools are formed within one sweep, however often the epoch repeats it.
        once = examples[: len(examples) // self.schedule.repeats]
        ids, lengths = self.examples.example[once], self._frames[once]
        return PooledPlan(plan, ids, lengths, self.options.pooled_examples, context)
