"""From a scalar dataset's hparams to its source."""

from tfseq.builders.origins import origin_fields
from tfseq.corpus.scalars import ScalarSource
from tfseq.hparams.section import Section

_SCALAR_DTYPES = {"int": "int32", "float": "float32"}


def scalar_source(dataset: Section, name_is_prefix: bool = True) -> ScalarSource:
    """A dataset of one number a line."""
    return ScalarSource(
        dtype=_SCALAR_DTYPES[dataset.choice("data_type", _SCALAR_DTYPES)],
        name_is_prefix=name_is_prefix,
        **origin_fields(dataset, default_name="data"),
    )
