"""The registry of data types, which turns each dataset's hparams into sources.

To add a format, write a package with two functions, one that returns the dataset's default hparams
and one that makes its source, and give them a line in `DATA_TYPES`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Kind, Source
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.section import Section
from tfseq.sources.array_sets import array_set_defaults, array_set_source
from tfseq.sources.arrays import numpy_defaults, numpy_source
from tfseq.sources.audio import audio_defaults, audio_source
from tfseq.sources.conversations import conversation_source, is_conversation
from tfseq.sources.ctf import ctf_defaults, ctf_source
from tfseq.sources.dataset_keys import Defaults
from tfseq.sources.hdf import hdf_defaults, hdf_source
from tfseq.sources.htk import (
    htk_defaults,
    htk_source,
    lattice_defaults,
    lattice_source,
    mlf_defaults,
    mlf_source,
)
from tfseq.sources.kaldi import kaldi_defaults, kaldi_source
from tfseq.sources.pairs import is_pair, pair_source
from tfseq.sources.records import Codec, record_defaults, record_source, tfrecord_defaults
from tfseq.sources.scalars import label_defaults, scalar_defaults, scalar_source
from tfseq.sources.tables.origins import sharing_tables
from tfseq.sources.tags import tags_defaults, tags_source
from tfseq.sources.text import TextSources, aligned_text_defaults
from tfseq.sources.text.vocab import TokenTable
from tfseq.sources.tokens import token_ids_defaults, token_ids_source


@dataclass(frozen=True)
class DataType:
    """One value of the hparam `data_type`.

    Attributes:
        defaults: Returns every hparam of such a dataset, with its default.
        source: Takes the dataset's hparams and returns its source, or one for each of its streams.
        needs_context: True if `source` takes a `Context` as its second argument.
    """

    defaults: Callable[[], Defaults]
    source: Callable[..., Source | Sequence[Source]]
    needs_context: bool = False


@dataclass(frozen=True)
class Context:
    """What a source may need beyond its own hparams: other datasets, and the layers above."""

    index: int  # the dataset's place among the aligned ones
    texts: TextSources[TokenTable]  # holds the vocabularies that text datasets share
    record_codec: Callable[[], Codec]  # calling it loads TensorFlow


def _text_source(dataset: Section, context: Context) -> Source:
    if is_conversation(dataset):
        return conversation_source(dataset, context.texts, context.index)
    if is_pair(dataset):
        return pair_source(dataset, context.texts, context.index)
    return context.texts.source(context.index)


def _tags_source(dataset: Section, context: Context) -> Source:
    return tags_source(dataset, context.texts, context.index)


def _token_ids_source(dataset: Section, context: Context) -> Source:
    return token_ids_source(dataset, context.texts, context.index)


def _record_source(dataset: Section, context: Context) -> Source:
    return record_source(dataset, context.record_codec)


DATA_TYPES = {
    "text": DataType(aligned_text_defaults, _text_source, needs_context=True),
    "token_ids": DataType(token_ids_defaults, _token_ids_source, needs_context=True),
    "tags": DataType(tags_defaults, _tags_source, needs_context=True),
    "int": DataType(scalar_defaults, scalar_source),
    "float": DataType(scalar_defaults, scalar_source),
    "array": DataType(numpy_defaults, numpy_source),
    "tf_record": DataType(tfrecord_defaults, _record_source, needs_context=True),
    "record": DataType(record_defaults, _record_source, needs_context=True),
    "label": DataType(label_defaults, scalar_source),
    "htk": DataType(htk_defaults, htk_source),
    "mlf": DataType(mlf_defaults, mlf_source),
    "lattice": DataType(lattice_defaults, lattice_source),
    "kaldi": DataType(kaldi_defaults, kaldi_source),
    "audio": DataType(audio_defaults, audio_source),
    "ctf": DataType(ctf_defaults, ctf_source),
    "hdf": DataType(hdf_defaults, hdf_source),
    "array_set": DataType(array_set_defaults, array_set_source),
}


def aligned_datasets(hparams: Section) -> list[Section]:
    """Return the entries of the hparam `datasets`, each laid over the defaults of its type."""
    if not hparams["datasets"]:
        raise hparams.must_be("datasets", "a list of at least one dict")
    datasets = []
    for index, entry in enumerate(hparams["datasets"]):
        path = f"datasets[{index}]"
        if not isinstance(entry, Mapping):
            raise HParamsError(f"Hparam '{path}' must be a dict, not {quoted(entry)}")
        data_type = Section({"data_type": "text", **entry}, path).choice("data_type", DATA_TYPES)
        defaults = DATA_TYPES[data_type].defaults() | {"data_type": data_type}
        datasets.append(Section(merge(entry, defaults, path), path))
    return datasets


def read_sources(
    datasets: Sequence[Section], vocab_class: type[TokenTable], record_codec: Callable[[], Codec]
) -> list[Source]:
    """Make a source for each dataset, or for each stream of its files. Their names must differ.

    `vocab_class` and `record_codec` are passed in because they live in the layers above.
    """
    texts = TextSources(datasets, vocab_class)
    by_name: dict[str, Source] = {}
    for index, dataset in enumerate(datasets):
        for source in _sources_of(dataset, Context(index, texts, record_codec)):
            if source.name in by_name:
                problem = f"repeats that of '{by_name[source.name].hparam}': {quoted(source.name)}"
                raise dataset.error("data_name", problem)
            by_name[source.name] = source
    sources = list(by_name.values())
    _check_repeat_over(sources)
    return sharing_tables(sources)


def _sources_of(dataset: Section, context: Context) -> Sequence[Source]:
    data_type = DATA_TYPES[dataset.values.get("data_type", "text")]
    if data_type.needs_context:
        made = data_type.source(dataset, context)
    else:
        made = data_type.source(dataset)
    return [made] if isinstance(made, Source) else made


def _check_repeat_over(sources: Sequence[Source]) -> None:
    """Check that each `repeat_over` names a dataset of sequences that is not repeated itself."""
    repeated, sequence_names = [], []
    for source in sources:
        if isinstance(source, ArraySource) and source.repeat_over is not None:
            repeated.append(Section({"repeat_over": source.repeat_over}, source.hparam))
        elif source.kind is Kind.SEQUENCE:
            sequence_names.append(source.name)
    for dataset in repeated:
        dataset.choice("repeat_over", sequence_names)
