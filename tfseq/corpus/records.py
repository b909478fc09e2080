"""Datasets of records, which stay in their files as opaque bytes until TensorFlow parses them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import Column, Kind, Source
from tfseq.corpus.features import Feature, Method
from tfseq.corpus.store import Entries, Store
from tfseq.errors import DataError
from tfseq.formats import pickles
from tfseq.formats.files import CutShortError, File, is_url
from tfseq.formats.tfrecord import DAMAGED, bad_record, framed, index_records, starts_record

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

        rejected = {self.reason("skip_corrupt_records"): lengths < 0}
        if self.shard:
            in_others = np.arange(len(lengths)) % self.shard[1] != self.shard[0]
            rejected = {self.reason("num_shards"): in_others} | rejected
        return RecordColumn(
            source=self,
            size=len(lengths),
            lengths=np.maximum(lengths, 0) if self.measured else None,
            rejected=rejected | self.rejected_by_length(lengths),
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
                advice = f"'{self.reason('skip_corrupt_records')}' skips such records"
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


@dataclass(frozen=True, eq=False)
class Records:
    """Random access to the payloads of some files."""

    contents: list[memoryview]
    firsts: Array  # each file's first record
    starts: Array
    sizes: Array

    def file_of(self, examples: Array) -> Array:
        """The index of each example's file."""
        return np.searchsorted(self.firsts, examples, side="right") - 1

    def read(self, examples: Array) -> Array:
        """An object array of `bytes`."""
        starts, contents = self.starts[examples], self.contents
        ranges = (self.file_of(examples), starts, starts + self.sizes[examples])
        payloads = np.empty(len(examples), object)
        payloads[:] = [
            contents[file][start:stop].tobytes()
            for file, start, stop in zip(*(part.tolist() for part in ranges), strict=True)
        ]
        return payloads


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordColumn(Column):
    """Records by position."""

    source: RecordSource
    records: Records
    features: tuple[Feature, ...]
    filler: int  # a sound record to parse for a filler row
