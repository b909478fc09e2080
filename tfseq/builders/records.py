"""The builders for files of records, and a writer of such files."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Any, cast

from tfseq.builders.base import Builder
from tfseq.builders.defaults import bucket_defaults, top_level_defaults
from tfseq.corpus.columns import Source
from tfseq.hparams.container import HParams, HParamsLike
from tfseq.hparams.section import Section
from tfseq.io.files import File, PathLike
from tfseq.io.writing import replacing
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
    """Batches from TFRecord files of `tf.train.Example` or `SequenceExample`, by feature name.

    On the default route every record is checked when the builder is made, so the number of
    batches is known, and a shuffle covers all files.

    Args:
        hparams: The keys that differ from `default_hparams()`. The `dataset` needs `files`, and
            `feature_original_types` with `[dtype, method, shape]` for each feature. The method and
            the shape may be left out.

    Raises:
        HParamsError: A key is unknown, has a bad value or contradicts another.
        DataError: A file is missing, or a record is damaged or does not fit the types and
            `skip_corrupt_records` is false.

    Example:
        >>> types = {"ids": ["int64", "FixedLenSequenceFeature"], "label": ["int64"]}
        >>> with tfseq.RecordData.writer("train.tfrecord", types) as writer:
        ...     writer.write({"ids": [5, 6, 7], "label": 1})
        ...     writer.write({"ids": [8], "label": 0})
        >>> dataset = {"files": "train.tfrecord", "feature_original_types": types}
        >>> data = tfseq.TFRecordData({"dataset": dataset, "shuffle": False})
        >>> [batch["ids"].tolist() for batch in data.batches()]
        [[[5, 6, 7], [8, 0, 0]]]
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every key with its default."""
        dataset = {"dataset": tfrecord_defaults()}
        return top_level_defaults("tfrecord_data") | bucket_defaults() | dataset

    @property
    def feature_names(self) -> list[str]:
        """The names of the features, sorted."""
        return [feature.name for feature in cast(RecordSource, self.route.sources[0]).features]

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        # Without a name, the source puts no prefix before the batch keys.
        return [replace(record_source(hparams.child("dataset"), record_codec), name="")]


class RecordData(TFRecordData):
    """A `TFRecordData` with the interface of texar-pytorch, which also reads that library's files.

    Those files hold pickles. Only plain containers and arrays are taken from them, so they cannot
    run code.

    Args:
        hparams: The keys that differ from `default_hparams()`. The `dataset` needs `files`, and
            `feature_types` with `(dtype, method, shape)` for each feature. The method is
            "stacked_tensor" (the default), "padded_tensor" or "list".

    Raises:
        HParamsError: A key is unknown, has a bad value or contradicts another.
        DataError: A file is missing, or a record is damaged or does not fit the types.

    Example:
        >>> types = {"ids": ("int64", "padded_tensor"), "label": ("int64",)}
        >>> with tfseq.RecordData.writer("train.tfrecord", types) as writer:
        ...     writer.write({"ids": [5, 6, 7], "label": 1})
        >>> dataset = {"files": "train.tfrecord", "feature_types": types}
        >>> tfseq.RecordData({"dataset": dataset}).feature_names
        ['ids', 'label']
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every key with its default."""
        changes = {"name": "record_data", "dataset": record_defaults()}
        return TFRecordData.default_hparams() | changes

    @staticmethod
    def writer(path: PathLike, feature_types: HParamsLike) -> RecordWriter:
        """Open a TFRecord file for writing examples.

        Args:
            path: The file. It is compressed if its suffix says so.
            feature_types: The type of each feature, as in the hparam of that name.

        Returns:
            A writer with the methods `write(example)` and `close()`. A `with` statement closes it.
            A local file appears when it is closed, and not at all if the `with` block fails.

        Raises:
            HParamsError: `feature_types` is empty or has a bad entry.

        Example:
            >>> with tfseq.RecordData.writer("train.tfrecord.gz", {"label": ("int64",)}) as writer:
            ...     writer.write({"label": 1})
        """
        return RecordWriter(path, feature_types)


class RecordWriter:
    """Writes examples to a TFRecord file. Use it in a `with` statement, or `close` it."""

    def __init__(self, path: PathLike, feature_types: HParamsLike) -> None:
        types = HParams(feature_types, None).todict()
        self._features = read_features(Section({"feature_types": types}))
        self._writing = ExitStack()
        self._stream = self._writing.enter_context(replacing(File.named(path)))
        weakref.finalize(self, self._writing.close)  # a writer that nobody closes keeps its records

    def write(self, example: Mapping[str, object]) -> None:
        """Convert an example to the types of its features, and append it to the file.

        Args:
            example: A value for each feature, by name.

        Raises:
            ValueError: A feature is missing or not listed, or a value does not fit its type.
        """
        if unlisted := set(example) - {feature.name for feature in self._features}:
            raise ValueError(f"feature_types does not list {sorted(map(str, unlisted))}")
        self._stream.write(framed(record_codec().encode(dict(example), self._features)))

    def close(self) -> None:
        """Write what is still buffered, and put the file in its place."""
        self._writing.close()

    def __enter__(self) -> RecordWriter:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._writing.__exit__(kind, error, traceback)
