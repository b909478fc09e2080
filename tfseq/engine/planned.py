"""The planned route: read once, plan from lengths, gather in blocks."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfseq.corpus.columns import Source
from tfseq.corpus.join import Corpus
from tfseq.engine.counting import planned_report
from tfseq.engine.fingerprint import Fingerprint, changed_hparams, planned_fingerprint
from tfseq.engine.report import Report
from tfseq.engine.route import (
    ENDLESS,
    Position,
    ResumableRoute,
    Run,
    check_device_takes,
    check_keys,
    check_start,
    read_output_keys,
    read_tuning,
)
from tfseq.errors import DataError
from tfseq.gather import available_outputs
from tfseq.gather.outputs import SEEDS_KEY, Output, seeds_output
from tfseq.hparams.section import Section, read_limit
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.options import read_plan_options
from tfseq.plan.order.seq_ordering import SeqOrdering
from tfseq.plan.order.shuffling import Shuffling
from tfseq.plan.planner import Planner
from tfseq.plan.segments import Layout, Plan
from tfseq.plan.sharding import WHOLE, Shard, sharded, sharded_layout
from tfseq.store.cache import read_store
from tfseq.tf.transformations import read_batch_transformations, reframed_datasets

if TYPE_CHECKING:
    from tfseq.tf.keras_view import KerasView

if TYPE_CHECKING:
    from tfseq.plan.batching.strategy import BatchingStrategy
    from tfseq.tf.keras_view import KerasView


class PlannedRoute(ResumableRoute):
    """Prepares the corpus when it is made. TensorFlow loads with the first dataset."""

    def __init__(
        self,
        top: Section,
        defaults: Mapping[str, Any],
        sources: Sequence[Source],
        bucket_by: Sequence[str],
        reason: str,
    ) -> None:
        super().__init__(read_limit(top, "num_epochs"), top["seed"] is not None)
        self._top, self._defaults, self._reason = top, defaults, reason
        self._strategy: dict[str, Any] = {}
        self._bucket_by = tuple(bucket_by)
        steps = read_plan_options(top, sources, bucket_by)
        self.is_random = steps.ordering.is_random or steps.pooled_examples > 0
        self._delivery = Delivery(top, sources, steps.seed)
        skips = top.choice("on_mismatch", ("error", "skip")) == "skip"
        self._corpus = Corpus(sources, read_store(top, self._delivery.tuning.threads), skips)
        if top["shard_and_shuffle"] and top["shuffle_buffer_size"] >= self._corpus.size:
            wanted = f"below the dataset's size ({self._corpus.size}) with 'shard_and_shuffle'"
            raise top.must_be("shuffle_buffer_size", wanted)
        self._planner = Planner(self._corpus, steps)
        self._outputs = self._delivery.outputs(self._corpus, self._planner.layout)

    @property
    def seed(self) -> int:
        return self._planner.options.seed

    def reseed(self, seed: int) -> None:
        if seed != self.seed:
            self._planner = Planner(self._corpus, replace(self._planner.options, seed=seed))
            self._delivery.seed = seed

    def copy(self) -> PlannedRoute:
        """A route over the same corpus, whose seed and batching can change on their own."""
        other = copy.copy(self)
        other._delivery = copy.copy(self._delivery)
        return other

    @cached_property
    def fingerprint(self) -> Fingerprint:
        own = planned_fingerprint(self._top, self._defaults, self._corpus, self._planner)
        return own | Fingerprint(changed_hparams(self._strategy, {}), {})

    def dataset(self, shard: Shard = WHOLE, in_file_order: bool = False) -> Any:
        if in_file_order:
            return self.in_file_order().epoch(0, 0, shard)
        run = self._pass(lambda: self.begin_pass(shard), Position.start_of(0), shard)
        length = ENDLESS if run.epochs is None else self._planner.pass_length(run.epochs)
        return self._dataset(replace(run, length=length), shard)

    def passes_from(self, begin: Callable[[], Position], shard: Shard) -> Any:
        return self._dataset(self._pass(begin, begin(), shard), shard)

    def batches_in_pass(self, epoch: int, first_epoch: int) -> int:
        return len(self._planner.plan_in_pass(epoch, first_epoch, self.epochs))

    def endless_batches(self, typical: int, shard: Shard, keys: list[str] | None, at: Any) -> Any:
        """For a mixture: epoch after epoch from the tensor `at`, with no batch that spans two."""

        def plan(epoch: int, _: int) -> Plan:
            return sharded(self._planner.plan(epoch), *shard)

        run = Run(at, plan, plan(typical, typical), epochs=None)
        layout = sharded_layout(self._planner.layout, shard[1])
        return self._delivery.batches(self._corpus, layout, run, keys)

    def outputs(self, keys: list[str] | None, asker: str) -> list[Output] | None:
        """What a batch of `keys` holds, unless transformations decide it."""
        if self._delivery.transformations:
            return None
        return self._delivery.outputs(self._corpus, self._planner.layout, keys, asker)

    def steady_count(self) -> int | None:
        """The number of batches, if it is the same in every epoch."""
        return self._planner.steady_count

    def refuse_empty(self, subject: str) -> None:
        """A mixture would wait for ever for a batch."""
        if not len(self._planner.items):
            raise DataError(f"{subject} has no batch.\n{self.report(0)}")

    def in_file_order(self) -> PlannedRoute:
        """Every selected example once, in a row of its own."""
        other, steps = self.copy(), self._planner.options
        ordered = steps.for_evaluation(Shuffling(False), steps.batching.in_file_order())
        other._planner = Planner(self._corpus, ordered)
        return other

    def epoch(self, n: int, start: int, shard: Shard) -> Any:
        planner = self._planner

        def plan(*_: int) -> Plan:
            return sharded(planner.plan(n), *shard)

        check_start(start, n, count := len(plan()))
        run = Run(lambda: Position(n, n, start), plan, plan(), length=count - start)
        return self._dataset(run, shard)

    def num_batches(self, epoch: int) -> int:
        return self._planner.num_batches(epoch)

    def for_keras(self, view: KerasView, in_file_order: bool) -> Any:
        if in_file_order:
            return self.in_file_order().for_keras(view, in_file_order=False)
        planner = self._planner
        if not planner.num_batches(planner.next_with_batches(0)):
            raise ValueError(f"There is no batch to give.\n{self.report(0)}")
        run = Run(  # a restored position may yet bring another seed, and so another planner
            begin=lambda: view.begin(self._planner.next_with_batches),
            plan=lambda epoch, _: self._planner.plan(epoch),
            typical=planner.plan(0),
        )
        batches = self._delivery.for_keras(self._corpus, planner.layout, run, view)
        steady, device = planner.steady_count, self._delivery.tuning.device
        return view.dataset(batches, steady or planner.most_batches(), bool(steady), device)

    def predict(
        self, model: Callable[[Any], Any], view: KerasView, steps_of: str | None
    ) -> list[Any]:
        from tfseq.tf.prediction import predictions

        steps, by = self._planner.options, self._bucket_by
        sorts = by and isinstance(steps.batching, Buckets)  # the others group by length themselves
        ordering = SeqOrdering("sorted", by) if sorts else Shuffling(False)
        planner = Planner(
            self._corpus, steps.for_evaluation(ordering, steps.batching.keeping_all())
        )
        run = Run(lambda: 0, lambda epoch, _: planner.plan(epoch), planner.plan(0))
        keys, length_key = view.keys, None
        if steps_of in reframed_datasets(self._delivery.transformations) and not planner.chunks:
            length_key = self._corpus.columns[steps_of].source.key("length")
            keys = [*keys, length_key]
        batches = self._delivery.batches(self._corpus, planner.layout, run, keys, "predict")
        inputs = (
            (view.inputs_of(view.arrange(batch)), batch.get(length_key))
            for batch in self._delivery.placed(batches)
        )
        return predictions(model, inputs, self._corpus, planner, steps_of)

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
        from tfseq.compat.strategies import strategy_batching

        self._top.refuse_set(("batching", "bucket_boundaries"), "a batching_strategy")
        batching = strategy_batching(
            strategy, self._corpus, self.in_file_order()._planner, self._bucket_by
        )
        other = self.copy()
        limits = {key: getattr(strategy, key, None) for key in ("max_tokens", "max_batch_size")}
        other._strategy = {"batching_strategy": {"type": type(strategy), **limits}}
        vars(other).pop("fingerprint", None)
        other._planner = Planner(self._corpus, replace(self._planner.options, batching=batching))
        other._planner.plan(0)  # an example that fits no batch is an error now
        return other

    def _pass(self, begin: Callable[[], Position], typical: Position, shard: Shard) -> Run:
        """Only the epoch at `typical` is planned now, so that a late one costs no more."""

        def plan(epoch: int, first_epoch: int) -> Plan:
            return sharded(self._planner.plan_in_pass(epoch, first_epoch, self.epochs), *shard)

        first = plan(typical.epoch, typical.first_epoch)
        is_empty = not len(first) and self._planner.is_empty()
        return Run(begin, plan, first, 0 if is_empty else self.epochs)

    def _dataset(self, run: Run, shard: Shard) -> Any:
        layout = sharded_layout(self._planner.layout, shard[1])
        return self._delivery.placed(self._delivery.batches(self._corpus, layout, run))


_OUTPUTS = "Hparam 'outputs'"


class Delivery:
    """The hparams that come after planning."""

    def __init__(self, top: Section, sources: Sequence[Source], seed: int) -> None:
        self.tuning = read_tuning(top)
        self.transformations = read_batch_transformations(top, sources)
        self.keys, self.seed = read_output_keys(top), seed

    def outputs(
        self, corpus: Corpus, layout: Layout, keys: list[str] | None = None, asker: str = _OUTPUTS
    ) -> list[Output]:
        """What has to be gathered for `keys`, or for the `outputs` hparam."""
        available = available_outputs(corpus, layout)
        defaults = [key for key, output in available.items() if output.is_default]
        usual = self.keys or defaults
        if self.transformations:
            # They may read keys that are not delivered, and make keys that are not gathered.
            numeric = [key for key in defaults if available[key].dtype != "string"]
            wanted = dict.fromkeys([*usual, *(keys or ()), *numeric])
            return [available[key] for key in wanted if key in available]
        keys = keys or usual
        check_keys(keys, available, asker)
        check_device_takes(self.tuning.device, [k for k in keys if available[k].dtype == "string"])
        return [available[key] for key in keys]

    def placed(self, batches: Any) -> Any:
        """The batches on the device, if one is named."""
        from tfseq.tf.graph import onto_device

        return onto_device(batches, self.tuning.device)

    def for_keras(self, corpus: Corpus, layout: Layout, run: Run, view: KerasView) -> Any:
        """Batches with the keys that `view` needs."""
        from tfseq.tf.keras_view import NEXT_EPOCH

        outputs = [*self.outputs(corpus, layout, view.keys, "for_keras"), NEXT_EPOCH]
        return self._batches(run, outputs, view.keys, "for_keras")

    def batches(
        self,
        corpus: Corpus,
        layout: Layout,
        run: Run,
        keys: list[str] | None = None,
        asker: str = _OUTPUTS,
    ) -> Any:
        """Dict batches on the host, of `keys` or of the `outputs` hparam."""
        outputs = self.outputs(corpus, layout, keys, asker)
        return self._batches(run, outputs, keys or self.keys, asker)

    def _batches(self, run: Run, outputs: list[Output], keys: list[str] | None, asker: str) -> Any:
        from tfseq.tf.blocks import planned_dataset
        from tfseq.tf.graph import apply_user_function

        if not self.transformations:
            return planned_dataset(run, outputs, self.tuning)

        def transform(given: Mapping[str, Any]) -> dict[str, Any]:
            hidden = {key: value for key, value in given.items() if key.startswith("@")}
            batch = {key: value for key, value in given.items() if key not in hidden}
            seeds = hidden.pop(SEEDS_KEY)
            for index, function in enumerate(self.transformations):
                batch = apply_user_function(
                    function, f"batch_transformations[{index}]", batch, seeds
                )
            check_keys(keys or (), batch, asker)
            batch = {key: batch[key] for key in keys or batch}
            check_device_takes(self.tuning.device, [k for k in batch if batch[k].dtype == "string"])
            return batch | hidden

        seeds = seeds_output(lambda: self.seed)  # a restored position may bring another
        return planned_dataset(run, [*outputs, seeds], self.tuning, transform)
