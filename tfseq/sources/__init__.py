"""The table of data types, and making each dataset's source."""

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
from tfseq.sources.records import Codec, record_defaults, record_source, tfrecord_defaults
from tfseq.sources.scalars import label_defaults, scalar_defaults, scalar_source
from tfseq.sources.tables.origins import sharing_tables
from tfseq.sources.text import TextSources, aligned_text_defaults, is_text
from tfseq.sources.text.vocab import TokenTable


@dataclass(frozen=True)
class DataType:
    """A `data_type`. Text has no `source` of its own, since text datasets share with each other."""

    defaults: Callable[[], Defaults]
    source: Callable[[Section], Source | Sequence[Source]] | None = None


DATA_TYPES = {
    "text": DataType(aligned_text_defaults),
    "int": DataType(scalar_defaults, scalar_source),
    "float": DataType(scalar_defaults, scalar_source),
    "array": DataType(numpy_defaults, numpy_source),
    "tf_record": DataType(tfrecord_defaults),
    "record": DataType(record_defaults),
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


def aligned_datasets(top: Section) -> list[Section]:
    """The entries of `datasets`, each laid over the defaults of its type."""
    if not top["datasets"]:
        raise top.must_be("datasets", "a list of at least one dict")
    sections = []
    for index, given in enumerate(top["datasets"]):
        path = f"datasets[{index}]"
        if not isinstance(given, Mapping):
            raise HParamsError(f"Hparam '{path}' must be a dict, not {quoted(given)}")
        data_type = Section({"data_type": "text", **given}, path).choice("data_type", DATA_TYPES)
        own_defaults = DATA_TYPES[data_type].defaults() | {"data_type": data_type}
        sections.append(Section(merge(given, own_defaults, path), path))
    return sections


def read_sources(
    datasets: Sequence[Section], vocab_class: type[TokenTable], record_codec: Callable[[], Codec]
) -> list[Source]:
    """A source for each dataset, or for each stream of its files, under names that differ."""
    texts = TextSources(datasets, vocab_class)
    sources: dict[str, Source] = {}
    for index, dataset in enumerate(datasets):
        make = DATA_TYPES[dataset.values.get("data_type", "text")].source
        if make:
            made = make(dataset)
        elif is_text(dataset):
            made = texts.source(index)
        else:
            made = record_source(dataset, record_codec)
        for source in [made] if isinstance(made, Source) else made:
            if source.name in sources:
                other = sources[source.name].hparam
                problem = f"repeats that of '{other}': {quoted(source.name)}"
                raise dataset.error("data_name", problem)
            sources[source.name] = source
    repeating = [
        s for s in sources.values() if isinstance(s, ArraySource) and s.repeat_over is not None
    ]
    sequences = [n for n, s in sources.items() if s.kind is Kind.SEQUENCE and s not in repeating]
    for stream in repeating:
        Section({"repeat_over": stream.repeat_over}, stream.hparam).choice("repeat_over", sequences)
    return sharing_tables(list(sources.values()))
