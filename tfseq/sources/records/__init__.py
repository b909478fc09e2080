"""Datasets of records: TFRecords of `Example` or `SequenceExample`, and texar-pytorch's pickles.

Records stay in their files as opaque bytes until TensorFlow parses a batch of them. Loading a
dataset finds where each record lies, and parses each once to check it and to learn its length.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import Kind, Source
from tfseq.corpus.locations import Locations
from tfseq.corpus.records import Feature, Method, RecordColumn, Records
from tfseq.errors import DataError, quoted
from tfseq.hparams.container import UNCHECKED
from tfseq.hparams.section import Section
from tfseq.io.files import CutShortError, File, is_url
from tfseq.io.in_place import FileWatch
from tfseq.sources.dataset_keys import Defaults, common_defaults, length_fields, source_fields
from tfseq.sources.records import pickles
from tfseq.sources.records.features import read_features
from tfseq.sources.records.tfrecord import (
    DAMAGED,
    bad_record,
    framed,
    index_records,
    is_plain_example,
    starts_record,
)
from tfseq.store.cache import Entries, Store
from tfseq.warning_log import warn

# Records are checked in groups of about this many bytes, or this many records if they are small.
_GROUP_BYTES = 16 << 20
_GROUP_RECORDS = 8192

_NOT_RECORDS = "or this is no TFRecord file; if the file is compressed, set compression_type"


def tfrecord_defaults() -> Defaults:
    """Return the hparams of a dataset of `tf.train.Example`, with their defaults."""
    by_feature = ["feature_original_types", "feature_convert_types", "image_options"]
    return common_defaults() | {
        **{key: {} for key in by_feature},
        "num_shards": None,
        "shard_id": None,
        "length_feature": None,
        "max_seq_length": None,
        "min_seq_length": None,
        "skip_corrupt_records": False,
        UNCHECKED: ["files", *by_feature],
    }


def record_defaults() -> Defaults:
    """Return the hparams of a dataset that may also hold texar-pytorch's pickles."""
    return tfrecord_defaults() | {"feature_types": None}


def record_source(dataset: Section, codec: Callable[[], Codec]) -> RecordSource:
    """Check the hparams of a dataset of records, and return its source.

    `codec` loads TensorFlow, so it is called only when records must be parsed or encoded.
    """
    features = read_features(dataset)
    measured = tuple(feature.name for feature in features if feature.method is not Method.STACKED)
    if dataset["length_feature"] is not None:
        if dataset["length_feature"] not in measured:
            raise dataset.must_be("length_feature", f"a feature of variable length: {measured}")
        measured = (dataset["length_feature"],)
    for key in ("max_seq_length", "min_seq_length"):
        if dataset[key] is not None and not measured:
            raise dataset.error(key, "needs a feature of variable length")
    num_shards = dataset.optional_integer("num_shards", 1)
    shard_id = dataset.optional_integer("shard_id", 0)
    shard = None if num_shards is None or shard_id is None else (shard_id, num_shards)
    if shard and shard[0] >= shard[1]:
        raise dataset.must_be("shard_id", f"below {dataset.name('num_shards')}")
    return RecordSource(
        **source_fields(dataset),
        **length_fields(dataset, truncate_at=None),
        features=features,
        measured=measured,
        shard=shard,
        skips_corrupt=dataset["skip_corrupt_records"],
        takes_pickles="feature_types" in dataset.values,
        codec=codec,
    )


