"""The planned route: read once, plan from lengths, gather in blocks."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfseq.builders import options
from tfseq.builders.report import Report, planned_report
from tfseq.builders.route import Route, check_device_takes, check_keys
from tfseq.corpus.aligned import Corpus
from tfseq.corpus.columns import Source
from tfseq.gather.catalogue import available_outputs
from tfseq.gather.outputs import Output
from tfseq.hparams.section import Section
from tfseq.pipeline.run import Run
from tfseq.plan.planner import Planner, Steps
from tfseq.plan.sharding import ShardedPlan
from tfseq.plan.shuffling import Shuffling
from tfseq.plan.tables import Layout, Plan

if TYPE_CHECKING:
    from tfseq.pipeline.keras_view import KerasView


class PlannedRoute(Route):
    """Prepares the corpus when it is made. TensorFlow loads with the first dataset."""

    def __init__(self, top: Section, sources: Sequence[Source], bucket_by: Sequence[str]) -> None:
        self._top = top
        self._tuning = options.read_tuning(top)
        self._epochs = options.read_limit(top, "num_epochs")
        self._keys = options.read_output_keys(top)
        self._buckets = options.read_buckets(top, bucket_by)
        steps = Steps(
            options.read_seed(top),
            options.read_selection(top),
            options.read_shuffling(top),
            self._buckets,
        )
        self._corpus = Corpus(sources, options.read_store(top, self._tuning))
        if steps.shuffling.by_blocks and top["shuffle_buffer_size"] >= self._corpus.size:
            wanted = f"below the dataset's size ({self._corpus.size}) with 'shard_and_shuffle'"
            raise top.must_be("shuffle_buffer_size", wanted)
        self._planner = Planner(self._corpus, steps)
        self._outputs = self._chosen(self._planner.batching.layout, self._keys, "Hparam 'outputs'")
        self._passes = itertools.count()

    def dataset(self) -> Any:
        planner, passes = self._planner, self._passes
        epochs = self._epochs if len(planner.items) else 0
        run = Run(
            begin=lambda: next(passes) * (epochs or 1),
            plan=lambda epoch, first_epoch: planner.plan_in_run(epoch, first_epoch, epochs),
            typical=planner.plan_in_run(0, 0, epochs),
            epochs=epochs,
            length=_ENDLESS if epochs is None else planner.run_length(epochs),
        )
        return self._on_device(self._batches(run, self._outputs))

    def epoch(self, n: int, start: int, worker: int, workers: int) -> Any:
        planner, outputs = self._planner, self._outputs
        count = planner.num_batches(n)
        if start > count:
            raise ValueError(f"start is {start}, but epoch {n} has only {count} batches")
        if workers > 1:
            if planner.steps.shuffling.is_random and self._top["seed"] is None:
                raise self._top.error("seed", "must be set for shuffled shards, or workers overlap")
            whole = planner.batching.layout
            rows = whole.rows and -(-whole.rows // workers)
            layout = replace(whole, rows=rows, needs=(*whole.needs, "example_weight"))
            outputs = self._chosen(layout, self._keys, "Hparam 'outputs'")

        def plan(epoch: int, _: int) -> Plan:
            whole = planner.plan(epoch)
            return ShardedPlan(whole, worker, workers) if workers > 1 else whole

        run = Run(lambda: n, plan, plan(n, n), start=start, length=count - start)
        return self._on_device(self._batches(run, outputs))

    def num_batches(self, epoch: int) -> int:
        return self._planner.num_batches(epoch)

    def for_keras(self, view: KerasView, in_file_order: bool) -> Any:
        from tfseq.pipeline.keras_view import NEXT_EPOCH

        planner = self._in_file_order() if in_file_order else self._planner
        if not planner.num_batches(0):
            raise ValueError(f"There is no batch to give to Keras.\n{self.report(0)}")
        outputs = self._chosen(planner.batching.layout, view.keys, "for_keras")
        run = Run(
            begin=lambda: view.epoch,
            plan=lambda epoch, _: planner.plan(epoch),
            typical=planner.plan(0),
            length=planner.steady_count,
        )
        return self._on_device(view.advancing(self._batches(run, [*outputs, NEXT_EPOCH])))

    def report(self, epoch: int) -> Report:
        return planned_report(self._corpus, self._planner, self._outputs, epoch)

    def list_items(self) -> list[str]:
        return [output.key for output in self._outputs]

    def dataset_size(self) -> int:
        return self._corpus.size

    def _in_file_order(self) -> Planner:
        buckets = replace(
            self._buckets, sizes=(min(self._buckets.sizes),), boundaries=(), keeps_rests=True
        )
        steps = replace(self._planner.steps, shuffling=Shuffling(False), batching=buckets)
        return Planner(self._corpus, steps)

    def _chosen(self, layout: Layout, keys: list[str] | None, asker: str) -> list[Output]:
        available = available_outputs(self._corpus, layout)
        if keys is None:
            keys = [key for key, output in available.items() if output.is_default]
        check_keys(keys, available, asker)
        check_device_takes(self._tuning.device, [k for k in keys if available[k].dtype == "string"])
        return [available[key] for key in keys]

    def _batches(self, run: Run, outputs: Sequence[Output]) -> Any:
        from tfseq.pipeline.planned import planned_dataset

        return planned_dataset(run, outputs, self._tuning)

    def _on_device(self, dataset: Any) -> Any:
        from tfseq.pipeline.graph import onto_device

        return onto_device(dataset, self._tuning.device)


_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY
