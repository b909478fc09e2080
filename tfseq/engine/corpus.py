"""The engine of one corpus: its columns, the planner of its epochs, and its batch keys."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.join import Corpus
from tfseq.engine.base import Engine
from tfseq.engine.counting import count_epoch
from tfseq.engine.fingerprint import (
    Fingerprint,
    changed_hparams,
    corpus_fingerprint,
    length_by_fingerprint,
)
from tfseq.engine.report import Report
from tfseq.engine.route import OUTPUTS_HPARAM, check_keys
from tfseq.gather import available_outputs
from tfseq.gather.corruption import Corrupter
from tfseq.gather.outputs import Output
from tfseq.hparams.section import Function, Section
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.chunking import Chunking
from tfseq.plan.corruption import CORRUPTION_KEY
from tfseq.plan.interfaces import BatchingOptions, Ordering
from tfseq.plan.order.seq_ordering import SeqOrdering
from tfseq.plan.order.shuffling import Shuffling
from tfseq.plan.planner import Planner, PlanOptions
from tfseq.plan.planners import loading_planner
from tfseq.plan.segments import Layout, Plan
from tfseq.plan.sharding import WHOLE, Shard, sharded, sharded_layout


@dataclass(frozen=True)
class Transformation:
    """One entry of `batch_transformations`.

    Attributes:
        function: Takes `(batch, seeds)` in the graph, and returns a new batch.
        hparam: The entry's path, for errors.
        is_for_training: True if it only adds noise, which evaluation and prediction leave out.
        reframes: The dataset to which it gives other steps than those of the plan, if any.
        min_steps: The steps that an example of that dataset needs to be left with one.
        length_rule: From that dataset's lengths to those that it leaves. None if it keeps them, and
            for a user's function.
        checksum: Stands in the fingerprint for the recordings that it mixes in, if it has any.
    """

    function: Function
    hparam: str
    is_for_training: bool = False
    reframes: str | None = None
    min_steps: int = 0
    length_rule: Callable[[Array], Array] | None = None
    checksum: int | None = None


class CorpusEngine(Engine):
    """Says what each batch holds (`plan`) and how each of its keys is filled (`outputs`).

    Args:
        hparams: The builder's hparams, merged with `defaults`.
        defaults: The builder's default hparams.
        corpus: The prepared datasets.
        planner: The planner of that corpus.
        transformations: The `batch_transformations`. Only `tfseq.tf` can run them.
        bucket_by: The datasets whose lengths decide an example's bucket.
    """

    def __init__(
        self,
        hparams: Section,
        defaults: Mapping[str, Any],
        corpus: Corpus,
        planner: Planner,
        transformations: Sequence[Transformation],
        bucket_by: Sequence[str],
    ) -> None:
        super().__init__(hparams, [column.source for column in corpus.columns.values()])
        self.corpus = corpus
        self.planner = planner
        self.transformations = transformations
        self.bucket_by = tuple(bucket_by)
        options = planner.options
        is_drawn = options.pooled_examples > 0 or options.variation is not None
        self.is_random = options.ordering.is_random or is_drawn
        self._defaults = defaults
        self._added_hparams: Mapping[str, Any] = {}
        self.outputs()  # a key that does not exist is an error now

    def plan(self, epoch: int, shard: Shard = WHOLE, first_epoch: int | None = None) -> Plan:
        """A worker's share of an epoch's batches.

        With `first_epoch`, the epoch is part of a pass, where a batch may span two epochs.
        """
        if first_epoch is None:
            return sharded(self.planner.plan(epoch), *shard)
        whole = self.planner.plan_in_pass(epoch, first_epoch, self.delivery.num_epochs)
        return sharded(whole, *shard)

    def outputs(
        self, keys: list[str] | None = None, shard: Shard = WHOLE, asker: str = OUTPUTS_HPARAM
    ) -> list[Output]:
        """What has to be gathered for batches of `keys`, or else of the `outputs` hparam."""
        available = self.available(sharded_layout(self.planner.layout, shard[1]))
        default_keys = [key for key, output in available.items() if output.is_default]
        usual_keys = self.delivery.keys or default_keys
        if self.transformations:
            # They may read keys that are not delivered, and make keys that are not gathered.
            numeric_keys = [key for key in default_keys if available[key].dtype != "string"]
            wanted = dict.fromkeys([*usual_keys, *(keys or ()), *numeric_keys])
            outputs = [available[key] for key in wanted if key in available]
        else:
            keys = keys or usual_keys
            check_keys(keys, available, asker)
            outputs = [available[key] for key in keys]
            self.delivery.check_device_takes([out.key for out in outputs if out.dtype == "string"])
        for output in outputs:
            if output.warning is not None:
                self.warn(output.warning)
        return outputs

    def available(self, layout: Layout) -> dict[str, Output]:
        """Every output that batches of this layout can have, by key."""
        is_steady = not self.hparams["training"]
        corrupter = Corrupter.of(self.corpus, self.planner.options, lambda: self.seed, is_steady)
        return available_outputs(self.corpus, layout, corrupter)

    def known_keys(self) -> list[str] | None:
        return None if self.transformations else [output.key for output in self.outputs()]

    def count(self, epoch: int, max_names: int | None) -> Report:
        route = self.hparams["route"]
        reason = "no hparam sees single examples" if route == "auto" else f"'route' is '{route}'"
        return count_epoch(self.corpus, self.planner, self.outputs(), reason, epoch, max_names)

    def metadata(self, name: str) -> dict[str, Any]:
        return copy.deepcopy(dict(self.corpus.columns[name].metadata))

    def dataset_size(self) -> int:
        return self.corpus.member_count

    @property
    def seed(self) -> int:
        return self.planner.options.seed

    def reseed(self, seed: int) -> None:
        if seed != self.seed:
            self.planner = self.planner.reseeded(seed)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        usual = corpus_fingerprint(self.hparams, self._defaults, self.corpus, self.planner)
        usual |= length_by_fingerprint(self.sources, self.planner.options, self.hparams)
        recordings = {
            each.hparam: {"recordings": each.checksum}
            for each in self.transformations
            if each.checksum is not None
        }
        return usual | Fingerprint(changed_hparams(self._added_hparams, {}), recordings)

    def num_batches(self, epoch: int) -> int:
        return self.planner.num_batches(epoch)

    def steady_count(self) -> int | None:
        return self.planner.steady_count

    def most_batches(self) -> int:
        return self.planner.most_batches()

    def next_with_batches(self, epoch: int) -> int:
        return self.planner.next_with_batches(epoch)

    def batches_in_pass(self, epoch: int, first_epoch: int) -> int:
        return len(self.plan(epoch, WHOLE, first_epoch))

    def pass_length(self, epochs: int) -> int | None:
        return self.planner.pass_length(epochs)

    def in_file_order(self) -> CorpusEngine:
        options = self.planner.options
        batching, corruption = options.batching.in_file_order(), options.corruption
        if corruption and corruption.row_length:  # whole texts could outrun the sentinels
            sizes = {corruption.name: corruption.row_tokens}
            in_chunks = replace(corruption, row_length=None)
            options = replace(options, chunking=Chunking(sizes, sizes), corruption=in_chunks)
        return self._with_options(options.for_evaluation(Shuffling(False), batching))

    def for_prediction(self) -> CorpusEngine:
        """An engine that gives every kept example once, in batches with little padding."""
        options = self.planner.options
        if options.corruption:
            problem = "hides parts of each text; predict with a builder that lacks it"
            raise self.hparams.error(CORRUPTION_KEY, problem)
        ordering: Ordering = Shuffling(False)
        if self.bucket_by and isinstance(options.batching, Buckets):
            # The other batchings group examples by length themselves.
            ordering = SeqOrdering("sorted", self.bucket_by)
        other = self._with_options(options.for_evaluation(ordering, options.batching.keeping_all()))
        other.stop_augmenting()
        return other

    def stop_augmenting(self) -> None:
        """Give up the transformations that are only for training. Call this on a copy."""
        self.transformations = [each for each in self.transformations if not each.is_for_training]

    def count_left_out(self) -> int:
        """The number of examples that no epoch holds any part of. This plans no epoch."""
        is_kept = np.zeros(self.corpus.size, bool)
        is_kept[self.planner.items.example[self.planner.is_batched()]] = True
        return len(self.corpus.members) + self.corpus.join.strays - int(is_kept.sum())

    def with_batching(self, batching: BatchingOptions, as_hparams: dict[str, Any]) -> CorpusEngine:
        """An engine with another batching, which `as_hparams` describes for saved positions."""
        if self.planner.options.corruption:
            raise self.hparams.error(CORRUPTION_KEY, "needs the batching that the hparams name")
        other = self._with_options(replace(self.planner.options, batching=batching))
        other._added_hparams = as_hparams
        return other

    def loaded(self) -> CorpusEngine:
        """An engine whose corpus and planner list every example. Its shuffle may be another."""
        return self if self.corpus.is_loaded else self._with_options(self.planner.options)

    def _with_options(self, options: PlanOptions) -> CorpusEngine:
        other = self.copy()
        other.planner = loading_planner(self.corpus, options)
        other.corpus = other.planner.corpus
        vars(other).pop("fingerprint", None)  # the cached one is of the old options
        return other