class Codec(Protocol):
    """The work on records that needs TensorFlow, which this layer may not import."""

    def encode(self, example: Mapping[str, object], features: Sequence[Feature]) -> bytes:
        """Return the serialised `tf.train.Example`, or raise ValueError if a value does not fit."""

    def typed(self, features: Sequence[Feature], records: Iterator[bytes]) -> tuple[Feature, ...]:
        """Return the features, with each dtype that was None taken from the records."""

    def names(self, record: bytes) -> set[str]:
        """Return the names of a record's features and feature lists."""

    def lengths(
        self, features: Sequence[Feature], measured: Sequence[str], records: Array
    ) -> Array:
        """Return each record's length, or raise ValueError if any record does not parse."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordSource(Source):
    """Files of records. A record that is damaged or does not parse has the length -1."""

    unit: ClassVar[str] = "records"
    features: tuple[Feature, ...]
    measured: tuple[str, ...]  # an example's length is that of the longest of these features
    shard: tuple[int, int] | None  # `shard_id` and `num_shards`
    skips_corrupt: bool
    takes_pickles: bool  # True if a file may hold texar-pytorch's pickles
    codec: Callable[[], Codec]

    @property
    def kind(self) -> Kind:
        return Kind.OPAQUE

    @property
    def has_lengths(self) -> bool:
        return bool(self.measured)

    def load(self, store: Store) -> RecordColumn:
        entries = store.open(self.files)
        watch = FileWatch()
        records = self._records(entries, watch)
        features = self.features
        if any(feature.dtype is None for feature in features):
            features = self.codec().typed(features, records.intact())
        recipe = ["record checks", list(map(astuple, features)), self.measured, self.skips_corrupt]
        checked = entries.load(recipe, lambda: self._lengths(records, features))
        lengths = checked["lengths"]
        if not checked["may have lists"].any():
            features = _without_lists(features)

        rejected = {}
        if self.shard:
            shard_id, num_shards = self.shard
            shard_of = np.arange(len(lengths)) % num_shards
            rejected[self.hparam_path("num_shards")] = shard_of != shard_id
        rejected[self.hparam_path("skip_corrupt_records")] = lengths < 0
        return RecordColumn(
            source=self,
            size=len(lengths),
            lengths=np.maximum(lengths, 0) if self.measured else None,
            rejected=rejected | self.rejected_by_length(lengths),
            locations=Locations.by_file(self.files, "record", np.diff(records.firsts)),
            measured=self.measured,
            records=records,
            watch=watch,
            features=features,
            # The first good record. The 0 is appended because there may be none.
            filler=int(np.argmax(np.append(lengths, 0) >= 0)),
        )

    def holds_pickles(self, file: File) -> bool:
        """Return whether the file is to be read as texar-pytorch's pickles."""
        return self.takes_pickles and pickles.is_pickle(file.head(12))

    def check_names(self, records: Iterable[bytes], are_all: bool = True) -> None:
        """Find each feature of variable length in some record. A misspelt one would be empty.

        If `records` are only the first few, a feature may come later. Then only a similar name
        among those that are not read is a reason to warn.
        """
        absent = {feature.name for feature in self.features if feature.method is not Method.STACKED}
        found: set[str] = set()
        is_empty = True
        for record in records:
            is_empty = False
            found |= self.codec().names(record)
            if absent <= found:
                return
        if is_empty:
            return
        unread = sorted(found - {feature.name for feature in self.features})
        if not are_all:
            self._warn_of_similar_names(sorted(absent - found), unread)
            return
        problem = f"No record of {self} has the feature {quoted(min(absent - found))}"
        if unread:
            raise DataError(f"{problem}. The features that are not read are {quoted(unread, 200)}.")
        # Writers leave out a feature that has no values, so it need not be a slip.
        warn(f"{problem}, so it is always empty. Correct its name, or take it out of the types.")

    def _warn_of_similar_names(self, absent: Sequence[str], unread: Sequence[str]) -> None:
        for name in absent:
            if similar := difflib.get_close_matches(name, unread, n=1, cutoff=0.8):
                warn(
                    f"The first records of {self} lack the feature {quoted(name)}, which is read "
                    f"as empty, but have {quoted(similar[0])}. Correct the name; if both are "
                    "meant, list both in the types."
                )

    def _records(self, entries: Entries, watch: FileWatch) -> Records:
        """Index the files' TFRecord bytes, mapped where they lie or else copied to the store."""
        # Pickles are converted to TFRecord bytes, which then depend on the features.
        encoding = None
        if any(map(self.holds_pickles, self.files)):
            encoding = [
                (feature.name, feature.dtype, feature.method is Method.STACKED, feature.shape)
                for feature in self.features
            ]
        if encoding or any(file.compression or is_url(file.path) for file in self.files):
            copy = entries.load(["record bytes", encoding], self._copies)
            cuts = np.cumsum(copy["sizes"])[:-1]
            contents = [part.data for part in np.split(copy["bytes"], cuts)]
            are_cut = copy["are_cut"].tolist()
        else:
            for file in self.files:
                watch.add(file)
            contents = [file.mapped().data for file in self.files]
            are_cut = [False] * len(self.files)
        recipe = ["record index", self.skips_corrupt, encoding]
        index = entries.load(recipe, lambda: self._index(contents, are_cut))
        return Records(contents, offsets_of(index["counts"]), index["starts"], index["sizes"])

    def _copies(self) -> Iterator[tuple[str, Array]]:
        """Yield for the store each file's TFRecord bytes, their size, and whether it was cut."""
        yield "bytes", np.zeros(0, np.uint8)
        for file in self.files:
            size = 0
            is_cut = False
            try:
                for chunk in self._unpickled(file) if self.holds_pickles(file) else file.chunks():
                    size += len(chunk)
                    yield "bytes", np.frombuffer(chunk, np.uint8)
            except CutShortError:
                is_cut = True
            yield "sizes", np.array([size], np.int64)
            yield "are_cut", np.array([is_cut])

    def _unpickled(self, file: File) -> Iterator[bytes]:
        """Yield each pickled example as a TFRecord record."""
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
        """Yield for the store where each file's payloads lie, and how many there are."""
        for file, content, is_cut in zip(self.files, contents, are_cut, strict=True):
            starts, sizes = index_records(content, is_cut, stop_at_damage=not self.skips_corrupt)
            damaged = np.flatnonzero(sizes < 0)
            # A file of another kind must not be skipped as if it were one corrupt record.
            if len(damaged) == len(sizes) == 1 and content and not starts_record(content):
                raise bad_record(file.path, 1, f"it {DAMAGED}, {_NOT_RECORDS}")
            if len(damaged) and not self.skips_corrupt:
                advice = f"'{self.hparam_path('skip_corrupt_records')}' skips such records"
                raise bad_record(file.path, damaged[0] + 1, f"it {DAMAGED}; {advice}")
            yield "starts", starts
            yield "sizes", sizes
            yield "counts", np.array([len(sizes)], np.int64)

    def _lengths(
        self, records: Records, features: Sequence[Feature]
    ) -> Iterator[tuple[str, Array]]:
        """Parse every record once, so that no bad one turns up in the middle of training."""
        lengths = np.full(len(records.sizes), -1, np.int32)
        may_have_lists = np.zeros(1, bool)

        def measure(examples: Array) -> None:
            try:
                payloads = records.read(examples)
                are_plain = not self.measured or all(map(is_plain_example, payloads))
                may_have_lists[0] |= not are_plain
                wanted = _without_lists(features) if are_plain else features
                lengths[examples] = self.codec().lengths(wanted, self.measured, payloads)
            except ValueError as error:
                if len(examples) > 1:  # the error does not say which record, so halve the group
                    for half in np.array_split(examples, 2):
                        measure(half)
                elif not self.skips_corrupt:
                    [file] = records.file_of(examples)
                    number = examples[0] - records.firsts[file] + 1
                    raise bad_record(self.files[file].path, number, str(error)) from None

        intact = np.flatnonzero(records.sizes >= 0)
        costs = np.maximum(records.sizes[intact], _GROUP_BYTES // _GROUP_RECORDS)
        group_of = np.cumsum(costs) // _GROUP_BYTES
        for group in np.split(intact, np.flatnonzero(np.diff(group_of)) + 1):
            if len(group):
                measure(group)
        # Pickles were checked as they were converted.
        if self.measured and not any(map(self.holds_pickles, self.files)):
            self.check_names(records.intact())
        yield "lengths", lengths
        yield "may have lists", may_have_lists


def _without_lists(features: Sequence[Feature]) -> tuple[Feature, ...]:
    return tuple(replace(feature, may_be_list=False) for feature in features)
