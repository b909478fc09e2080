"""What an encoder consists of, and how that is taken from a builder's route."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfseq.corpus.columns import Column, Source
from tfseq.corpus.portable import PortableCorpus
from tfseq.encoder.batch import BatchForm
from tfseq.encoder.inputs import Input
from tfseq.encoder.kinds import INPUTS
from tfseq.encoder.transformations import Step, steps_of_engine
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.example_mixture import ExampleMixture
from tfseq.engine.mixture import BUILDER_ID, Mixture
from tfseq.engine.route import Route, check_keys
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Section
from tfseq.sources import aligned_datasets

_LINK_KEYS = ("vocab_share_with", "processing_share_with")


@dataclass(frozen=True, eq=False)
class Parts:
    """An input for each dataset that can be encoded, and what is done with their columns."""

    inputs: Sequence[Input]
    form: BatchForm
    steps: Sequence[Step]


def parts_of(route: Route, outputs: Sequence[str] | None) -> Parts:
    """Return the parts of a builder's encoder. `outputs` stands in for the hparam of that name."""
    is_list = isinstance(outputs, list | tuple) and all(isinstance(key, str) for key in outputs)
    if outputs is not None and not (is_list and outputs):
        raise ValueError(f"outputs must be a non-empty list of batch keys, not {quoted(outputs)}")
    if isinstance(route, Mixture | ExampleMixture):
        return _parts_of_mixture(route, outputs)
    if not isinstance(route, CorpusEngine):
        raise HParamsError(
            "encoder needs the planned route, but this builder is on the streamed one. To clean "
            "up texts, use 'preprocess' in place of 'other_transformations'."
        )
    return _parts_of_engine(route, outputs)


def _parts_of_mixture(mixture: Mixture | ExampleMixture, outputs: Sequence[str] | None) -> Parts:
    keys = outputs or [key for key in mixture.delivery.keys or () if key != BUILDER_ID] or None
    first, *others = (_parts_of_engine(member, keys) for member in mixture.members)
    for index, other in enumerate(others, 1):
        if difference := _difference(first, other):
            raise HParamsError(
                f"'builders[0]' and 'builders[{index}]' differ in {difference}, so the mixture has "
                "no one encoder. Take that of the builder whose arrays you need."
            )
    return first


def _parts_of_engine(engine: CorpusEngine, outputs: Sequence[str] | None) -> Parts:
    layout = engine.planner.layout
    if not layout.has_time_axis or engine.planner.options.context:
        cause = "'chunk_context'" if layout.has_time_axis else "'batching.type' 'frames'"
        raise HParamsError(
            f"An encoder gives each example a row, which a model trained with {cause} has not "
            "seen. Take the encoder of a builder without it."
        )
    steps = steps_of_engine(engine)
    if outputs is not None and all(step.is_ready for step in steps):
        check_keys(outputs, engine.available(layout), "outputs")
    keys = outputs or engine.delivery.keys
    left_padded = engine.planner.options.left_padded
    form = BatchForm(tuple(keys) if keys else None, layout.needs, layout.shares_rows, left_padded)
    return Parts(_inputs_of(engine), form, steps)


def _inputs_of(engine: CorpusEngine) -> list[Input]:
    corpus = engine.corpus
    columns = [replace(each, source=_with_limit(engine, each)) for each in corpus.columns.values()]
    if isinstance(corpus, PortableCorpus):
        _refuse_lost_preprocess(corpus)
        return inputs_of(columns, corpus.datasets)
    return inputs_of(columns, datasets_of(engine.hparams, engine.sources))


def _refuse_lost_preprocess(corpus: PortableCorpus) -> None:
    for entry, dataset in zip(corpus.shards.manifest.datasets, corpus.datasets, strict=True):
        if entry["has_preprocess"] and dataset["preprocess"] is None:
            raise dataset.error(
                "preprocess", "must be given for the encoder, since a corpus holds no code"
            )


def datasets_of(hparams: Section, sources: Sequence[Source]) -> list[Section]:
    """Return the part of a builder's hparams that describes each dataset."""
    if "datasets" in hparams.values:
        return aligned_datasets(hparams)
    return [hparams.child(source.hparam) for source in sources]


def inputs_of(columns: Sequence[Column], datasets: Sequence[Section]) -> list[Input]:
    """Return an input for each column that can be encoded."""
    by_path = {dataset.path: dataset for dataset in datasets}
    inputs = []
    for column in columns:
        dataset = by_path.get(column.source.hparam, Section({}, column.source.hparam))
        if found := _input_of(column, dataset):
            inputs.append(found)
    if not inputs:
        raise HParamsError("An encoder needs a dataset of text, labels, numbers, arrays or audio")

    # A dataset names the one that it shares with by its index, which is now that in `inputs`.
    paths = [each.source.hparam for each in inputs]
    for each in inputs:
        for key in _LINK_KEYS:
            if (index := each.description.hparams.get(key)) is not None:
                each.description.hparams[key] = paths.index(datasets[index].path)
    return inputs


def _with_limit(engine: CorpusEngine, column: Column) -> Source:
    """Return the column's source as the hparams have it. Aligned ones were read uncut."""
    grouped = {source.name: source for group in engine.corpus.groups for source in group.sources}
    return grouped.get(column.name, column.source)


def _input_of(column: Column, dataset: Section) -> Input | None:
    for kind in INPUTS:
        if (description := kind.describe(column, dataset)) is not None:
            return kind(column.source, description)
    return None


def _difference(first: Parts, other: Parts) -> str | None:
    """Say in what two encoders differ, if they do."""
    if [each.name for each in first.inputs] != [each.name for each in other.inputs]:
        return "the names of their datasets"
    for own, others in zip(first.inputs, other.inputs, strict=True):
        if not own.agrees_with(others):
            return f"how they encode {quoted(own.name)}"
    same_steps = map(Step.agrees_with, first.steps, other.steps)
    if len(first.steps) != len(other.steps) or not all(same_steps):
        return "their 'batch_transformations'"
    return None if first.form == other.form else "their batch keys"
