"""Reading any examples of a portable corpus at once, whichever shards they are in.

Shards are mapped into memory when they are first needed. A table says at which address each of
their columns begins, so one NumPy call copies from thousands of shards. Every address is checked
against the size of its column before it is read.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, RunFinder, copy_ranges, offsets_of
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File, is_url
from tfseq.io.in_place import FileWatch
from tfseq.store.manifest import SIDE_FOLDER, Listed, Manifest, ManifestWatch, shard_name
from tfseq.store.paging import request_pages
from tfseq.store.shard_cache import ShardCache
from tfseq.store.shard_file import buffers_of, dtype_of, fetch_columns, map_columns, type_name

# Linux lets a process have 65,530 mappings. They need no open files.
_MOST_MAPPED_SHARDS = 16384
_MOST_CHECKS_A_READ = 16  # the other mapped shards are checked when an epoch starts
_REQUESTS_AT_ONCE = 16
_MOST_HASHED_BYTES = 4 << 20  # hashing a side file of this size does not delay a start

_Result = TypeVar("_Result")

_OFFSET = np.dtype(np.int64)


class _Mappings:
    """The shards that are mapped, and where their columns lie.

    Entries are only ever added, so threads need no lock. To let go of shards, `Shards` starts a new
    one of these, and the old one lives until its last reader is done.
    """

    def __init__(self, shards: int, columns: Collection[str]) -> None:
        self.is_mapped = np.zeros(shards, bool)
        self.kept: list[object] = []
        # By column, and then by shard. An address is 0 if the shard lacks that column.
        self.addresses = {name: np.zeros(shards, np.int64) for name in columns}
        self.sizes = {name: np.zeros(shards, np.int64) for name in columns}
        self.offset_addresses = {name: np.zeros(shards, np.int64) for name in columns}


@dataclass(frozen=True, eq=False)
class _Rows:
    """Some of the examples that are asked for, in rising order, all in shards that are mapped."""

    mappings: _Mappings
    places: Array  # among all that are asked for
    shard: Array
    row: Array


class Shards:
    """The shards of a corpus. Example ids count through all of them.

    A shard may lack a column, which then reads as zeros or as empty lists. A remote corpus needs
    a `cache` for all but `whole_columns`.
    """

    def __init__(self, manifest: Manifest, cache: ShardCache | None = None) -> None:
        self.manifest = manifest
        self.cache = cache
        self.firsts = offsets_of(np.array([shard.examples for shard in manifest.shards], np.int64))
        self.size = int(self.firsts[-1])
        self._finder = RunFinder(self.firsts)
        self.is_remote = is_url(manifest.folder)
        self.most_mapped = _MOST_MAPPED_SHARDS
        self._mappings = _Mappings(len(self), manifest.columns)
        self._watch = FileWatch()
        self._manifest_watch = ManifestWatch(manifest)

    def __len__(self) -> int:
        return len(self.manifest.shards)

    def listed(self, number: int) -> Listed:
        """Return a shard's file."""
        return self.manifest.shards[number].listed(self.manifest.folder)

    def check_present(self) -> None:
        """Refuse a local corpus that lacks a shard. This lists the folder, and opens no file."""
        if not self.is_remote:
            names = set(os.listdir(self.manifest.folder))
            for number in range(len(self)):
                if shard_name(number) not in names:
                    raise self.listed(number).missing()

    def check_files(self) -> None:
        """Raise `DataError` if a mapped shard has been rewritten."""
        self._watch.check()

    @property
    def side_folder(self) -> Path:
        """The local folder in which `side_file` gives its files."""
        return self.cache.side_folder if self.cache else Path(self.manifest.folder, SIDE_FOLDER)

    def side_file(self, name: str, is_read_whole: bool = False) -> Path:
        """Return the local path of one of the manifest's `files`, after checking its size.

        Its hash is checked too if it is small, or if the caller reads all of it anyway.
        """
        self._manifest_watch.check()
        path = self.cache.side_file(name) if self.cache else self.side_folder / name
        listed = self.manifest.side_file(name)
        with listed.naming_absence():
            listed.check_size(path.stat().st_size)
        if is_read_whole or listed.size <= _MOST_HASHED_BYTES:
            replace(listed, file=File(str(path))).verify()
        return path

    def shard_of(self, examples: Array) -> Array:
        """Return the number of the shard that has each example."""
        return self._finder(examples)

    def whole_columns(self, number: int, names: Collection[str]) -> dict[str, pa.Array]:
        """Return those of the named columns that a shard has. Nothing else of it is fetched."""
        listed, rows = self.listed(number), self.manifest.shards[number].examples
        if self.is_remote:
            columns = fetch_columns(listed, names, rows)
        else:
            self._manifest_watch.check()
            columns = map_columns(listed, listed.file.path, rows)
        self._check_types(listed, columns)
        return {name: columns[name] for name in names if name in columns}

    def each(self, read: Callable[[int], _Result]) -> list[_Result]:
        """Call `read` with the number of every shard. Remote ones are waited for together."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE if self.is_remote else 1) as pool:
            return list(pool.map(read, range(len(self))))

    def all_of(self, name: str) -> pa.Array:
        """Load a column that every shard has."""

        def read(number: int) -> pa.Array:
            column = self.whole_columns(number, [name]).get(name)
            if column is None:
                raise self.listed(number).damaged(f"it lacks the column {quoted(name)}")
            try:
                column.validate(full=True)
            except pa.ArrowInvalid as error:
                raise self.listed(number).damaged(printable(error)) from None
            return pa.concat_arrays([column])  # a copy lets the mapping go

        return pa.concat_arrays(self.each(read))

    def numbers(self, name: str, examples: Array) -> Array:
        """Return each example's value in a column of numbers."""
        dtype = self._dtype(name, is_list=False)
        values = np.zeros(len(examples), dtype)
        for rows in self._rows(examples):
            starts = rows.mappings.addresses[name][rows.shard]
            values[rows.places] = _numbers_at(starts, rows.row, dtype)
        return values

    def list_sizes(self, name: str, examples: Array) -> Array:
        """Return the size of each example's list."""
        sizes = np.zeros(len(examples), np.int64)
        for rows in self._rows(examples):
            first, stop = self._bounds(name, rows)
            sizes[rows.places] = stop - first
        return sizes

    def lists(self, name: str, examples: Array) -> tuple[Array, Array]:
        """Return the examples' whole lists end to end, and their sizes."""
        sizes = self.list_sizes(name, examples)
        bounds = offsets_of(sizes)
        values = np.empty(bounds[-1], self._dtype(name, is_list=True))
        self.copy(name, examples, np.zeros_like(sizes), sizes, values, bounds[:-1])
        return values, sizes

    def copy(
        self, name: str, examples: Array, start: Array, length: Array, out: Array, target: Array
    ) -> None:
        """Copy a range of each example's list to its `target` in the flat array `out`."""
        dtype = self._dtype(name, is_list=True)
        if out.dtype.itemsize != dtype.itemsize:
            raise DataError(f"{printable(self.manifest.folder)}: {quoted(name)} is no {out.dtype}")
        for rows in self._rows(examples):
            self._check_mapped(rows.shard)
            first, stop = self._bounds(name, rows)
            first, counts = first + start[rows.places], length[rows.places]
            self._refuse(rows, (start[rows.places] < 0) | (first + counts > stop), name)
            filled = np.flatnonzero(counts > 0)
            if not len(filled):
                continue
            addresses = rows.mappings.addresses[name][rows.shard] + first * dtype.itemsize
            memory, places = _memory_over(addresses[filled], counts[filled], out.dtype)
            request_pages(memory, places, counts[filled])
            copy_ranges(memory, places, counts[filled], out, target[rows.places][filled])

    def _bounds(self, name: str, rows: _Rows) -> tuple[Array, Array]:
        """Where each row's list starts and ends among the numbers of its shard's column."""
        starts = rows.mappings.offset_addresses[name][rows.shard]
        both_ends = (rows.row[:, None] + (0, 1)).ravel()  # one pass visits each page once
        first, stop = _numbers_at(starts.repeat(2), both_ends, _OFFSET).reshape(-1, 2).T
        sizes = rows.mappings.sizes[name][rows.shard]
        self._refuse(rows, (first < 0) | (first > stop) | (stop > sizes), name)
        return first, stop

    def _refuse(self, rows: _Rows, is_outside: Array, name: str) -> None:
        if is_outside.any():
            place = int(is_outside.argmax())
            why = f"the offsets of row {rows.row[place]} do not fit its column {quoted(name)}"
            raise self.listed(int(rows.shard[place])).damaged(why)

    def _rows(self, examples: Array) -> Iterator[_Rows]:
        """Find the examples and map their shards, in several parts if they are too many."""
        if not len(examples):
            return
        if examples.min() < 0 or examples.max() >= self.size:
            raise DataError(f"{printable(self.manifest.folder)}: its index is damaged")
        if self.cache is not None:
            self.cache.fetch_ahead()
        # In a large corpus, most of a read is finding its page. Neighbours share a part of that.
        order = np.argsort(examples)
        examples = examples[order]
        shard = self.shard_of(examples)
        row = examples - self.firsts[shard]
        mappings = self._mappings
        if mappings.is_mapped[shard].all():
            yield _Rows(mappings, order, shard, row)
            return
        numbers = np.unique(shard)
        for first in range(0, len(numbers), self.most_mapped):
            part = numbers[first : first + self.most_mapped]
            places = np.flatnonzero((shard >= part[0]) & (shard <= part[-1]))
            yield _Rows(self._mapping_all(part), order[places], shard[places], row[places])

    def _mapping_all(self, numbers: Array) -> _Mappings:
        mappings = self._mappings
        count = np.count_nonzero(mappings.is_mapped) + np.sum(~mappings.is_mapped[numbers])
        if count > self.most_mapped or self._holds_removed_copies(mappings):
            mappings = self._mappings = _Mappings(len(self), self.manifest.columns)
        for number in numbers[~mappings.is_mapped[numbers]].tolist():
            self._map(number, mappings)
        return mappings

    def _holds_removed_copies(self, mappings: _Mappings) -> bool:
        """A copy that the cache has removed takes up the disk for as long as it is mapped."""
        cache, mapped = self.cache, np.flatnonzero(mappings.is_mapped).tolist()
        return cache is not None and not all(cache.path(each).exists() for each in mapped)

    def _map(self, number: int, mappings: _Mappings) -> None:
        listed, rows = self.listed(number), self.manifest.shards[number].examples
        if self.cache is None:
            self._manifest_watch.check()
            self._watch.check_file(listed.file)
            columns = map_columns(listed, listed.file.path, rows)
            self._watch.add(listed.file)
        else:
            columns = self.cache.mapped(number)
        self._check_types(listed, columns)
        mappings.kept.append(columns)
        for name, column in columns.items():
            values, offsets = buffers_of(column)
            if not (values.flags.aligned and (offsets is None or offsets.flags.aligned)):
                raise listed.damaged(f"its column {quoted(name)} is not aligned")
            mappings.addresses[name][number] = values.ctypes.data
            mappings.sizes[name][number] = len(values)
            if offsets is not None:
                mappings.offset_addresses[name][number] = offsets.ctypes.data
        mappings.is_mapped[number] = True

    def _check_mapped(self, shard: Array) -> None:
        """Touching a mapping past the new end of its file would kill the process."""
        if self.cache is None:
            spread = np.linspace(0, len(shard) - 1, _MOST_CHECKS_A_READ, dtype=np.int64)
            for number in set(shard[spread].tolist()):
                self._watch.check_file(self.listed(number).file)

    def _check_types(self, listed: Listed, columns: dict[str, pa.Array]) -> None:
        for name, column in columns.items():
            if type_name(column) != self.manifest.columns.get(name):
                raise listed.damaged(f"the manifest has no such column as its {quoted(name)}")

    def _dtype(self, name: str, is_list: bool) -> np.dtype[np.generic]:
        stated = self.manifest.columns.get(name, "")
        if not stated or stated.endswith("[]") != is_list:
            raise DataError(f"{printable(self.manifest.folder)}: lacks the column {quoted(name)}")
        return dtype_of(stated)


def _numbers_at(starts: Array, rows: Array, dtype: np.dtype[np.generic]) -> Array:
    """Return element `rows[i]` of the array at the address `starts[i]`, or 0 if that is 0."""
    if not starts.all():
        numbers, present = np.zeros(len(starts), dtype), np.flatnonzero(starts)
        if len(present):
            numbers[present] = _numbers_at(starts[present], rows[present], dtype)
        return numbers
    memory, places = _memory_over(starts + rows * dtype.itemsize, 1, dtype)
    request_pages(memory, places)
    return memory.take(places)


def _memory_over(
    addresses: Array, counts: Array | int, dtype: np.dtype[np.generic]
) -> tuple[Array, Array]:
    """Return one array that spans all these ranges of memory, and each range's place in it.

    Between the ranges it has holes, which are not mapped and must not be read.
    """
    lowest = int(addresses.min())
    places = (addresses - lowest) >> (dtype.itemsize.bit_length() - 1)
    size = int((places + counts).max())
    interface = {"version": 3, "data": (lowest, True), "shape": (size,), "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__=interface)), places
