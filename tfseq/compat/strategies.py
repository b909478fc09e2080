"""Showing a corpus to a batching strategy as texar-pytorch does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfseq.corpus.columns import Source
from tfseq.corpus.join import Corpus
from tfseq.corpus.records import Method
from tfseq.engine.route import Run, Tuning
from tfseq.gather import available_outputs
from tfseq.gather.outputs import Output
from tfseq.gather.records import FeatureOutput
from tfseq.plan.batching.strategy import (
    AskingStrategy,
    BatchingStrategy,
    TokenCountBatchingStrategy,
)
from tfseq.plan.planner import Planner
from tfseq.sources.records import RecordSource
from tfseq.sources.text.source import TextSource
from tfseq.tf.batch import Batch
from tfseq.tf.blocks import planned_dataset
from tfseq.tf.graph import eagerly


def strategy_batching(
    strategy: BatchingStrategy, corpus: Corpus, in_file_order: Planner, by: Sequence[str]
) -> AskingStrategy:
    """The batching step for a strategy. One that only counts tokens is shown only lengths."""
    if type(strategy) is not TokenCountBatchingStrategy:
        return AskingStrategy(strategy, list(_examples(corpus, in_file_order)))
    if strategy.length_fn is None and by:
        lengths = in_file_order.items.longest(by).tolist()
    else:
        lengths = list(map(strategy.length_fn or len, _examples(corpus, in_file_order)))
    counter = TokenCountBatchingStrategy(strategy.max_tokens, strategy.max_batch_size, int)
    return AskingStrategy(counter, lengths)


def _examples(corpus: Corpus, planner: Planner) -> Iterator[Any]:
    """A list of tokens, a number or a dict of features; a tuple of those for several datasets."""
    available = available_outputs(corpus, planner.batching.layout).values()
    outputs = [_unpadded(output) for output in available if output.is_default]
    run = Run(lambda: 0, lambda epoch, _: planner.plan(epoch), planner.plan(0))
    with eagerly():
        for batch in planned_dataset(run, outputs, Tuning(None, None, None)):
            parts = [_rows(column.source, batch) for column in corpus.columns.values()]
            yield from parts[0] if len(parts) == 1 else zip(*parts, strict=True)


def _unpadded(output: Output) -> Output:
    if isinstance(output, FeatureOutput) and output.feature.method is not Method.STACKED:
        return replace(output, feature=replace(output.feature, method=Method.RAGGED))
    return output


def _rows(source: Source, batch: Mapping[str, Any]) -> list[Any]:
    if isinstance(source, TextSource):
        return Batch(batch).as_str(source.key("text"))
    if isinstance(source, RecordSource):
        features = {f.name: batch[source.key(f.name)].numpy() for f in source.features}
        return [
            dict(zip(features, row, strict=True)) for row in zip(*features.values(), strict=True)
        ]
    return list(batch[source.name].numpy())
