"""The planned route: read once, plan from lengths, gather in blocks."""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfseq.builders import options
from tfseq.builders.combinations import refuse_set
from tfseq.builders.delivery import Delivery
from tfseq.builders.planned_report import planned_report
from tfseq.builders.report import Report
from tfseq.builders.route import WHOLE, Route, Shard
from tfseq.builders.steps import read_steps
from tfseq.corpus.aligned import Corpus
from tfseq.corpus.columns import Source
from tfseq.hparams.section import Section
from tfseq.pipeline.run import Run
from tfseq.plan.examples import Buckets
from tfseq.plan.planner import Planner
from tfseq.plan.seq_ordering import SeqOrdering
from tfseq.plan.sharding import sharded, sharded_layout
from tfseq.plan.shuffling import Shuffling
from tfseq.plan.tables import Plan

if TYPE_CHECKING:
    from tfseq.pipeline.keras_view import KerasView
    from tfseq.plan.strategy import BatchingStrategy

_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY


class PlannedRoute(Route):
    """Prepares the corpus when it is made. TensorFlow loads with the first dataset."""

    def __init__(
        self, top: Section, sources: Sequence[Source], bucket_by: Sequence[str], reason: str
    ) -> None:
        self._top, self._reason = top, reason
        self._epochs = options.read_limit(top, "num_epochs")
        self._bucket_by = tuple(bucket_by)
        steps = read_steps(top, sources, bucket_by)
        self.is_random = steps.ordering.is_random
        self._delivery = Delivery(top, sources, steps.seed)
        skips = top.choice("on_mismatch", ("error", "skip")) == "skip"
        self._corpus = Corpus(sources, options.read_store(top, self._delivery.tuning), skips)
        if top["shard_and_shuffle"] and top["shuffle_buffer_size"] >= self._corpus.size:
            wanted = f"below the dataset's size ({self._corpus.size}) with 'shard_and_shuffle'"
            raise top.must_be("shuffle_buffer_size", wanted)
        self._planner = Planner(self._corpus, steps)
        self._outputs = self._delivery.outputs(self._corpus, self._planner.layout)
        self._passes: dict[Shard, Iterator[int]] = defaultdict(itertools.count)

    def dataset(self, shard: Shard = WHOLE, in_file_order: bool = False) -> Any:
        planner, passes = self._planner, self._passes[shard]
        if in_file_order:
            return self._epoch_of(self._in_file_order(), 0, 0, shard)
        epochs = 0 if planner.is_empty() else self._epochs

        def plan(epoch: int, first_epoch: int) -> Plan:
            return sharded(planner.plan_in_run(epoch, first_epoch, epochs), *shard)

        length = _ENDLESS if epochs is None else planner.run_length(epochs)
        run = Run(lambda: next(passes) * (epochs or 1), plan, plan(0, 0), epochs, length=length)
        layout = sharded_layout(planner.layout, shard[1])
        return self._delivery.dataset(self._corpus, layout, run)

    def epoch(self, n: int, start: int, shard: Shard) -> Any:
        return self._epoch_of(self._planner, n, start, shard)

    def num_batches(self, epoch: int) -> int:
        return self._planner.num_batches(epoch)

    def for_keras(self, view: KerasView, in_file_order: bool) -> Any:
        planner = self._in_file_order() if in_file_order else self._planner
        if not planner.num_batches(planner.next_with_batches(0)):
            raise ValueError(f"There is no batch to give to Keras.\n{self.report(0)}")
        run = Run(
            begin=lambda: planner.next_with_batches(view.epoch),
            plan=lambda epoch, _: planner.plan(epoch),
            typical=planner.plan(0),
            length=planner.steady_count,
        )
        most_batches = planner.most_batches() if run.length is None else None
        return self._delivery.for_keras(self._corpus, planner.layout, run, view, most_batches)

    def predict(
        self, model: Callable[[Any], Any], view: KerasView, steps_of: str | None
    ) -> list[Any]:
        from tfseq.builders.prediction import predictions

        steps, by = self._planner.steps, self._bucket_by
        sorts = by and isinstance(steps.batching, Buckets)  # the others group by length themselves
        ordering = SeqOrdering("sorted", by) if sorts else Shuffling(False)
        planner = Planner(
            self._corpus, steps.for_evaluation(ordering, steps.batching.keeping_all())
        )
        run = Run(lambda: 0, lambda epoch, _: planner.plan(epoch), planner.plan(0))
        inputs = self._delivery.for_keras(self._corpus, planner.layout, run, view, None)
        return predictions(model, map(view.inputs_of, inputs), self._corpus, planner, steps_of)

    def report(self, epoch: int) -> Report:
        return planned_report(self._corpus, self._planner, self._outputs, self._reason, epoch)

    def metadata(self, name: str) -> dict[str, Any]:
        return copy.deepcopy(dict(self._corpus.columns[name].metadata))

    def list_items(self) -> list[str]:
        if self._delivery.transformations:
            return list(self.epoch(0, 0, WHOLE).element_spec)
        return [output.key for output in self._outputs]

    def dataset_size(self) -> int:
        return self._corpus.size

    def with_strategy(self, strategy: BatchingStrategy) -> PlannedRoute:
        from tfseq.builders.strategies import strategy_batching

        refuse_set(self._top, ("batching", "bucket_boundaries"), "a batching_strategy")
        batching = strategy_batching(strategy, self._corpus, self._in_file_order(), self._bucket_by)
        other = copy.copy(self)
        other._planner = Planner(self._corpus, replace(self._planner.steps, batching=batching))
        other._planner.plan(0)  # an example that fits no batch is an error now
        return other

    def _epoch_of(self, planner: Planner, n: int, start: int, shard: Shard) -> Any:
        count = planner.num_batches(n)
        if start > count:
            raise ValueError(f"start is {start}, but epoch {n} has only {count} batches")

        def plan(epoch: int, _: int) -> Plan:
            return sharded(planner.plan(epoch), *shard)

        run = Run(lambda: n, plan, plan(n, n), start=start, length=count - start)
        layout = sharded_layout(planner.layout, shard[1])
        return self._delivery.dataset(self._corpus, layout, run)

    def _in_file_order(self) -> Planner:
        steps = self._planner.steps
        return Planner(
            self._corpus, steps.for_evaluation(Shuffling(False), steps.batching.in_file_order())
        )
