"""The table of data types, and making each dataset's source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tfseq.builders import defaults
from tfseq.builders.array_set_sources import array_set_dataset, array_set_source
from tfseq.builders.array_sources import array_source
from tfseq.builders.audio_sources import audio_dataset, audio_source
from tfseq.builders.ctf_sources import ctf_dataset, ctf_source
from tfseq.builders.hdf_sources import hdf_dataset, hdf_source
from tfseq.builders.htk_sources import (
    htk_dataset,
    htk_source,
    lattice_dataset,
    lattice_source,
    mlf_dataset,
    mlf_source,
)
from tfseq.builders.kaldi_sources import kaldi_dataset, kaldi_source
from tfseq.builders.record_sources import record_source
from tfseq.builders.scalar_sources import label_dataset, scalar_source
from tfseq.builders.text_sources import TextSources
from tfseq.corpus.columns import Kind, Source
from tfseq.corpus.streams import StreamSource
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.section import Section


@dataclass(frozen=True)
class DataType:
    """A `data_type`. Text has no `source` of its own, since text datasets share with each other."""

    defaults: Callable[[], defaults.Defaults]
    source: Callable[[Section], Source | Sequence[Source]] | None = None


DATA_TYPES = {
    "text": DataType(defaults.aligned_text_dataset),
    "int": DataType(defaults.scalar_dataset, scalar_source),
    "float": DataType(defaults.scalar_dataset, scalar_source),
    "array": DataType(defaults.array_dataset, array_source),
    "tf_record": DataType(defaults.tfrecord_dataset, record_source),
    "record": DataType(defaults.record_dataset, record_source),
    "label": DataType(label_dataset, scalar_source),
    "htk": DataType(htk_dataset, htk_source),
    "mlf": DataType(mlf_dataset, mlf_source),
    "lattice": DataType(lattice_dataset, lattice_source),
    "kaldi": DataType(kaldi_dataset, kaldi_source),
    "audio": DataType(audio_dataset, audio_source),
    "ctf": DataType(ctf_dataset, ctf_source),
    "hdf": DataType(hdf_dataset, hdf_source),
    "array_set": DataType(array_set_dataset, array_set_source),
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


def aligned_sources(datasets: Sequence[Section]) -> list[Source]:
    """A source for each dataset, or for each stream of its files, under names that differ."""
    texts = TextSources(datasets)
    sources: dict[str, Source] = {}
    for index, dataset in enumerate(datasets):
        make = DATA_TYPES[dataset.values.get("data_type", "text")].source
        made = make(dataset) if make else texts.source(index)
        for source in [made] if isinstance(made, Source) else made:
            if source.name in sources:
                other = sources[source.name].hparam
                problem = f"repeats that of '{other}': {quoted(source.name)}"
                raise dataset.error("data_name", problem)
            sources[source.name] = source
    repeating = [
        s for s in sources.values() if isinstance(s, StreamSource) and s.repeat_over is not None
    ]
    sequences = [n for n, s in sources.items() if s.kind is Kind.SEQUENCE and s not in repeating]
    for stream in repeating:
        Section({"repeat_over": stream.repeat_over}, stream.hparam).choice("repeat_over", sequences)
    return list(sources.values())
