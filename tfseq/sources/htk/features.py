"""The `htk` data type: frames of features, which stay in their files and are read by range."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayData, ArraySource, Stacking
from tfseq.corpus.columns import Column, ReadSequences
from tfseq.errors import DataError
from tfseq.hparams.section import Section
from tfseq.io.files import File, absolute_path
from tfseq.io.in_place import FileWatch, MappedRows
from tfseq.io.lists import Entry
from tfseq.sources.dataset_keys import Defaults, array_fields, keyed_array_defaults
from tfseq.sources.htk.feature_files import HEADER_BYTES, Header, read_header, verify_checksum
from tfseq.sources.htk.lists import Place, key_of, keys_of, read_scp
from tfseq.sources.seconds import seconds_defaults, seconds_fields, without_padding_to_seconds
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces

_HEADER_FIELDS = ("count", "period", "sample_size", "kind")
_PERIOD_UNITS_PER_SECOND = 10_000_000  # HTK counts time in 100 ns.
_MOST_KEPT_SCALES = 8192  # The scales of this many compressed files are kept in memory.


def htk_defaults() -> Defaults:
    """Return the default hparams of an `htk` dataset."""
    keys = {"base_dir": None, "dtype": "float32", "dim": None, "strip_folders": False}
    return keyed_array_defaults() | seconds_defaults() | keys


def htk_source(dataset: Section) -> HtkSource:
    """Check the hparams of an `htk` dataset and make its source."""
    source = HtkSource(
        **array_fields(without_padding_to_seconds(dataset)),
        base_dir=dataset.optional_path("base_dir"),
        dtype=dataset.choice("dtype", ("float32", "float64")),
        dim=dataset.optional_integer("dim", 1),
        strips_folders=dataset["strip_folders"],
    )
    return replace(source, **seconds_fields(dataset, source.first_frame_rate))


@dataclass(frozen=True, kw_only=True, eq=False)
class HtkSource(ArraySource):
    """A dataset of features. Each of `files` is an SCP list, or one utterance's feature file."""

    unit: ClassVar[str] = "utterances"
    base_dir: str | None
    dtype: str
    dim: int | None
    strips_folders: bool  # True if the key of `mfc/u1.mfc` is `u1`, and not `mfc/u1`.

    def load(self, store: Store) -> Column:
        """Load the column. A `dim` that is an odd multiple of the stored one stacks frames."""
        column = super().load(store)
        [dim] = column.metadata["shape"]
        if self.dim is None or self.dim == dim:
            return column
        is_odd_multiple = self.dim % (2 * dim) == dim
        if self.stacking or not self.is_sequence or not is_odd_multiple:
            raise DataError(
                f"{self} has {dim} values a frame, but '{self.hparam_path('dim')}' is {self.dim}; "
                "only without 'stack_frames' may it be an odd multiple of that"
            )
        side = self.dim // dim // 2
        return replace(column, source=replace(self, stacking=Stacking(side, side, True)))

    def read(self, store: Store) -> ArrayData:
        places = list(self._places())
        if self.strips_folders:
            places = [_without_folders(place) for place in places]
        keys = keys_of(places)
        watch = FileWatch()
        watch.add_unopened(place.file for place in places)
        numbers: dict[File, int] = {}  # Many utterances may share a file.
        headers: list[Header] = []
        table = np.empty((3, len(places)), np.int64)
        for index, place in enumerate(places):
            if place.file not in numbers:
                numbers[place.file] = len(headers)
                with place.naming_line():
                    headers.append(read_header(place.file))
                _check_alike(place.file, headers[-1], places[0].file, headers[0])
            number = numbers[place.file]
            header = headers[number]
            stop = header.frames if place.stop is None else place.stop
            if stop > header.frames:
                problem = f"the range ends at frame {stop - 1}, counted from 0"
                raise place.entry.error(f"{problem}, but {place.file} has {header.frames} frames")
            offset = header.frames_start + place.first * header.sample_size
            table[:, index] = number, offset, stop - place.first
        files = list(numbers)
        _verify_checksums(files, headers, store)
        file_of, offsets, lengths = table
        reader = _FrameReader(files, headers, file_of, offsets, watch)
        first = headers[0]
        metadata = {
            "kind": first.kind_name,
            "frame_period": first.period,
            "header": {name: getattr(first, name) for name in _HEADER_FIELDS},
        }
        sequences = ReadSequences.of(reader, lengths, self.dtype, (first.dim,))
        return ArrayData(
            sequences,
            keys,
            metadata,
            is_frame_aligned=True,
            watch=watch,
            steps_per_second=_PERIOD_UNITS_PER_SECOND / first.period if first.period > 0 else None,
        )

    def first_frame_rate(self) -> float:
        """Return the frames in a second of the first utterance. `read` holds all others to it."""
        place = next(self._places(), None)
        if place is None:
            raise DataError(f"{self} holds no utterance")
        with place.naming_line():
            period = read_header(place.file).period
        if period <= 0:
            raise DataError(f"{place.file} gives no frame period, which limits in seconds need")
        return _PERIOD_UNITS_PER_SECOND / period

    def _places(self) -> Iterator[Place]:
        """Yield where each utterance lies. A feature file's key is its path below `root`."""
        paths = [absolute_path(file.path) for file in self.files]
        root = absolute_path(self.base_dir or os.path.commonpath(map(os.path.dirname, paths)))
        for file, path in zip(self.files, paths, strict=True):
            if b"\0" in file.head(HEADER_BYTES):  # Every header has a zero byte, and no text does.
                yield Place(Entry(file, 1, key_of(os.path.relpath(path, root)), ""), file)
            else:
                yield from read_scp(file, self.base_dir)


