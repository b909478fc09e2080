"""The table of data types, and making each dataset's source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tfseq.builders import defaults
from tfseq.builders.array_sources import array_source
from tfseq.builders.dataset_keys import source_fields
from tfseq.builders.record_sources import record_source
from tfseq.builders.text_sources import TextSources
from tfseq.corpus.columns import Kind, Source
from tfseq.corpus.scalars import ScalarSource
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.section import Section

_SCALAR_DTYPES = {"int": "int32", "float": "float32"}


def scalar_source(dataset: Section, name_is_prefix: bool = True) -> ScalarSource:
    """A dataset of one number a line."""
    return ScalarSource(
        dtype=_SCALAR_DTYPES[dataset.choice("data_type", _SCALAR_DTYPES)],
        max_line_bytes=dataset.integer("max_line_bytes", 1),
        name_is_prefix=name_is_prefix,
        **source_fields(dataset, default_name="data"),
    )


@dataclass(frozen=True)
class DataType:
    """A `data_type`. Text has no `source` of its own, since text datasets share with each other."""

    defaults: Callable[[], defaults.Defaults]
    source: Callable[[Section], Source] | None = None


DATA_TYPES = {
    "text": DataType(defaults.aligned_text_dataset),
    "int": DataType(defaults.scalar_dataset, scalar_source),
    "float": DataType(defaults.scalar_dataset, scalar_source),
    "array": DataType(defaults.array_dataset, array_source),
    "tf_record": DataType(defaults.tfrecord_dataset, record_source),
    "record": DataType(defaults.record_dataset, record_source),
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
    """A source for each dataset, under names that differ."""
    texts = TextSources(datasets)
    sources: dict[str, Source] = {}
    for index, dataset in enumerate(datasets):
        make = DATA_TYPES[dataset.values.get("data_type", "text")].source
        source = make(dataset) if make else texts.source(index)
        if source.name in sources:
            other = sources[source.name].hparam
            raise dataset.error("data_name", f"repeats that of '{other}': {quoted(source.name)}")
        sources[source.name] = source
    repeating = {
        name: d
        for name, d in zip(sources, datasets, strict=True)
        if d.values.get("repeat_over") is not None
    }
    for dataset in repeating.values():
        sequences = [
            n for n, s in sources.items() if s.kind is Kind.SEQUENCE and n not in repeating
        ]
        dataset.choice("repeat_over", sequences)
    return list(sources.values())
