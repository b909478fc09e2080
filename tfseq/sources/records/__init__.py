"""Datasets of records, which stay in their files as opaque bytes until TensorFlow parses them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import Column as Column
from tfseq.corpus.columns import Kind, Source
from tfseq.corpus.records import Feature, Method, RecordColumn, Records
from tfseq.errors import DataError
from tfseq.hparams.container import UNCHECKED
from tfseq.hparams.section import Section
from tfseq.io.files import CutShortError, File, is_url
from tfseq.sources.dataset_keys import Defaults, common_defaults, length_fields, source_fields
from tfseq.sources.records import pickles
from tfseq.sources.records.features import read_features
from tfseq.sources.records.tfrecord import DAMAGED, bad_record, framed, index_records, starts_record
from tfseq.store.cache import Entries, Store

_CHECKED_BYTES, _CHECKED_RECORDS = 16 << 20, 8192


class Codec(Protocol):
    """What only TensorFlow can do with records."""

    def encode(self, example: dict[str, Any], features: Sequence[Feature]) -> bytes:
        """A serialised example, or ValueError."""

    def typed(self, features: Sequence[Feature], records: Iterator[bytes]) -> tuple[Feature, ...]:
        """The features, with open dtypes taken from the records."""

    def lengths(
        self, features: Sequence[Feature], measured: Sequence[str], records: Array
    ) -> Array:
        """Each record's longest measured feature, or ValueError if any does not parse."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordSource(Source):
    """Files of `tf.train.Example`, or with `takes_pickles` also texar-pytorch's."""

    unit: ClassVar[str] = "records"
    features: tuple[Feature, ...]
    measured: tuple[str, ...]  # an example's length is that of the longest of these
    shard: tuple[int, int] | None  # which, and of how many
    skips_corrupt: bool
    takes_pickles: bool
    codec: Callable[[], Codec]

    def load(self, store: Store) -> RecordColumn:
        entries = store.open(self.files)
        contents, are_cut = self._contents(entries)
        index = entries.load(
            ["record index", self.skips_corrupt, self._pickle_recipe()],
            lambda: self._index(contents, are_cut),
        )
        records = Records(contents, offsets_of(index["counts"]), index["starts"], index["sizes"])
        features = self.features
        if any(feature.dtype is None for feature in features):
            sound = np.flatnonzero(records.sizes >= 0)
            features = self.codec().typed(features, (records.read(np.array([i]))[0] for i in sound))
        recipe = ["record lengths", list(map(astuple, features)), self.measured, self.skips_corrupt]
        lengths = entries.load(recipe, lambda: self._lengths(records, features))["lengths"]

        rejected = {self.hparam_path("skip_corrupt_records"): lengths < 0}
        if self.shard:
            in_others = np.arange(len(lengths)) % self.shard[1] != self.shard[0]
            rejected = {self.hparam_path("num_shards"): in_others} | rejected
        return RecordColumn(
            source=self,
            size=len(lengths),
            lengths=np.maximum(lengths, 0) if self.measured else None,
            rejected=rejected | self.rejected_by_length(lengths),
            measured=self.measured,
            records=records,
            features=features,
            filler=int(np.argmax(np.append(lengths, 0) >= 0)),
        )

    @property
    def kind(self) -> Kind:
        return Kind.OPAQUE

    @property
    def has_lengths(self) -> bool:
        return bool(self.measured)

    def holds_pickles(self, file: File) -> bool:
        """Whether the file is texar-pytorch's."""
        return self.takes_pickles and pickles.is_pickle(file.head(12))

    def _pickle_recipe(self) -> Any:
        if not any(map(self.holds_pickles, self.files)):
            return None
        return [(f.name, f.dtype, f.method is Method.STACKED, f.shape) for f in self.features]

    def _contents(self, entries: Entries) -> tuple[list[memoryview], list[bool]]:
        """Each file as TFRecord bytes: mapped where it lies, or else copied to the store."""
        recipe = self._pickle_recipe()
        if recipe is None and not any(f.compression or is_url(f.path) for f in self.files):
            return [file.mapped().data for file in self.files], [False] * len(self.files)
        copy = entries.load(["record bytes", recipe], self._copied)
        parts = np.split(copy["bytes"], np.cumsum(copy["sizes"])[:-1])
        return [part.data for part in parts], copy["are_cut"].tolist()

    def _copied(self) -> Iterator[tuple[str, Array]]:
        yield "bytes", np.zeros(0, np.uint8)
        for file in self.files:
            size, is_cut = 0, False
            try:
                for chunk in self._unpickled(file) if self.holds_pickles(file) else file.chunks():
                    size += len(chunk)
                    yield "bytes", np.frombuffer(chunk, np.uint8)
            except CutShortError:
                is_cut = True
            yield "sizes", np.array([size], np.int64)
            yield "are_cut", np.array([is_cut])

    def _unpickled(self, file: File) -> Iterator[bytes]:
        try:
            examples = pickles.read_examples(file.path, b"".join(file.chunks()))
        except CutShortError as error:  # half a pickle cannot be skipped as one record
            raise DataError(str(error)) from error
        for number, example in enumerate(examples, 1):
            try:
                yield framed(self.codec().encode(example, self.features))
            except ValueError as error:
                raise bad_record(file.path, number, str(error)) from error

    def _index(
        self, contents: list[memoryview], are_cut: list[bool]
    ) -> Iterator[tuple[str, Array]]:
        for file, content, is_cut in zip(self.files, contents, are_cut, strict=True):
            index = index_records(content, is_cut, stop_at_damage=not self.skips_corrupt)
            damaged = np.flatnonzero(index.sizes < 0)
            if len(damaged) == len(index.sizes) == 1 and content and not starts_record(content):
                raise bad_record(file.path, 1, _NOT_RECORDS)
            if len(damaged) and not self.skips_corrupt:
                advice = f"'{self.hparam_path('skip_corrupt_records')}' skips such records"
                raise bad_record(file.path, damaged[0] + 1, f"it {DAMAGED}; {advice}")
            yield "starts", index.starts
            yield "sizes", index.sizes
            yield "counts", np.array([len(index.sizes)], np.int64)

    def _lengths(
        self, records: Records, features: Sequence[Feature]
    ) -> Iterator[tuple[str, Array]]:
        """Parse everything once, so that no bad record turns up in the middle of training."""
        lengths = np.full(len(records.sizes), -1, np.int32)

        def measure(examples: Array) -> None:
            try:
                payloads = records.read(examples)
                lengths[examples] = self.codec().lengths(features, self.measured, payloads)
            except ValueError as error:
                if len(examples) > 1:
                    for half in np.array_split(examples, 2):
                        measure(half)
                elif not self.skips_corrupt:
                    [file] = records.file_of(examples)
                    number = examples[0] - records.firsts[file] + 1
                    raise bad_record(self.files[file].path, number, str(error)) from None

        sound = np.flatnonzero(records.sizes >= 0)
        costs = np.cumsum(np.maximum(records.sizes[sound], _CHECKED_BYTES // _CHECKED_RECORDS))
        for examples in np.split(sound, np.flatnonzero(np.diff(costs // _CHECKED_BYTES)) + 1):
            if len(examples):
                measure(examples)
        yield "lengths", lengths


_NOT_RECORDS = (
    f"it {DAMAGED}, or this is no TFRecord file; if the file is compressed, set compression_type"
)


def tfrecord_defaults() -> Defaults:
    """A dataset of `tf.train.Example`."""
    by_feature: Defaults = {
        "feature_original_types": {},
        "feature_convert_types": {},
        "image_options": {},
    }
    return (
        common_defaults()
        | by_feature
        | {
            "num_shards": None,
            "shard_id": None,
            "length_feature": None,
            "max_seq_length": None,
            "min_seq_length": None,
            "skip_corrupt_records": False,
            UNCHECKED: ["files", *by_feature],
        }
    )


def record_defaults() -> Defaults:
    """A dataset of `tf.train.Example` or of texar-pytorch's pickles."""
    return tfrecord_defaults() | {"feature_types": None}


def record_source(dataset: Section, codec: Callable[[], Codec]) -> RecordSource:
    """A dataset of records. Those with `feature_types` among their keys may be pickles."""
    features = read_features(dataset)
    measured = tuple(feature.name for feature in features if feature.method is not Method.STACKED)
    if dataset["length_feature"] is not None:
        if dataset["length_feature"] not in measured:
            raise dataset.must_be("length_feature", f"a feature of variable length: {measured}")
        measured = (dataset["length_feature"],)
    for key in ("max_seq_length", "min_seq_length"):
        if dataset[key] is not None and not measured:
            raise dataset.error(key, "needs a feature of variable length")
    shards, shard = (
        dataset.optional_integer("num_shards", 1),
        dataset.optional_integer("shard_id", 0),
    )
    if shards is not None and shard is not None and shard >= shards:
        raise dataset.must_be("shard_id", f"below {dataset.name('num_shards')}")
    return RecordSource(
        **source_fields(dataset),
        features=features,
        measured=measured,
        **length_fields(dataset, truncate_at=None),
        shard=None if shards is None or shard is None else (shard, shards),
        skips_corrupt=dataset["skip_corrupt_records"],
        takes_pickles="feature_types" in dataset.values,
        codec=codec,
    )