class _FrameReader(MappedRows):
    """Reads frames in place, and expands those of compressed files."""

    def __init__(
        self,
        files: Sequence[File],
        headers: Sequence[Header],
        file_of: Array,
        offsets: Array,
        watch: FileWatch,
    ) -> None:
        super().__init__(files, [header.dtype for header in headers], file_of, offsets, watch)
        self._headers = headers
        self._is_compressed = [header.has("C") for header in headers]
        self._scales = lru_cache(_MOST_KEPT_SCALES)(self._read_scales)

    def decoded(self, number: int, steps: Array) -> Array:
        if not self._is_compressed[number]:
            return steps
        factor, shift = self._scales(number)
        values = steps.astype(np.float32)
        values += shift
        values /= factor
        return values

    def _read_scales(self, number: int) -> tuple[Array, Array]:
        """Return the rows A and B of a file that stores `value * A - B`."""
        header = self._headers[number]
        stored = self.mappings.part(self.files[number], header.start, header.frames_start)
        scales = stored.view(f"{header.order}f4").astype(np.float32)
        return scales[: header.dim], scales[header.dim :]


def _without_folders(place: Place) -> Place:
    """Return the place with only the last part of its key."""
    return replace(place, entry=replace(place.entry, key=posixpath.basename(place.entry.key)))


def _check_alike(file: File, header: Header, first_file: File, first: Header) -> None:
    """Raise an error unless a file has the kind, the dim and the period of the first."""
    found, wanted = header.description, first.description
    if found != wanted:
        raise DataError(f"{file} holds {found}, but {first_file} holds {wanted}")


def _verify_checksums(files: Sequence[File], headers: Sequence[Header], store: Store) -> None:
    """Check the files that have checksums. That reads them whole, so the cache notes a pass."""
    checked = {file: header for file, header in zip(files, headers, strict=True) if header.has("K")}

    def verify() -> Pieces:
        for file, header in checked.items():
            verify_checksum(file, header)
        return [("verified", np.ones(1, bool))]

    if checked:
        store.open(list(checked)).load("htk checksums", verify)
