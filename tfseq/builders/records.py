"""The builders for records, and their writer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from tfseq.builders.base import Builder
from tfseq.builders.defaults import bucket_defaults, top_level_defaults
from tfseq.corpus.columns import Source
from tfseq.hparams.container import HParams, HParamsLike
from tfseq.hparams.section import Section
from tfseq.io.files import File, PathLike
from tfseq.sources.records import (
    RecordSource,
    record_defaults,
    record_source,
    tfrecord_defaults,
)
from tfseq.sources.records.features import read_features
from tfseq.sources.records.tfrecord import framed
from tfseq.tf import record_codec


class TFRecordData(Builder):
    """Files of `tf.train.Example`. The batch keys are the features' names.

    >>> data = TFRecordData({"dataset": {
    ...     "files": "train-*.tfrecord",
    ...     "feature_original_types": {"ids": ["int64", "VarLenFeature"], "label": ["int64"]},
    ... }})
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Every key with its default."""
        own = {"dataset": tfrecord_defaults()}
        return top_level_defaults("tfrecord_data") | bucket_defaults() | own

    @property
    def feature_names(self) -> list[str]:
        """The features' names, sorted."""
        return [feature.name for feature in cast(RecordSource, self.route.sources[0]).features]

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        return [replace(record_source(hparams.child("dataset"), record_codec), name="")]


class RecordData(TFRecordData):
    """texar-pytorch's builder: it takes `feature_types`, and reads that library's pickles too.

    >>> types = {"ids": ("int64", "padded_tensor"), "label": ("int64",)}
    >>> with RecordData.writer("train.tfrecord", types) as writer:
    ...     writer.write({"ids": [5, 6, 7], "label": 1})
    >>> data = RecordData({"dataset": {"files": "train.tfrecord", "feature_types": types}})
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Every key with its default."""
        own = {"name": "record_data", "dataset": record_defaults()}
        return TFRecordData.default_hparams() | own

    @staticmethod
    def writer(path: PathLike, feature_types: HParamsLike) -> RecordWriter:
        """A writer of a TFRecord file, which is compressed if the suffix of `path` says so."""
        return RecordWriter(path, feature_types)


class RecordWriter:
    """Writes examples to a TFRecord file. Use it in a `with` statement, or `close` it."""

    def __init__(self, path: PathLike, feature_types: HParamsLike) -> None:
        types = HParams(feature_types, None).todict()
        self._features = read_features(Section({"feature_types": types}))
        self._stream = File.named(path).create()

    def write(self, example: Mapping[str, Any]) -> None:
        """Convert and append an example. A missing, unlisted or ill-fitting value is refused."""
        if unlisted := set(example) - {feature.name for feature in self._features}:
            raise ValueError(f"feature_types does not list {sorted(map(str, unlisted))}")
        self._stream.write(framed(record_codec().encode(dict(example), self._features)))

    def close(self) -> None:
        """Finish the file."""
        self._stream.close()

    def __enter__(self) -> RecordWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
