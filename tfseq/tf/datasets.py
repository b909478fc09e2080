"""The datasets that a builder gives: passes, single epochs, and the view for Keras."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import tensorflow as tf

from tfseq.engine.base import Engine, Position
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.mixture import Mixture
from tfseq.engine.route import Route
from tfseq.errors import HParamsError
from tfseq.plan.sharding import WHOLE, Shard
from tfseq.tf.blocks import Reading, corpus_dataset
from tfseq.tf.filler import counts_filler, keys_to_repeat
from tfseq.tf.graph import onto_device
from tfseq.tf.keras_view import KerasView
from tfseq.tf.mixing import mixed_dataset
from tfseq.tf.streamed import StreamedRoute


class EngineDatasets:
    """Makes datasets of an engine's batches. Each method says only which batches to read."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def passes(self, shard: Shard = WHOLE) -> tf.data.Dataset:
        """A dataset that gives the engine's next pass at every reading."""
        epochs = self._engine.delivery.num_epochs
        length = (
            tf.data.INFINITE_CARDINALITY if epochs is None else self._engine.pass_length(epochs)
        )
        begin = partial(self._engine.begin_pass, shard)
        reading = Reading(begin, epochs=epochs, is_pass=True, shard=shard, length=length)
        return self._on_device(_host_dataset(self._engine, reading))

    def passes_from(self, begin: Callable[[], Position], shard: Shard) -> tf.data.Dataset:
        """A dataset of the rest of a pass. It asks `begin` where, now and at every reading."""
        epochs = self._engine.delivery.num_epochs
        reading = Reading(begin, typical=begin(), epochs=epochs, is_pass=True, shard=shard)
        return self._on_device(_host_dataset(self._engine, reading))

    def epoch(self, n: int, start: int, shard: Shard) -> tf.data.Dataset:
        """One epoch from batch `start` on."""
        self._engine.check_start(n, start)
        length = self._engine.num_batches(n) - start
        reading = replace(Reading.of_epoch(n, start), shard=shard, length=length)
        # With a copy, the dataset stays the same even if a restored position brings another seed.
        return self._on_device(_host_dataset(self._engine.copy(), reading))

    def in_file_order(self, shard: Shard) -> tf.data.Dataset:
        """Every kept example once, in file order and without augmentation."""
        return EngineDatasets(_for_prediction(self._engine)).epoch(0, 0, shard)

    def for_keras(self, view: KerasView, in_file_order: bool) -> tf.data.Dataset:
        """The keys of `view`, with the next epoch at every whole reading."""
        inputs, targets, weights = _keys_by_role(view)
        engine = self._engine
        if in_file_order:
            engine = engine.in_file_order() if targets else _for_prediction(engine)
        if not engine.num_batches(engine.next_with_batches(0)):
            raise ValueError(f"There is no batch to give.\n{engine.report(0)}")
        begin = partial(view.begin, engine.next_with_batches)
        reading = Reading(
            begin,
            keys=view.keys,
            asker="for_keras",
            marks_epoch_ends=True,
            repeated_keys=partial(keys_to_repeat, inputs=inputs, targets=targets, weights=weights),
        )
        steady_count = engine.steady_count()
        length = steady_count or engine.most_batches()
        batches = _host_dataset(engine, reading)
        if any(counts_filler(each, inputs, targets, weights) for each in _corpora(engine)):
            self._engine.warn(
                "for_keras is asked for no weight, but this batching completes batches with "
                "filler, which losses and metrics would count. Ask for 'example_weight' or "
                "'label_weights' as sample_weight, and compile with weighted_metrics."
            )
        return view.dataset(batches, length, bool(steady_count), engine.delivery.device)

    def for_service(
        self, service: str | tuple[str, str], parts: int, epoch: int, options: Mapping[str, Any]
    ) -> tf.data.Dataset:
        """Always an error: only the streamed route can run on a tf.data service."""
        raise HParamsError(
            "A tf.data service cannot run the planned route, which calls Python. Set the hparam "
            "'route' to 'streamed', or give each worker a shard of `epoch`."
        )

    def _on_device(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        return onto_device(batches, self._engine.delivery.device)


Datasets: TypeAlias = EngineDatasets | StreamedRoute


def datasets_of(route: Route) -> Datasets:
    """What makes a route's datasets. The streamed route makes its own."""
    if isinstance(route, StreamedRoute):
        return route
    assert isinstance(route, Engine)
    return EngineDatasets(route)


def warn_of_missing_rows(route: Route, view: KerasView) -> None:
    """Warn if the rows of `for_keras(x)` do not line up with the files, and `x` does not say so."""
    if "example_id" in view.keys or "example_key" in view.keys:
        return
    if isinstance(route, Engine):
        count = sum(engine.count_left_out() for engine in _corpora(route.in_file_order()))
        if not count:
            return
        problem = f"leaves out {count:,} examples, which data.report() names"
    elif _has_filter(route):  # only reading the data could tell how many
        problem = "leaves out any example that a filter drops"
    else:
        return
    route.warn(
        f"for_keras(x) {problem}, so predictions do not line up with the files. Turn the filters "
        "off, use data.predict, or ask for 'example_id' too. If this is meant, pass "
        "in_file_order=True."
    )


def _has_filter(route: Route) -> bool:
    by_length = any(s.discard_under or s.discard_over is not None for s in route.sources)
    return by_length or any(map(route.hparams.is_set, ("length_ratio", "max_dataset_size")))


def _keys_by_role(view: KerasView) -> tuple[list[str], list[str], list[str]]:
    """The batch keys of the inputs, of the targets and of the weights."""
    arranged = view.arrange({key: key for key in view.keys})
    parts = arranged if isinstance(arranged, tuple) else (arranged,)
    inputs, targets, weights = map(tf.nest.flatten, (*parts, (), ())[:3])
    return inputs, targets, weights


def _for_prediction(engine: Engine) -> Engine:
    """An engine that gives every kept example once, in file order and without augmentation."""
    in_file_order = engine.in_file_order()
    for corpus_engine in _corpora(in_file_order):
        corpus_engine.stop_augmenting()
    return in_file_order


def _corpora(engine: Engine) -> Sequence[CorpusEngine]:
    """The members of a mixture, or else the engine itself."""
    if isinstance(engine, Mixture):
        return engine.members
    assert isinstance(engine, CorpusEngine)
    return [engine]


def _host_dataset(engine: Engine, reading: Reading) -> tf.data.Dataset:
    if isinstance(engine, Mixture):
        return mixed_dataset(engine, reading)
    assert isinstance(engine, CorpusEngine)
    return corpus_dataset(engine, reading)
