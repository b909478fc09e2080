"""Datasets of HTK features, which stay in their files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayData, ArraySource, Stacking
from tfseq.corpus.columns import Column, ReadSequences
from tfseq.errors import DataError
from tfseq.io.files import File
from tfseq.io.in_place import MappedRows
from tfseq.io.lists import Entry, key_array, without_repeats
from tfseq.sources.htk.feature_files import HEADER_BYTES, Header, read_header, verify_checksum
from tfseq.sources.htk.lists import Place, key_of, read_scp
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces

_HEADER_FIELDS = ("count", "period", "sample_size", "kind")

_MOST_KEPT_SCALES = 8192


@dataclass(frozen=True, kw_only=True, eq=False)
class HtkSource(ArraySource):
    """Each of `files` is an SCP list, or a feature file of one utterance."""

    unit: ClassVar[str] = "utterances"
    base_dir: str | None
    dtype: str
    dim: int | None

    def load(self, store: Store) -> Column:
        column = super().load(store)
        [dim] = column.metadata["shape"]
        if self.dim is None or self.dim == dim:
            return column
        if self.stacking or not self.is_sequence or self.dim % (2 * dim) != dim:
            raise DataError(
                f"{self} has {dim} values a frame, but '{self.hparam_path('dim')}' is {self.dim}; "
                "only without 'stack_frames' may it be an odd multiple of that"
            )
        side = self.dim // dim // 2
        return replace(column, source=replace(self, stacking=Stacking(side, side, True)))

    def read(self, store: Store) -> ArrayData:
        places = list(self._places())
        keys = key_array(entry.key for entry in without_repeats(p.entry for p in places))
        numbers: dict[File, int] = {}
        headers: list[Header] = []
        table = np.empty((3, len(places)), np.int64)
        for index, place in enumerate(places):
            if (number := numbers.setdefault(place.file, len(numbers))) == len(headers):
                with place.naming_line():
                    headers.append(read_header(place.file))
                _refuse_unlike(place.file, headers[-1], places[0].file, headers[0])
            header = headers[number]
            stop = header.frames if place.stop is None else place.stop
            if stop > header.frames:
                problem = f"the range ends at frame {stop - 1}, counted from 0"
                raise place.entry.error(f"{problem}, but {place.file} has {header.frames} frames")
            offset = header.frames_start + place.first * header.sample_size
            table[:, index] = number, offset, stop - place.first
        _verify_once({f: h for f, h in zip(numbers, headers, strict=True) if h.has("K")}, store)
        first, (file_of, offsets, lengths) = headers[0], table
        reader = _Frames(list(numbers), headers, file_of, offsets)
        metadata = {
            "kind": first.kind_name,
            "frame_period": first.period,
            "header": {name: getattr(first, name) for name in _HEADER_FIELDS},
        }
        sequences = ReadSequences.of(reader, lengths, self.dtype, (first.dim,))
        return ArrayData(sequences, keys, metadata, is_frame_aligned=True)

    def _places(self) -> Iterator[Place]:
        folders = [os.path.dirname(os.path.abspath(file.path)) for file in self.files]
        root = self.base_dir or os.path.commonpath(folders)
        for file in self.files:
            if b"\0" in file.head(HEADER_BYTES):  # every header has such a byte, and no text
                yield Place(Entry(file, 1, key_of(os.path.relpath(file.path, root)), ""), file)
            else:
                yield from read_scp(file, self.base_dir)


def _refuse_unlike(file: File, header: Header, first_file: File, first: Header) -> None:
    found, wanted = (f"{h.kind_name} of dim {h.dim} and period {h.period}" for h in (header, first))
    if found != wanted:
        raise DataError(f"{file} holds {found}, but {first_file} holds {wanted}")


def _verify_once(headers: dict[File, Header], store: Store) -> None:
    """Checksums take a pass over all data, so the store remembers that these files passed."""

    def verify() -> Pieces:
        for file, header in headers.items():
            verify_checksum(file, header)
        return [("verified", np.ones(1, bool))]

    if headers:
        store.open(list(headers)).load("htk checksums", verify)


class _Frames(MappedRows):
    def __init__(
        self, files: Sequence[File], headers: Sequence[Header], file_of: Array, offsets: Array
    ) -> None:
        super().__init__(files, [header.dtype for header in headers], file_of, offsets)
        self._headers, self._is_compressed = headers, [header.has("C") for header in headers]
        self._scales = lru_cache(_MOST_KEPT_SCALES)(self._read_scales)

    def decoded(self, number: int, steps: Array) -> Array:
        if not self._is_compressed[number]:
            return steps
        (factor, shift), values = self._scales(number), steps.astype(np.float32)
        values += shift
        values /= factor
        return values

    def _read_scales(self, number: int) -> tuple[Array, Array]:
        header = self._headers[number]
        stored = self.stored(number, header.start, header.frames_start)
        scales = stored.view(f"{header.order}f4").astype(np.float32)
        return scales[: header.dim], scales[header.dim :]
