"""Batching by a `BatchingStrategy`, which is shown the examples as texar-pytorch shows them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tfseq.corpus.columns import Source
from tfseq.corpus.records import Method
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.route import Route
from tfseq.errors import HParamsError
from tfseq.gather import available_outputs
from tfseq.gather.outputs import Output
from tfseq.gather.records import FeatureOutput
from tfseq.plan.batching.strategy import (
    AskingStrategy,
    BatchingStrategy,
    TokenCountBatchingStrategy,
)
from tfseq.sources.records import RecordSource
from tfseq.sources.text.source import TextSource
from tfseq.tf.batch import Batch
from tfseq.tf.blocks import Reading, corpus_dataset
from tfseq.tf.private import eagerly
from tfseq.tf.python_loops import for_python_loops
from tfseq.tf.streamed import StreamedRoute
from tfseq.tf.streamed.decoders import Tensors


def with_strategy(route: Route, strategy: BatchingStrategy) -> CorpusEngine:
    """Return an engine that gives the route's examples in the batches that `strategy` makes."""
    if isinstance(route, StreamedRoute):
        raise HParamsError(f"A batching_strategy needs the planned route; but {route.reason}")
    if not isinstance(route, CorpusEngine):
        raise HParamsError("A batching_strategy cannot batch a mixture; set each one's 'batching'")
    route.hparams.refuse_set(("batching", "bucket_boundaries"), "a batching_strategy")
    # A saved position knows the strategy by these values, as it knows the rest by the hparams.
    limits = {key: getattr(strategy, key, None) for key in ("max_tokens", "max_batch_size")}
    as_hparams = {"batching_strategy": {"type": type(strategy), **limits}}
    engine = route.with_batching(_batching(strategy, route.in_file_order()), as_hparams)
    engine.plan(0)  # so that an example that fits no batch is an error now
    return engine


def _batching(strategy: BatchingStrategy, in_file_order: CorpusEngine) -> AskingStrategy:
    """The planner's batching step, which holds what the strategy is shown of each example."""
    if type(strategy) is not TokenCountBatchingStrategy:
        return AskingStrategy(strategy, list(_examples(in_file_order)))
    # Counting tokens takes only the lengths, so the examples need not stay in memory.
    if strategy.length_fn is None and in_file_order.bucket_by:
        lengths = in_file_order.planner.items.longest(in_file_order.bucket_by).tolist()
    else:
        lengths = list(map(strategy.length_fn or len, _examples(in_file_order)))
    counter = TokenCountBatchingStrategy(strategy.max_tokens, strategy.max_batch_size, int)
    return AskingStrategy(counter, lengths)


def _examples(engine: CorpusEngine) -> Iterator[Any]:
    """Yield each example as `_rows` gives it, or as a tuple of those if it has several datasets."""
    available = available_outputs(engine.corpus, engine.planner.batching.layout).values()
    outputs = [_unpadded(output) for output in available if output.is_default]
    with eagerly():
        for batch in for_python_loops(corpus_dataset(engine, Reading.of_epoch(0), outputs)):
            sides = [_rows(column.source, batch) for column in engine.corpus.columns.values()]
            yield from sides[0] if len(sides) == 1 else zip(*sides, strict=True)


def _unpadded(output: Output) -> Output:
    """Make a record's feature of varying length ragged, so that each row has its own length."""
    if isinstance(output, FeatureOutput) and output.feature.method is not Method.STACKED:
        return replace(output, feature=replace(output.feature, method=Method.RAGGED))
    return output


def _rows(source: Source, batch: Tensors) -> Sequence[object]:
    """One dataset's side of each row: a list of tokens, a dict of features, or a number."""
    if isinstance(source, TextSource):
        return Batch(batch).as_str(source.key("text"))
    if isinstance(source, RecordSource):
        names = [feature.name for feature in source.features]
        columns = [batch[source.key(name)].numpy() for name in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return list(batch[source.name].numpy())
